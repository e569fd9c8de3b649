"""Operators that take a shape as an input, where only some of its sizes may be known."""

from __future__ import annotations

from collections.abc import Iterable

from parsers.limits import MAX_RANK
from parsers.model import Dim, Misfit, Result, Shape
from parsers.onnx.rules.call import OnnxCall
from parsers.operators.call import Unknown, result_of
from parsers.operators.dims import all_known, broadcast_shapes, elements, known, product, typed
from parsers.operators.layout import broadcast, concatenated, reshaped
from parsers.phrases import count_of, shape_text


def _target(call: OnnxCall, slot: int) -> Shape | None:
    """The sizes that an input lists. Its length alone still gives the rank."""
    source = call.operand(slot)
    return elements(source) if source.content is not None or len(source.shape or ()) == 1 else None


def _free_size(call: OnnxCall, before: list[Dim], after: list[Dim]) -> Dim:
    """What the -1 in `after` stands for. A name that is on both sides cancels out."""
    shared = [name for name in after if isinstance(name, str)]
    for name in shared:
        if name in before:
            before[before.index(name)] = after[after.index(name)] = 1
    dynamic = [size for size in before if known(size) is None]
    if len(dynamic) == 1 and after.count(-1) == 1:
        rest = product(size for size in before if size not in dynamic)
        return dynamic[0] if rest == product(size for size in after if size != -1) else None
    try:
        sizes = reshaped(call, tuple(before), after)
    except Unknown:
        return None
    except Misfit:
        if not shared:
            raise
        return None  # The two sides agree if the named size is 0.
    return sizes[after.index(-1)] if -1 in after else None


def reshape(call: OnnxCall) -> Result:
    shape, target = call.operand().shape, _target(call, 1)
    if target is None:
        return result_of(call.like(None))
    before: list[Dim] = [None] if shape is None else list(shape)
    after, sizes = list(target), list(target)
    for axis, size in enumerate(target):
        if size == 0 and not call.flag("allowzero"):
            sizes[axis] = after[axis] = shape[axis] if shape and axis < len(shape) else None
            if shape and axis < len(shape) and known(shape[axis]) is None:
                before[axis] = after[axis] = 1
    try:
        free = _free_size(call, before, after)
    except Misfit:
        counts = f"their known sizes multiply to {product(before):,} and {abs(product(after) or 0):,}"
        problem = f"cannot reshape {shape_text(shape)} to {shape_text(target)}: {counts}"
        raise call.conflict(problem, result_of(call.like(sizes))) from None
    return result_of(call.like(free if size == -1 else size for size in sizes))


def expand(call: OnnxCall) -> Result:
    shape, target = call.operand().shape, typed(None, _target(call, 1)).shape
    return result_of(call.like(None if shape is None or target is None else broadcast_shapes(shape, target)))


def constant_of_shape(call: OnnxCall) -> Result:
    return result_of(typed(None, _target(call, 0)))


def resize(call: OnnxCall) -> Result:
    exact = call.setting("keep_aspect_ratio_policy", "stretch") == "stretch" and not call.flag("axes")
    return result_of(call.like((_target(call, 3) or None) if exact else None))


def require_vectors(call: OnnxCall, slots: Iterable[int] = (1,)) -> Result:
    """Inference takes a scalar for a list of one, and these kernels do not."""
    for slot in slots:
        shape = call.operand(slot).shape
        if shape is not None and len(shape) != 1:
            given = f"has the shape {shape_text(shape)}" if shape else "is a scalar"
            name = "".join(call.node.operator.inputs[slot : slot + 1])
            raise call.conflict(f"needs a 1-D tensor as its {name}, but {call.label(slot)} {given}")
    return Result()


def transpose(call: OnnxCall) -> Result:
    """Inference takes a permutation of only the first axes."""
    shape, order = call.shape(), call.numbers("perm")
    if order and len(order) != len(shape):
        raise call.conflict(f"has a perm of length {len(order):,} for an input of {shape_text(shape)}")
    return Result()


def space_to_depth(call: OnnxCall) -> Result:
    """Inference rounds down."""
    shape, block = call.shape(), call.integer("blocksize", 1)
    if block > 0 and any((known(size) or 0) % block for size in shape[2:]):
        raise call.conflict(f"cannot divide an input of {shape_text(shape)} into blocks of {block:,}")
    return Result()


def slice_axes(call: OnnxCall) -> Result:
    """Axes that are not sliced keep their sizes, whatever the bounds of the others."""
    require_vectors(call, range(1, 5))
    shape, axes = call.operand().shape, all_known(call.operand(3).content)
    if not call.given(3) and (count := product(call.operand(1).shape)) is not None:
        axes = tuple(range(min(count, MAX_RANK)))
    if shape is None or axes is None:
        return result_of(call.like(None))
    kept = (None if axis in axes or axis - len(shape) in axes else size for axis, size in enumerate(shape))
    return result_of(call.like(kept))


def center_crop_pad(call: OnnxCall) -> Result:
    """Inference checks only stored sizes. The function body needs one, or one for each axis."""
    shape, sizes = call.shape(), call.shape(1)
    axes = all_known(call.numbers("axes")) or range(len(shape))
    if not all(-len(shape) <= axis < len(shape) for axis in axes):
        raise call.conflict(f"has the axes {list(axes)[:8]} for an input of {shape_text(shape)}")
    if len(sizes) > 1 or product(sizes) not in (None, 1, len(axes)):
        given = f"{call.label(1)} has the shape {shape_text(sizes)}"
        raise call.conflict(f"needs a list of {count_of(len(axes), 'size')}, but {given}")
    return Result()


def quantised_pair(call: OnnxCall) -> Result:
    """QLinearAdd and QLinearMul."""
    return result_of(call.like(broadcast(call, (call.operand().shape, call.operand(3).shape))))


def quantised_concat(call: OnnxCall) -> Result:
    """The runtime does not compare an empty input with the others."""
    shapes = [None if 0 in (value.shape or ()) else value.shape for value in call.inputs[2::3]]
    return result_of(typed(call.operand(1).dtype, concatenated(call, shapes, call.integer("axis", 0))))
