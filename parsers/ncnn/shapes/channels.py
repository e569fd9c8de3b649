"""Layers that keep their input's shape, element by element, or channel by channel with a stored vector."""

from __future__ import annotations

from functools import partial

from parsers.ncnn.blobs import stored_shape
from parsers.ncnn.shapes.sizes import (
    Call,
    Outputs,
    Rule,
    Size,
    Sizes,
    along,
    conflict,
    differ,
    first_known,
    mismatch,
    position_of,
    product,
    quotient,
    replaced,
)


def unchanged(call: Call) -> Outputs:
    return [call.rows or call.shape()]


def _per_channel(use: str, call: Call, *, shared: bool = False, planes: bool = False) -> Outputs:
    """`shared`: one value may serve all channels. `planes`: only a blob of 3 or 4 axes has channels."""
    shape, stored = call.shape(), call.weight(use)
    channels = shape[0] if shape and (len(shape) > 2 or not planes) else None
    if stored and channels and stored[0] != channels and not (shared and stored[0] == 1):
        raise mismatch(call, use, stored[0], channels)
    return unchanged(call)


def _normalize(call: Call) -> Outputs:
    return unchanged(call) if call.settings["channel_shared"] else _per_channel("scale", call, planes=True)


def _group_norm(call: Call) -> Outputs:
    shape, channels = call.shape(), call.settings["channels"]
    if not call.settings["affine"] and shape and channels > 0 and differ(shape[0], channels):
        raise conflict(call, f"is set for {channels:,} channels")
    return _per_channel("gamma", call)


def _layer_norm(call: Call) -> Outputs:
    """The statistics cover the innermost axes: as many of them as make up the stored size."""
    shape, stored = call.shape(), call.weight("gamma")
    if stored and call.rows and call.rows.width != stored[0]:
        raise mismatch(call, "gamma", stored[0], call.rows.width, "values")
    if stored and shape:
        spans = [product(*shape[-count:]) for count in range(1, max(2, len(shape)))]
        if spans[0] and None not in spans and stored[0] not in spans:
            raise mismatch(call, "gamma", stored[0], spans[0], "values")
    return unchanged(call)


def _requantize(call: Call) -> Outputs:
    for value in call.node.weights:
        _per_channel(value.name, call, shared=True)
    return unchanged(call)


def _shuffle(call: Call) -> Outputs:
    channels, groups = along(call.shape(), "c"), call.settings["group"]
    if channels and channels % groups:
        raise conflict(call, f"cannot divide {channels:,} channels into {groups:,} groups")
    return unchanged(call)


def _on_axis(call: Call) -> Outputs:
    if shape := call.shape():
        position_of(call, call.settings["axis"], len(shape))
    return unchanged(call)


def _glu(call: Call) -> Outputs:
    if not (shape := call.shape()):
        return []
    position = position_of(call, call.settings["axis"], len(shape))
    return [replaced(shape, position, quotient(shape[position], 2))]


def _eltwise(call: Call) -> Outputs:
    known = [shape for shape in call.shapes if shape]
    if not known:
        return unchanged(call)
    if len({len(shape) for shape in known}) > 1:
        # The runtime walks memory, so a vector and a stack of single pixels may well be alike.
        if len({product(*shape) for shape in known} - {None}) > 1:
            raise conflict(call, "needs inputs of one shape")
        return [call.shape()]
    if any(len(set(sizes) - {None}) > 1 for sizes in zip(*known, strict=True)):
        raise conflict(call, "needs inputs of one shape")
    return [tuple(first_known(sizes) for sizes in zip(*known, strict=True))]


def broadcast(call: Call, first: Size, second: Size) -> Size:
    if first == 1 or second == 1:
        return second if first == 1 else first
    if differ(first, second):
        raise conflict(call, f"cannot broadcast sizes of {first:,} and {second:,}")
    return first_known((first, second))


def _alignments(low: Sizes, high: Sizes) -> list[Sizes]:
    """A blob of lower rank lines up with the outer axes; a vector that does not fit there, with the last."""
    ones = (1,) * (len(high) - len(low))
    if len(low) > 1 or not ones or (low[0] is not None and low[0] == high[0]):
        return [low + ones]
    return [ones + low] if differ(low[0], high[0]) else [low + ones, ones + low]


def _binary(call: Call) -> Outputs:
    first, second = call.shape(0), call.shape(1)
    if call.settings["with_scalar"]:
        return unchanged(call)
    if not first or not second:
        return []
    low, high = sorted((first, second), key=len)
    ways = _alignments(low, high)
    if len(ways) == 1:
        return [tuple(broadcast(call, a, b) for a, b in zip(ways[0], high, strict=True))]
    # On the outer axis the vector changes nothing. On the inner it may stretch a size of 1.
    stretches = low[0] != 1 and high[-1] in (1, None)
    return [(*high[:-1], None) if stretches else high]


def _packing(call: Call) -> Outputs:
    return [] if call.settings["use_padding"] else unchanged(call)


SHAPES: dict[str, Rule] = {
    "BatchNorm": partial(_per_channel, "slope"),
    "Bias": partial(_per_channel, "bias", planes=True),
    "BinaryOp": _binary,
    "CumulativeSum": _on_axis,
    "Dequantize": _requantize,
    "Eltwise": _eltwise,
    "GLU": _glu,
    "GroupNorm": _group_norm,
    "Input": lambda call: [],
    "InstanceNorm": partial(_per_channel, "gamma", planes=True),
    "LayerNorm": _layer_norm,
    "MemoryData": lambda call: [stored_shape(call.settings) or (1,)],
    "Noop": lambda call: call.shapes,
    "Normalize": _normalize,
    "Packing": _packing,
    "PReLU": partial(_per_channel, "slope", shared=True),
    "Quantize": _requantize,
    "Requantize": _requantize,
    "RMSNorm": _layer_norm,
    "Scale": partial(_per_channel, "scale"),
    "ShuffleChannel": _shuffle,
    "Softmax": lambda call: _on_axis(call) if call.settings["fixbug0"] else unchanged(call),
    "Split": lambda call: [call.rows or call.shape()] * len(call.node.outputs),
}
