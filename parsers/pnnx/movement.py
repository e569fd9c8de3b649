"""Shapes of operators that only move elements: reshaping, joining, cutting and indexing."""

from __future__ import annotations

from itertools import pairwise

from parsers.model import Dim, Shape, Type
from parsers.pnnx.call import Call, Unknown, axis_of, differ, known, product, put, shape_of, shown, times

_OPEN_END = 2**31 - 1
"""A slice that runs to the end, or an axis that is sliced and not selected."""


def _resolved(call: Call, old: Shape | None, new: Shape) -> Shape:
    """`new` with its -1 worked out from the elements of `old`."""
    total = None if old is None else product(old)
    fixed = product(size for size in new if size != -1)
    if old is not None and total is not None and fixed:
        if total % fixed if -1 in new else total != fixed:
            raise call.conflict(f"cannot reshape {shown(old)}, of {total:,} elements, to {shown(new)}")
        return tuple(total // fixed if size == -1 else size for size in new)
    return tuple(None if size == -1 else size for size in new)


def reshape(call: Call) -> list[Type]:
    return [call.like(_resolved(call, call.first.shape, call.sizes("shape")))]


def like_other(call: Call) -> list[Type]:
    return [call.like(shape_of(call.at(1)))]


def flatten(call: Call) -> list[Type]:
    shape, start, end = call.shape(), call.axis("start_dim", 0), call.axis("end_dim", -1) + 1
    return [call.like((*shape[:start], product(shape[start:end]), *shape[end:]))]


def unflatten(call: Call) -> list[Type]:
    shape, axis = call.shape(), call.axis("dim")
    return [call.like(put(shape, axis, *_resolved(call, shape[axis : axis + 1], call.sizes("sizes"))))]


def permute(call: Call) -> list[Type]:
    shape = call.shape()
    return [call.like(shape[axis_of(axis, len(shape))] for axis in call.integers("dims", length=len(shape)))]


def transpose(call: Call) -> list[Type]:
    shape, first, second = call.shape(), call.axis("dim0", 0), call.axis("dim1", -1)
    return [call.like(put(put(shape, first, shape[second]), second, shape[first]))]


def squeeze(call: Call) -> list[Type]:
    shape = call.shape()
    axes = (
        {axis_of(axis, len(shape)) for axis in call.integers("dim")} if call.has("dim") else range(len(shape))
    )
    if any(known(shape[axis]) is None for axis in axes):
        raise Unknown
    return [call.like(size for axis, size in enumerate(shape) if size != 1 or axis not in axes)]


def unsqueeze(call: Call) -> list[Type]:
    shape = list(call.shape())
    for axis in call.integers("dim"):
        shape.insert(axis_of(axis, len(shape) + 1), 1)
    return [call.like(shape)]


def _aligned(call: Call, sizes: Shape) -> list[tuple[Dim, Dim]]:
    """The sizes of the input beside `sizes`, the shorter list led by ones."""
    shape = call.shape()
    rank = max(len(shape), len(sizes))
    return list(zip(((1,) * rank + shape)[len(shape) :], ((1,) * rank + sizes)[len(sizes) :], strict=True))


def expand(call: Call) -> list[Type]:
    pairs = _aligned(call, call.sizes("sizes" if call.has("sizes") else "shape"))
    return [call.like(old if new == -1 else new for old, new in pairs)]


def repeat(call: Call) -> list[Type]:
    pairs = _aligned(call, call.sizes("sizes" if call.has("sizes") else "dims"))
    return [call.like(times(old, new) if isinstance(new, int) else None for old, new in pairs)]


def _joined(call: Call, free_axis: int | None) -> tuple[list[Shape], Shape]:
    """The shapes of the tensors to join, and what they have in common."""
    if call.passed("dim") or not call.inputs:
        raise Unknown
    shapes = [shape_of(value) for value in call.inputs]
    # PyTorch skips an empty vector, whatever the rank of the others.
    shapes = [shape for shape in shapes if shape != (0,)] or shapes
    common = shapes[0]
    free = None if free_axis is None else axis_of(free_axis, len(common))
    for shape in shapes:
        if len(shape) != len(common):
            raise Unknown
        pairs = list(zip(common, shape, strict=True))
        if any(differ(*pair) for axis, pair in enumerate(pairs) if axis != free):
            raise call.conflict(f"cannot join {shown(common)} and {shown(shape)}")
        common = tuple(old if isinstance(old, int) else new for old, new in pairs)
    return shapes, common


def _common_dtype(call: Call) -> str | None:
    return call.first.dtype if all(value.dtype == call.first.dtype for value in call.inputs) else None


def concatenate(call: Call) -> list[Type]:
    axis = call.integer("dim", 0)
    shapes, common = _joined(call, axis)
    sizes = [known(shape[axis]) for shape in shapes]
    return [
        Type(
            _common_dtype(call),
            put(common, axis, None if None in sizes else sum(size or 0 for size in sizes)),
        )
    ]


def stack(call: Call) -> list[Type]:
    shapes, common = _joined(call, None)
    axis = axis_of(call.integer("dim", 0), len(common) + 1)
    return [Type(_common_dtype(call), (*common[:axis], len(shapes), *common[axis:]))]


def _pieces(call: Call, axis: int, step: Dim) -> list[Type]:
    """Pieces of `step` elements, of which the last takes what is left."""
    shape, count = call.shape(), len(call.node.outputs)
    size, rest = shape[axis], None
    if isinstance(size, int) and isinstance(step, int):
        rest = size - step * (count - 1)
        if not 0 < rest <= step:
            raise Unknown
    return [call.like(put(shape, axis, piece)) for piece in (*[step] * (count - 1), rest)]


def chunk(call: Call) -> list[Type]:
    axis = call.axis("dim", 0)
    size = known(call.shape()[axis])
    return _pieces(call, axis, size and -(-size // call.positive("chunks")))


def split(call: Call) -> list[Type]:
    shape, axis, sections = call.shape(), call.axis("dim", 0), call.sizes("split_size_or_sections")
    if len(sections) == 1:
        return _pieces(call, axis, sections[0])
    return [call.like(put(shape, axis, size)) for size in sections]


def tensor_split(call: Call) -> list[Type]:
    shape, axis, count = call.shape(), call.axis("dim", 0), len(call.node.outputs)
    size = known(shape[axis])
    if call.has("indices"):
        edges = (0, *call.sizes("indices"), _OPEN_END)
        pieces = [_sliced(size, start, end, 1) for start, end in pairwise(edges)]
    else:
        pieces = [size and size // count + (index < size % count) for index in range(count)]
    return [call.like(put(shape, axis, piece)) for piece in pieces]


def select(call: Call) -> list[Type]:
    """Also torch.unbind, which selects every index."""
    return [call.like(put(call.shape(), call.axis("dim", 0)))] * len(call.node.outputs)


def _sliced(size: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    match size, start, end, step:
        case _, 0, int(end), 1 if end >= _OPEN_END:
            return size
        case int(size), int(start), int(end), int(step) if step > 0:
            return len(range(size)[start:end:step])
    return None


def slice_(call: Call) -> list[Type]:
    """One axis (`dim`, `start`), or several at once (`dims`, `starts`), of which `selects` drops some."""
    shape, plural = call.shape(), "s" * call.has("dims")
    axes = [axis_of(axis, len(shape)) for axis in call.integers(f"dim{plural}")]
    # Where a bound is computed, the file may not say which axes are selected.
    if call.passed("selects") or any(a.name.endswith("_indexes") for a in call.node.attributes):
        raise Unknown
    defaults = (("start", 0), ("end", _OPEN_END), ("step", 1), ("select", _OPEN_END))
    bounds = [call.sizes(name + plural, default, len(axes)) for name, default in defaults]
    sizes, dropped = list(shape), set()
    for axis, start, end, step, selected in zip(axes, *bounds, strict=True):
        sizes[axis] = _sliced(shape[axis], start, end, step)
        if selected != _OPEN_END:
            dropped.add(axis)
    return [call.like(size for axis, size in enumerate(sizes) if axis not in dropped)]


def narrow(call: Call) -> list[Type]:
    return [call.like(put(call.shape(), call.axis("dim"), call.sizes("length", length=1)[0]))]


def index_select(call: Call) -> list[Type]:
    return [call.like(put(call.shape(), call.axis("dim"), product(shape_of(call.at(1)))))]


def pack(call: Call) -> list[Type]:
    return [Type(items=tuple(call.inputs))]


def unpack(call: Call) -> list[Type]:
    return list(call.first.items or ())
