"""Layers that slide a window: convolutions, pooling, patches and Fourier transforms."""

from __future__ import annotations

import math

from parsers.ncnn.catalogue import TYPES
from parsers.ncnn.settings import Settings
from parsers.ncnn.shapes.sizes import (
    Call,
    Cost,
    Outputs,
    Rule,
    Size,
    Sizes,
    along,
    conflict,
    differ,
    mismatch,
    product,
    quotient,
    total,
)
from parsers.ncnn.validity import KEEP

_SIDES = {"w": ("left", "right"), "h": ("top", "bottom"), "d": ("front", "behind")}
_SAME = (-233, -234)


def _axes(s: Settings) -> list[str]:
    return [axis for axis in "dhw" if f"kernel_{axis}" in s]


def _channels(call: Call) -> Size:
    return along(call.shape(), "c" if "kernel_h" in call.settings else "h")


def _pads(s: Settings, axis: str) -> int:
    return sum(s[f"pad_{side}"] for side in _SIDES[axis])


def _all_pads(s: Settings) -> set[int]:
    return {s[f"pad_{side}"] for axis in _axes(s) for side in _SIDES[axis]}


def _reach(s: Settings, axis: str, kernel: Size) -> Size:
    return None if kernel is None else s[f"dilation_{axis}"] * (kernel - 1) + 1


def _slide(call: Call, axis: str, kernel: Size) -> Size:
    s, size = call.settings, along(call.shape(), axis)
    pads, stride, reach = _all_pads(s), s[f"stride_{axis}"], _reach(s, axis, kernel)
    if size is None or reach is None or min(pads) < 0 < max(pads):
        return None
    if len(pads) == 1 and min(pads) in _SAME:
        return int(-(-size // stride))
    padded = size + (_pads(s, axis) if max(pads) > 0 else 0)
    if padded < reach:
        raise conflict(call, f"has a kernel that spans {reach:,}, on a padded size of only {padded:,}")
    return int((padded - reach) // stride + 1)


def _spread(call: Call, axis: str, kernel: Size) -> Size:
    s, size = call.settings, along(call.shape(), axis)
    padded = max(_all_pads(s)) > 0
    if padded and min(_all_pads(s)) < 0:
        return None
    if not padded and all(s[f"output_{each}"] > 0 for each in _axes(s)):
        return int(s[f"output_{axis}"]) if _all_pads(s) & set(_SAME) else None
    extra = s[f"output_pad_{_SIDES[axis][1]}"] - (_pads(s, axis) if padded else 0)
    return total(product(total(size, -1), s[f"stride_{axis}"]), _reach(s, axis, kernel), extra)


def _kernels(call: Call) -> Sizes:
    """Outputs, inputs per group, and the window. Weights from a blob are laid out as PyTorch's are."""
    if stored := call.weight("weight"):
        return stored
    rank, given, groups = len(_axes(call.settings)) + 2, call.shape(1), call.settings.get("group", 1)
    if not given or len(given) != rank:
        return (None,) * rank
    if call.node.op.startswith("Deconvolution"):
        return (product(given[1], groups), quotient(given[0], groups), *given[2:])
    return given


def _as_vector(call: Call, inputs: Size, kernel: list[Size]) -> Sizes | None:
    """A 1 by 1 Convolution takes a vector as that many channels, and returns a vector."""
    shape = (call.rows.width,) if call.rows else call.shape()
    if call.node.op != "Convolution" or call.settings["dynamic_weight"] or kernel != [1, 1]:
        return None
    return shape if shape and len(shape) == 1 and (inputs != 1 or shape == (1,)) else None


def _convolution(call: Call) -> Outputs:
    outputs, inputs, *kernel = _kernels(call)
    vector = _as_vector(call, inputs, kernel)
    channels, needed = (
        vector[0] if vector else _channels(call),
        product(inputs, call.settings.get("group", 1)),
    )
    if needed and channels and channels != needed:
        if call.node.weights:
            raise mismatch(call, "weight", needed, channels)
        raise conflict(call, f"is given kernels for {needed:,} channels, and a blob of {channels:,}")
    if vector:
        return [(outputs,)]
    move = _spread if call.node.op.startswith("Deconvolution") else _slide
    return [
        (outputs, *(move(call, axis, size) for axis, size in zip(_axes(call.settings), kernel, strict=True)))
    ]


def _convolution_macs(call: Call, result: Sizes | None) -> Size:
    """Each weight is used once per output position; in a transposed convolution, per input position."""
    if call.node.op.startswith("Deconvolution"):
        return product(*_kernels(call), *(along(call.shape(), axis) for axis in _axes(call.settings)))
    return product(*_kernels(call), *result[1:]) if result else None


def _pool(call: Call, axis: str) -> Size:
    s, size = call.settings, along(call.shape(), axis)
    if s["adaptive_pooling"]:
        return size if s[f"out_{axis}"] == KEEP else int(s[f"out_{axis}"])
    if size is None:
        return None
    stride: int = s[f"stride_{axis}"]
    if s["pad_mode"] >= 2:
        return -(-size // stride)
    room = size + _pads(s, axis) - s[f"kernel_{axis}"]
    tail = int(math.fmod(room, stride))
    return total(quotient(room + (stride - tail if s["pad_mode"] == 0 and tail else 0), stride), 1)


def _pooling(call: Call) -> Outputs:
    if call.settings["global_pooling"]:
        return [(_channels(call),)]
    shape = call.shape()
    sizes = tuple(_pool(call, axis) for axis in _axes(call.settings))
    if call.settings["adaptive_pooling"] and shape and len(shape) != len(sizes) + 1:
        return []
    return [(_channels(call), *sizes)]


def _unfold(call: Call) -> Outputs:
    s = call.settings
    positions = product(*(_slide(call, axis, s[f"kernel_{axis}"]) for axis in "hw"))
    return [(product(_channels(call), s["kernel_h"], s["kernel_w"]), positions)]


def _fold(call: Call) -> Outputs:
    s = call.settings
    return [(quotient(along(call.shape(), "h"), s["kernel_h"] * s["kernel_w"]), s["output_h"], s["output_w"])]


def _spectrogram(call: Call) -> Outputs:
    s = call.settings
    room = total(along(call.shape(), "w"), s["n_fft"] // 2 * 2 * (s["center"] == 1), -s["n_fft"])
    shape = (s["n_fft"] // 2 + 1 if s["onesided"] else s["n_fft"], total(quotient(room, s["hoplen"]), 1))
    return [shape if s["power"] else (*shape, 2)]


def _inverse_spectrogram(call: Call) -> Outputs:
    s, frequencies = call.settings, along(call.shape(), "c")
    if differ(frequencies, s["n_fft"]) and differ(frequencies, s["n_fft"] // 2 + 1):
        raise conflict(call, f"needs {s['n_fft'] // 2 + 1:,} or {s['n_fft']:,} frequencies")
    hops = product(total(along(call.shape(), "h"), -1), s["hoplen"])
    length = total(hops, s["n_fft"] % 2 if s["center"] else s["n_fft"])
    return [(length,) if s["returns"] else (length, 2)]


def _statistics(call: Call) -> Outputs:
    return [(product(along(call.shape(), "c"), 2 if call.settings["include_stddev"] else 1),)]


_CONVOLUTIONS = (*(op for op in TYPES if "onvolution" in op), "DeformableConv2D")

SHAPES: dict[str, Rule] = {
    **dict.fromkeys(_CONVOLUTIONS, _convolution),
    **dict.fromkeys(("Pooling", "Pooling1D", "Pooling3D"), _pooling),
    "Fold": _fold,
    "InverseSpectrogram": _inverse_spectrogram,
    "Spectrogram": _spectrogram,
    "SPP": lambda call: [],
    "StatisticsPooling": _statistics,
    "Unfold": _unfold,
}
MACS: dict[str, Cost] = dict.fromkeys(_CONVOLUTIONS, _convolution_macs)
