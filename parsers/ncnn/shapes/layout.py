"""Layers that join, divide, reorder or collapse axes."""

from __future__ import annotations

from parsers.ncnn.fields import ENUMERATIONS
from parsers.ncnn.shapes.sizes import (
    AXES,
    Call,
    Outputs,
    Rule,
    Size,
    Sizes,
    along,
    conflict,
    differ,
    first_known,
    position_of,
    product,
    quotient,
    replaced,
    text_of,
    total,
)
from parsers.ncnn.validity import KEEP, NO_BATCH_AXIS, has_old_axes, reshape_axes

_ORDERS = {
    2: ("wh", "hw"),
    3: ("whc", "hwc", "wch", "cwh", "hcw", "chw"),
    4: tuple(ENUMERATIONS["order"].split(", ")),
}
"""By rank and order_type: the input's axes in their new order, innermost first."""


def _concat(call: Call) -> Outputs:
    known = [shape for shape in call.shapes if shape]
    if not known:
        return []
    if len({len(shape) for shape in known}) > 1:
        return _concat_of_ranks(call)
    position = position_of(call, call.settings["axis"], len(known[0]))
    columns = list(zip(*known, strict=True))
    if any(len(set(sizes) - {None}) > 1 for index, sizes in enumerate(columns) if index != position):
        raise conflict(call, f"joins along axis {position}, so all other sizes must be equal")
    joined = total(*columns[position]) if len(known) == len(call.shapes) else None
    return [replaced(tuple(map(first_known, columns)), position, joined)]


def _concat_of_ranks(call: Call) -> Outputs:
    """The runtime goes by the first input's rank, and takes sizes that another input lacks as 1."""
    if not (first := call.shape()):
        return []
    seen = [shape and tuple(along(shape, axis) for axis in AXES[len(first)]) for shape in call.shapes]
    for shape, view in zip(call.shapes, seen, strict=True):
        if shape and view and differ(product(*shape), product(*view)):
            raise conflict(call, "needs inputs with the same number of axes")
    return _concat(call._replace(shapes=seen))


def _slice(call: Call) -> Outputs:
    s, shape, parts = call.settings, call.shape(), len(call.node.outputs)
    if not shape:
        return []
    position = position_of(call, s["axis"], len(shape))
    size = shape[position]
    used: Size = 0
    outputs = []
    for index in range(parts):
        start = product(used, -1)
        if s["indices"]:
            end = size if index == parts - 1 else s["indices"][index]
            length = total(end, size if end is not None and end < 0 else 0, start)
        else:
            length = s["slices"][index]
            length = quotient(total(size, start), parts - index) if length == KEEP else length
        outputs.append(replaced(shape, position, length))
        used = total(used, length)
    if size is not None and used is not None and used > size:
        raise conflict(call, f"takes {used:,} along axis {position}, which has only {size:,}")
    return outputs


def _reshape(call: Call) -> Outputs:
    s, shape = call.settings, call.shape()
    if (s["input_batch_axis"], s["output_batch_axis"]) != (NO_BATCH_AXIS, NO_BATCH_AXIS):
        return []
    asked = call.evaluate("shape_expr")[::-1] if s["shape_expr"] else [s[axis] for axis in reshape_axes(s)]
    sizes = tuple(
        along(shape, axis) if size == 0 else size for axis, size in zip(AXES[len(asked)], asked, strict=True)
    )
    count = product(*shape) if shape else None
    if sizes.count(-1) > 1 or any(size is not None and size < -1 for size in sizes):
        raise conflict(call, f"asks for the shape {text_of(sizes)}, in which only one size may be -1")
    if -1 in sizes:
        position = sizes.index(-1)
        rest = product(*replaced(sizes, position, 1))
        if count and rest and count % rest:
            raise conflict(call, f"cannot arrange {count:,} elements as {text_of(sizes)}")
        return [replaced(sizes, position, quotient(count, rest) if rest else None)]
    if differ(count, product(*sizes)):
        raise conflict(call, f"cannot arrange {count:,} elements as {text_of(sizes)}")
    return [sizes]


def _permute(call: Call) -> Outputs:
    shape, order = call.shape(), call.settings["order_type"]
    if not shape or len(shape) == 1:
        return [shape]
    if order >= len(_ORDERS[len(shape)]):
        raise conflict(call, f"has order_type {order}, which a blob of {len(shape)} axes does not have")
    return [tuple(along(shape, axis) for axis in reversed(_ORDERS[len(shape)][order]))]


def _positions(axes: tuple[int, ...], rank: int) -> set[int]:
    return {axis % rank for axis in axes if -rank <= axis < rank}


def _squeeze(call: Call) -> Outputs:
    s, shape = call.settings, call.shape()
    if not shape:
        return []
    flagged = {index for index, axis in enumerate(AXES[len(shape)]) if s[f"squeeze_{axis}"]}
    chosen = _positions(s["axes"], len(shape)) if s["axes"] else flagged
    if any(shape[index] is None for index in chosen):
        return []
    return [tuple(size for index, size in enumerate(shape) if index not in chosen or size != 1) or (1,)]


def _expand(call: Call) -> Outputs:
    shape, axes = call.shape(), call.settings["axes"]
    if not shape or not axes:
        return []
    rank, sizes = len(shape) + len(axes), iter(shape)
    chosen = _positions(axes, rank)
    if rank > 4 or len(chosen) != len(axes):
        return []
    return [tuple(1 if index in chosen else next(sizes) for index in range(rank))]


def _reduction(call: Call) -> Outputs:
    s, shape = call.settings, call.shape()
    if s["reduce_all"] and not s["keepdims"]:
        return [(1,)]
    if not shape or has_old_axes("Reduction", s):
        return []
    rank = len(shape)
    chosen = set(range(rank)) if s["reduce_all"] or rank == 1 else _positions(s["axes"], rank)
    if s["keepdims"]:
        return [tuple(1 if index in chosen else size for index, size in enumerate(shape))]
    return [tuple(size for index, size in enumerate(shape) if index not in chosen) or (1,)]


def _tile(call: Call) -> Outputs:
    s, shape = call.settings, call.shape()
    if not shape:
        return []
    if not s["repeats"]:
        position = 0 if len(shape) == 1 else s["axis"]
        return [
            replaced(shape, position, product(shape[position], s["tiles"]))
            if position < len(shape)
            else shape
        ]
    axes = AXES[max(len(shape), len(s["repeats"]))]
    repeats = (1,) * (len(axes) - len(s["repeats"])) + s["repeats"]
    return [tuple(product(along(shape, axis), times) for axis, times in zip(axes, repeats, strict=True))]


def _image(call: Call) -> Sizes:
    return tuple(along(call.shape(), axis) for axis in "chw")


def _pixel_shuffle(call: Call) -> Outputs:
    (c, h, w), factor = _image(call), call.settings["upscale_factor"]
    if c and c % factor**2:
        raise conflict(call, f"needs a multiple of {factor**2:,} channels")
    return [(quotient(c, factor**2), product(h, factor), product(w, factor))]


def _reorg(call: Call) -> Outputs:
    (c, h, w), stride = _image(call), call.settings["stride"]
    return [(product(c, stride**2), quotient(h, stride), quotient(w, stride))]


def _diag(call: Call) -> Outputs:
    shape, offset = call.shape(), call.settings["diagonal"]
    if not shape or len(shape) > 2:
        return []
    if len(shape) == 1:
        return [(total(shape[0], abs(offset)),) * 2]
    h, w = shape
    length = min(h + min(offset, 0), w - max(offset, 0)) if h and w else 0
    return [(length if length > 0 else None,)]


def _flatten(call: Call) -> Outputs:
    shape = call.shape()
    return [(product(*shape) if shape else None,)]


SHAPES: dict[str, Rule] = {
    "ArgMax": lambda call: [(2 if call.settings["out_max_val"] else 1, call.settings["topk"])],
    "Concat": _concat,
    "Diag": _diag,
    "ExpandDims": _expand,
    "Flatten": _flatten,
    "Permute": _permute,
    "PixelShuffle": _pixel_shuffle,
    "Reduction": _reduction,
    "Reorg": _reorg,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Tile": _tile,
}
