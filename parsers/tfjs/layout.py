"""Shape rules for the graph operators that move, pick or make elements, shape vectors included."""

from __future__ import annotations

from collections.abc import Sequence

from parsers.model import Node, Type
from parsers.phrases import shape_text
from parsers.tfjs.dims import (
    MAX_CONTENT,
    Clash,
    Size,
    Sizes,
    axis_of,
    concatenated,
    differ,
    dims,
    elements,
    known,
    plus,
    product,
    reshaped,
    scalar,
    times,
    typed,
    with_size,
)
from parsers.tfjs.document import integer
from parsers.tfjs.graphdef import dtype_of


def _vector(value: Type) -> Sizes | None:
    """The elements of an integer vector, such as a shape."""
    return elements(value) if len(value.shape or ()) == 1 and value.content is not None else None


def _joined(inputs: Sequence[Type]) -> Sizes | None:
    if len(inputs) > MAX_CONTENT or all(value.content is None for value in inputs):
        return None
    parts = [elements(value) for value in inputs]
    return None if None in parts else tuple(element for part in parts for element in part or ())


def _divided(size: Size, parts: Size) -> Size:
    return size // parts if size is not None and parts else None


def reshape(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    value, target = inputs[0], elements(inputs[1])
    return [
        typed(value.dtype, None if target is None else reshaped(node, dims(value), target), value.content)
    ]


def expand_dims(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    value, shape, axis = inputs[0], dims(inputs[0]), scalar(inputs[1])
    if shape is None or axis is None:
        return [Type(value.dtype)]
    axis = axis_of(node, axis, len(shape) + 1)
    return [typed(value.dtype, (*shape[:axis], 1, *shape[axis:]), value.content)]


def squeeze(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    value, shape = inputs[0], dims(inputs[0])
    named = node.setting("axis") or node.setting("squeeze_dims") or ()
    axes = known([integer(axis) for axis in named]) if isinstance(named, tuple) else None
    if shape is None or axes is None or (not axes and None in shape):
        return [Type(value.dtype)]
    gone = {axis_of(node, axis, len(shape)) for axis in axes} or {i for i, n in enumerate(shape) if n == 1}
    if wide := [axis for axis in gone if differ(shape[axis], 1)]:
        raise Clash(node, f"cannot drop axis {wide[0]} of {shape_text(shape)}, whose size is not 1")
    return [typed(value.dtype, [size for axis, size in enumerate(shape) if axis not in gone], value.content)]


def transpose(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    shape, order = dims(inputs[0]), known(elements(inputs[1]))
    if order is None:
        return [typed(inputs[0].dtype, None if shape is None else (None,) * len(shape))]
    if shape is not None and len(shape) != len(order):
        raise Clash(node, f"cannot put the axes of {shape_text(shape)} in the order {shape_text(order)}")
    sizes = shape or (None,) * len(order)
    return [typed(inputs[0].dtype, [sizes[axis_of(node, axis, len(order))] for axis in order])]


def concat(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    *parts, last = inputs
    parts = parts[: integer(node.setting("N", 2))]
    axis, dtype = scalar(last), next((part.dtype for part in parts if part.dtype), None)
    if axis is None or node.op == "Concat":
        return [Type(dtype)]
    # TF.js leaves out empty parts before it compares shapes.
    parts = [part for part in parts if 0 not in (part.shape or ())] or parts[:1]
    shape = concatenated(node, [dims(part) for part in parts], axis)
    return [typed(dtype, shape, _joined(parts) if len(shape or ()) == 1 else None)]


def pack(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    dtype = next((value.dtype for value in inputs if value.dtype), None)
    shape = next((shape for shape in map(dims, inputs) if shape is not None), None)
    if shape is None:
        return [Type(dtype)]
    axis = axis_of(node, integer(node.setting("axis")) or 0, len(shape) + 1)
    # All parts have one shape, so one of which nothing is known still has a known number of elements.
    parts = [value if value.shape is not None else Type(dtype, shape) for value in inputs]
    return [typed(dtype, (*shape[:axis], len(inputs), *shape[axis:]), _joined(parts) if axis == 0 else None)]


def unpack(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    value, shape = inputs[0], dims(inputs[0])
    if content := _vector(value):
        return [typed(value.dtype, (), [element]) for element in content][: len(node.outputs)]
    if shape is not None:
        axis = axis_of(node, integer(node.setting("axis")) or 0, len(shape))
        shape = (*shape[:axis], *shape[axis + 1 :])
    return [typed(value.dtype, shape)] * len(node.outputs)


def split(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    value, shape, axis = inputs[1], dims(inputs[1]), scalar(inputs[0])
    parts = integer(node.setting("num_split"))
    if shape is None or axis is None or not parts:
        return [Type(value.dtype)] * len(node.outputs)
    size = shape[axis_of(node, axis, len(shape))]
    if size is not None and size % parts:
        raise Clash(node, f"cannot split axis {axis} of {shape_text(shape)} into {parts:,} equal parts")
    return [typed(value.dtype, with_size(shape, axis, _divided(size, parts)))] * len(node.outputs)


def split_sizes(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    value, shape, sizes, axis = inputs[0], dims(inputs[0]), elements(inputs[1]), scalar(inputs[2])
    if shape is None or axis is None or sizes is None or len(sizes) != len(node.outputs):
        return [Type(value.dtype)] * len(node.outputs)
    whole, given = shape[axis_of(node, axis, len(shape))], plus(*(size for size in sizes if size != -1))
    if -1 not in sizes and differ(whole, given):
        raise Clash(
            node, f"cannot split axis {axis} of {shape_text(shape)} into parts of {shape_text(sizes)}"
        )
    rest = plus(whole, times(given, -1))
    return [typed(value.dtype, with_size(shape, axis, rest if size == -1 else size)) for size in sizes]


def pad(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    shape, pads = dims(inputs[0]), elements(inputs[1])
    if shape is None or pads is None:
        return [typed(inputs[0].dtype, None if shape is None else (None,) * len(shape))]
    if len(pads) != 2 * len(shape):
        return [Type(inputs[0].dtype)]
    return [typed(inputs[0].dtype, [plus(size, *pads[2 * i : 2 * i + 2]) for i, size in enumerate(shape)])]


def tile(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    shape, repeats = dims(inputs[0]), elements(inputs[1])
    if shape is None or repeats is None:
        return [Type(inputs[0].dtype)]
    if len(shape) != len(repeats):
        raise Clash(
            node, f"cannot repeat {shape_text(shape)} by {shape_text(repeats)}, which has another rank"
        )
    return [typed(inputs[0].dtype, list(map(times, shape, repeats)))]


def slice_(_node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    value, begin, sizes = inputs[0], elements(inputs[1]), elements(inputs[2])
    shape = dims(value) or (None,) * len(sizes or ())
    if begin is None or sizes is None or not len(shape) == len(begin) == len(sizes):
        return [Type(value.dtype)]
    result = [
        plus(whole, times(start, -1)) if size == -1 else size
        for whole, start, size in zip(shape, begin, sizes, strict=True)
    ]
    content, bounds = _vector(value), known([*begin, *result])
    return [typed(value.dtype, result, content[bounds[0] : sum(bounds)] if content and bounds else None)]


def strided_slice(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    value, shape = inputs[0], dims(inputs[0])
    begin, end, steps = (elements(part) for part in inputs[1:4])
    if (
        shape is None
        or begin is None
        or end is None
        or steps is None
        or not len(begin) == len(end) == len(steps)
    ):
        return [Type(value.dtype)]

    def masked(name: str) -> set[int]:
        mask = integer(node.setting(f"{name}_mask")) or 0
        return {index for index in range(len(begin)) if mask >> index & 1}

    ellipsis, shrunk, open_begin, open_end = map(masked, ("ellipsis", "shrink_axis", "begin", "end"))
    added = masked("new_axis") - ellipsis
    skipped = len(shape) - (len(begin) - len(ellipsis) - len(added))
    if skipped < 0 or len(ellipsis) > 1:
        return [Type(value.dtype)]
    left, content = list(shape), _vector(value)
    result: list[Size] = []
    for index, (start, stop, step) in enumerate(zip(begin, end, steps, strict=True)):
        if index in ellipsis:
            result, left = result + left[:skipped], left[skipped:]
        elif index in added:
            result.append(1)
        elif index in shrunk:
            left.pop(0)
            content = content[start:][:1] if content and start is not None else None
        else:
            size = left.pop(0)
            bounded = (start is not None or index in open_begin) and (stop is not None or index in open_end)
            cut = slice(None if index in open_begin else start, None if index in open_end else stop, step)
            result.append(len(range(size)[cut]) if size is not None and bounded and step else None)
            content = content[cut] if content and bounded and step else None
    return [typed(value.dtype, result + left, content)]


def gather(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    value, shape, picks = inputs[0], dims(inputs[0]), dims(inputs[1])
    axis = scalar(inputs[2]) if node.op == "GatherV2" and len(inputs) > 2 else 0
    if shape is None or picks is None or axis is None:
        return [Type(value.dtype)]
    axis = axis_of(node, axis, len(shape))
    result = (*shape[:axis], *picks[integer(node.setting("batch_dims")) or 0 :], *shape[axis + 1 :])
    vector, indices = _vector(value), known(elements(inputs[1]))
    content = [vector[i] for i in indices if 0 <= i < len(vector)] if vector and indices else None
    return [typed(value.dtype, result, content)]


def gather_nd(_node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    shape, picks = dims(inputs[0]), dims(inputs[1])
    if shape is None or not picks or picks[-1] is None:
        return [Type(inputs[0].dtype)]
    return [typed(inputs[0].dtype, (*picks[:-1], *shape[picks[-1] :]))]


def broadcast_to(_node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    return [typed(inputs[0].dtype, elements(inputs[1]))]


def filled(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    """Operators whose first input is the shape of their result."""
    dtype = inputs[1].dtype if node.op == "Fill" else dtype_of(node.setting("dtype") or node.setting("T"))
    return [typed(dtype, elements(inputs[0]))]


def range_(_node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    bounds = known([scalar(value) for value in inputs[:3]])
    if bounds is None or 0 in bounds[2:]:
        return [typed(inputs[0].dtype, (None,))]
    steps = range(*bounds)
    return [typed(inputs[0].dtype, (len(steps),), steps)]


def one_hot(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    shape = dims(inputs[0])
    return [typed(dtype_of(node.setting("T")), None if shape is None else (*shape, scalar(inputs[1])))]


def selected(_node: Node, _inputs: Sequence[Type]) -> Sequence[Type]:
    """The indices of the boxes that are kept."""
    return [Type("int32", (None,))]


def where(_node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    return [Type("int32", (None, None if inputs[0].shape is None else len(inputs[0].shape)))]


def depth_to_space(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    shape, block = dims(inputs[0]), integer(node.setting("block_size"))
    if shape is None or len(shape) != 4 or str(node.setting("data_format", "NHWC")).upper() != "NHWC":
        return [Type(inputs[0].dtype)]
    batch, height, width, channels = shape
    sizes = (batch, times(height, block), times(width, block), _divided(channels, times(block, block)))
    return [typed(inputs[0].dtype, sizes)]


def space_and_batch(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    """SpaceToBatchND and BatchToSpaceND, between which TensorFlow puts a dilated convolution."""
    shape, blocks = dims(inputs[0]), elements(inputs[1])
    if shape is None or blocks is None or len(shape) <= len(blocks):
        return [Type(inputs[0].dtype)]
    edges = elements(inputs[2])
    if edges is None or len(edges) != 2 * len(blocks):
        edges = (None, None) * len(blocks)
    axes = [(shape[i + 1], block, plus(*edges[2 * i : 2 * i + 2])) for i, block in enumerate(blocks)]
    if node.op == "SpaceToBatchND":
        batch, space = times(shape[0], *blocks), [_divided(plus(n, edge), block) for n, block, edge in axes]
    else:
        batch = _divided(shape[0], product(blocks))
        space = [plus(times(n, block), times(edge, -1)) for n, block, edge in axes]
    return [typed(inputs[0].dtype, (batch, *space, *shape[len(blocks) + 1 :]))]
