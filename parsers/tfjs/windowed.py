"""Shape and cost rules for the graph operators that slide a window: convolutions and pooling."""

from __future__ import annotations

from collections.abc import Sequence

from parsers.model import Node, Type
from parsers.phrases import count_of, shape_text
from parsers.tfjs.dims import (
    Clash,
    Size,
    Sizes,
    broadcast,
    differ,
    dims,
    elements,
    invalid,
    plus,
    product,
    times,
    typed,
    windows,
    with_size,
)
from parsers.tfjs.document import integer

_FUSED_ACTIVATIONS = ("linear", "relu", "relu6", "elu", "prelu", "leakyrelu", "sigmoid")


def _steps(node: Node, name: str, rank: int, default: int | None = None) -> tuple[int, ...]:
    """One number per spatial axis. TF.js takes them from the places that they have with channels last."""
    if node.op == "Conv1D":
        return (max(integer(node.setting(name.removesuffix("s"))) or 1, 1),)
    value = node.setting(name)
    if not value and default is not None:
        return (default,) * rank
    steps = value[1 : rank + 1] if isinstance(value, tuple) else ()
    if len(steps) < rank or not all(type(step) is int and step > 0 for step in steps):
        raise invalid(node, f"needs `{name}` to be {rank + 2} positive numbers, but has {value!r}")
    return steps


def _channels_first(node: Node) -> bool:
    return str(node.setting("data_format")).upper().startswith("NC")


def _slide(node: Node, space: Sizes, kernel: Sizes) -> Sizes:
    rank = len(space)
    strides, dilations = _steps(node, "strides", rank), _steps(node, "dilations", rank, 1)
    if max(strides) > 1 and max(dilations) > 1:
        raise invalid(node, "has both strides and dilations above 1, which TF.js cannot run")
    padding = str(node.setting("padding")).upper()
    if padding not in ("SAME", "VALID", "EXPLICIT"):
        raise invalid(
            node, f"needs `padding` to be SAME, VALID or EXPLICIT, but has {node.setting('padding')!r}"
        )
    if padding == "EXPLICIT":
        pads = node.setting("explicit_paddings")
        if not isinstance(pads, tuple) or len(pads) != 2 * rank + 4:
            return (None,) * rank
        pads = tuple(map(integer, pads[4:] if _channels_first(node) else pads[2:]))
        space = tuple(plus(size, *pads[2 * axis : 2 * axis + 2]) for axis, size in enumerate(space))
    return tuple(map(windows, space, kernel, strides, dilations, [padding == "SAME"] * rank))


def _image(node: Node, value: Type, rank: int, first: bool) -> tuple[Sizes | None, Sizes, Size]:
    """The batch (which TF.js lets a caller leave out), the spatial sizes and the channels."""
    shape = dims(value)
    if shape is None:
        return (None,), (None,) * rank, None
    if len(shape) not in (rank + 1, rank + 2):
        raise Clash(node, f"needs an input of rank {rank + 2}, but gets {shape_text(shape)}")
    batch, rest = shape[: -rank - 1], shape[-rank - 1 :]
    return (batch, rest[1:], rest[0]) if first else (batch, rest[:-1], rest[-1])


def _filter(node: Node, value: Type, rank: int) -> Sizes:
    shape = dims(value)
    if shape is not None and len(shape) != rank + 2:
        raise Clash(node, f"needs a filter of rank {rank + 2}, but has {shape_text(shape)}", 1)
    return shape or (None,) * (rank + 2)


def _rank(node: Node) -> int:
    return 1 if "1D" in node.op else 3 if "3D" in node.op else 2


def convolution(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    rank, first = _rank(node), _channels_first(node)
    batch, space, channels = _image(node, inputs[0], rank, first)
    kernel = _filter(node, inputs[1], rank)
    filters = times(*kernel[-2:]) if "Depthwise" in node.op else kernel[-1]
    space = _slide(node, space, kernel[:rank])

    def result(size: Size) -> list[Type]:
        return [typed("float32", (*(batch or ()), *((size, *space) if first else (*space, size))))]

    if differ(channels, kernel[-2]):
        reason = (
            f"has a filter of {shape_text(kernel)} for {kernel[-2]:,} channels, but is given {channels:,}"
        )
        raise Clash(node, reason, 1, outputs=result(None if "Depthwise" in node.op else filters))
    if "Fused" in node.op:
        output = result(filters)[0]
        check_fusion(node, inputs, (filters,) if first else dims(output), result(None))
    return result(filters)


def check_fusion(node: Node, inputs: Sequence[Type], output: Sizes | None, fallback: Sequence[Type]) -> None:
    """A fused node adds a bias, its third input, and then applies one activation."""
    fused = node.setting("fused_ops")
    names = [str(name) for name in fused] if isinstance(fused, tuple) else []
    first, activation = (name.lower() for name in (*names, "", "")[:2])
    if first == "fusedbatchnorm" or (activation and activation not in _FUSED_ACTIVATIONS):
        raise invalid(node, f"fuses {' and '.join(names)}, which TF.js cannot run")
    if first != "biasadd":
        return
    needed, declared = 2 if activation == "prelu" else 1, node.setting("num_args", 0)
    if declared != needed or len(inputs) < 2 + needed:
        reason = f"needs {count_of(needed, 'further input')} to fuse {' and '.join(names)}"
        raise invalid(node, f"{reason}, but has {len(inputs) - 2:,} and `num_args` {declared!r}")
    bias = dims(inputs[2])
    try:
        broadcast(node, output, bias)
    except Clash:
        reason = (
            f"has a bias of {shape_text(bias or ())}, "
            f"which does not fit its output of {shape_text(output or ())}"
        )
        raise Clash(node, reason, 2, outputs=fallback) from None


def convolution_macs(node: Node, inputs: Sequence[Type], outputs: Sequence[Type]) -> Size:
    kernel = dims(inputs[1])
    if kernel is None or not outputs:
        return None
    return times(product(dims(outputs[0])), product(kernel[: -2 if "Depthwise" in node.op else -1]))


def transposed_convolution(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    """Its inputs are the output's shape, a filter of [height, width, out, in], and the image."""
    kernel = _filter(node, inputs[1], 2)
    _, _, channels = _image(node, inputs[2], 2, first=False)
    shape = elements(inputs[0]) or (None,) * 4
    outputs = [typed("float32", with_size(shape, -1, kernel[2]))]
    for side, size, stored in (("input", channels, kernel[3]), ("output", shape[-1], kernel[2])):
        if differ(size, stored) and not _channels_first(node):
            reason = (
                f"has a filter of {shape_text(kernel)} for {stored:,} {side} channels, "
                f"but its {side} has {size:,}"
            )
            raise Clash(node, reason, 1, outputs=outputs if side == "input" else ())
    return () if _channels_first(node) else outputs


def transposed_macs(_node: Node, inputs: Sequence[Type], _outputs: Sequence[Type]) -> Size:
    kernel = dims(inputs[1])
    return None if kernel is None else times(product(dims(inputs[2])), product(kernel[:-1]))


def pooling(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    if _channels_first(node):
        return [Type(inputs[0].dtype)]
    rank = _rank(node)
    batch, space, channels = _image(node, inputs[0], rank, first=False)
    shape = (*(batch or ()), *_slide(node, space, _steps(node, "ksize", rank)), channels)
    return [typed(inputs[0].dtype, shape), typed("int32", shape)][: len(node.outputs)]


def resize(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    batch, _, channels = _image(node, inputs[0], 2, first=False)
    dtype = "float32" if node.op == "ResizeBilinear" else inputs[0].dtype
    return [typed(dtype, (*(batch or ()), *(*(elements(inputs[1]) or ()), None, None)[:2], channels))]


def crop_and_resize(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    _, _, channels = _image(node, inputs[0], 2, first=False)
    size = (*(elements(inputs[3]) or ()), None, None)[:2]
    return [typed("float32", ((dims(inputs[1]) or (None,))[0], *size, channels))]
