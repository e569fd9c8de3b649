"""Layers that view, slice, reorder or reduce one tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from parsers.model import UNKNOWN, Node, Type
from parsers.torch7.shapes.cases import (
    Sizes,
    Unsettled,
    attempt,
    axis,
    cases,
    conflict,
    differ,
    number,
    one_of,
    optional,
    product,
    put,
    total,
)
from parsers.torch7.tensors import sizes
from parsers.torch7.values import truthy, whole


def _target(node: Node) -> tuple[int, ...]:
    size = node.setting("size")
    if not isinstance(size, tuple) or not all(whole(n) and n >= -1 for n in size) or size.count(-1) > 1:
        raise Unsettled
    return size


def _viewed(node: Node, shape: Sizes, target: Sizes, count: int | None) -> Sizes:
    """`count` elements as `target`, in which -1 takes what is left."""
    fixed = product(size for size in target if size != -1)
    if count is None or fixed is None:
        return tuple(None if size == -1 else size for size in target)
    if count % fixed if -1 in target else count != fixed:
        raise conflict(
            node, f"cannot arrange {count:,} elements of its input ({sizes(shape)}) as {sizes(target)}"
        )
    return tuple(count // fixed if size == -1 else size for size in target)


def _view(spare: bool, node: Node, shape: Sizes) -> Sizes:
    """Elements beyond the target's become a batch. `spare` is assumed where their number is unknown."""
    target, inner = _target(node), optional(node, "numInputDims")
    outer = 0 if inner is None else len(shape) - inner
    if outer < 0:
        raise conflict(node, f"views {inner:,} dimensions, but its input has {len(shape)} ({sizes(shape)})")
    count = product(shape[outer:])
    if -1 in target:
        sample = _viewed(node, shape, target, count)
        return (product(shape[:outer]), *sample) if outer else sample
    fixed = math.prod(target)
    if count and count % fixed:
        raise conflict(
            node, f"cannot arrange {count:,} elements of its input ({sizes(shape)}) as {sizes(target)}"
        )
    batch = product((count and count // fixed, *shape[:outer]))
    return (batch, *target) if outer or (spare if batch is None else batch > 1) else target


def _reshape(spare: bool, node: Node, shape: Sizes) -> Sizes:
    target, mode, count = _target(node), node.setting("batchMode"), product(shape)
    batched = mode is not False
    if mode is None and shape[0] != 1 and -1 not in target:
        batched = spare if count is None else count != math.prod(target)
    if batched:
        return (shape[0], *_viewed(node, shape, target, product(shape[1:])))
    return _viewed(node, shape, target, count)


def reshaping(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    """View and Reshape decide by the number of elements whether there is a batch."""
    source = inputs[0] if len(inputs) == 1 else UNKNOWN
    rule = _view if node.op == "nn.View" else _reshape
    if not cases(source):
        with suppress(Unsettled):
            target = tuple(None if size == -1 else size for size in _target(node))
            batched = [] if node.setting("batchMode") is False else [(None, *target)]
            single = [] if truthy(node.setting("batchMode")) else [target]
            return [one_of(batched + single, source.dtype)]
        return [Type(source.dtype)]
    trials = (partial(rule, spare, node, shape) for shape in cases(source) for spare in (True, False))
    return [attempt(trials, source.dtype)]


def transpose(node: Node, shape: Sizes) -> Sizes:
    swapped, inner = list(shape), optional(node, "numInputDims")
    shift = 0 if inner is None else len(shape) - inner
    pairs = node.setting("permutations")
    if not isinstance(pairs, tuple):
        raise Unsettled
    for pair in pairs:
        if not (isinstance(pair, tuple) and len(pair) == 2 and all(map(whole, pair))):
            raise Unsettled
        first, second = (axis(node, shape, dimension + shift) for dimension in pair)
        swapped[first], swapped[second] = swapped[second], swapped[first]
    return tuple(swapped)


def select(node: Node, shape: Sizes) -> Sizes:
    index, chosen = axis(node, shape, number(node, "dimension")), number(node, "index")
    if abs(chosen) > (shape[index] or abs(chosen)):
        raise conflict(
            node, f"takes slice {chosen:,} of dimension {index + 1}, but its input is {sizes(shape)}"
        )
    return put(shape, index) or (1,)


def narrow(node: Node, shape: Sizes) -> Sizes:
    index = axis(node, shape, number(node, "dimension"))
    start, length, size = number(node, "index"), number(node, "length"), shape[index]
    if start < 0 or size is None:
        return put(shape, index, length if min(start, length) > 0 else None)
    length = length if length >= 0 else size - start + length + 2
    if length < 1 or start + length - 1 > size:
        taken = f"{length:,} slices from {start:,} on"
        raise conflict(node, f"takes {taken} of dimension {index + 1}, but its input is {sizes(shape)}")
    return put(shape, index, length)


def reduce(node: Node, shape: Sizes) -> Sizes:
    index = axis(node, shape, number(node, "dimension"), optional(node, "nInputDims"))
    return put(shape, index, 1) if node.setting("squeeze") is False or len(shape) == 1 else put(shape, index)


def squeeze(node: Node, shape: Sizes) -> Sizes:
    inner, dimension = optional(node, "numInputDims"), optional(node, "dim")
    kept = int(inner == len(shape) - 1)
    indexes = range(kept, len(shape)) if dimension is None else [axis(node, shape, dimension, inner)]
    if any(shape[index] is None for index in indexes):
        raise Unsettled
    return tuple(size for index, size in enumerate(shape) if size != 1 or index not in indexes) or (1,)


def _insert(node: Node, shape: Sizes, position: int, size: int) -> Sizes:
    if not 1 <= position <= len(shape) + 1:
        raise conflict(node, f"adds dimension {position:,}, but its input is {sizes(shape)}")
    return (*shape[: position - 1], size, *shape[position - 1 :])


def unsqueeze(node: Node, shape: Sizes) -> Sizes:
    shift = len(shape) - number(node, "numInputDims", len(shape))
    return _insert(node, shape, number(node, "pos") + shift, 1)


def replicate(node: Node, shape: Sizes) -> Sizes:
    if number(node, "nfeatures") < 1:
        raise Unsettled
    batched = len(shape) > number(node, "ndim", len(shape))
    return _insert(node, shape, number(node, "dim", 1) + batched, number(node, "nfeatures"))


def pad(node: Node, shape: Sizes) -> Sizes:
    index = axis(node, shape, number(node, "dim") + differ(optional(node, "nInputDim"), len(shape)))
    return put(shape, index, total(shape[index], abs(number(node, "pad"))))


def fold(node: Node, shape: Sizes) -> Sizes:
    """Bottle makes one dimension of the leading ones before its child runs."""
    leading = max(len(shape) - max(number(node, "nInputDim", 2), 1) + 1, 1)
    return (product(shape[:leading]), *shape[leading:])


def flatten_samples(node: Node, shape: Sizes) -> Sizes:
    """CReLU runs its children on one row for each sample."""
    batched = len(shape) == number(node, "nInputDims") + 1
    return (shape[0], product(shape[1:])) if batched else (1, product(shape))


def doubled(node: Node, shape: Sizes) -> Sizes:
    index = axis(node, shape, 1, number(node, "nInputDims"))
    return put(shape, index, product((shape[index], 2)))
