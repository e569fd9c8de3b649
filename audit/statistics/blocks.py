"""Measures quantised blocks from their integers and scales, without working out each value."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from queue import LifoQueue

import numpy as np

from audit.statistics.figures import CHUNK, Sums
from parsers.reading import Array, Reader
from parsers.scratch import Scratch
from parsers.tensor import SubBlocks, Tensor

BATCH = 3 * 2**19
"""Elements at a time. More overflow the processor's cache. With fewer, NumPy's calls are so short that
threads mostly wait for each other."""
_MOST_AT_ONCE = 3
"""Threads that measure blocks. Each needs about 5 bytes for each element of a batch."""
_WIDENED = 3 * 2**17
"""Integers made 16 bits wide at a time, few enough to stay in the second-level cache."""
_RARE = 32
"""Picking out a block costs about as much as searching this many where they are."""

_idle: LifoQueue[Scratch] = LifoQueue()
for _ in range(_MOST_AT_ONCE):
    _idle.put(Scratch())


@contextmanager
def borrowed_scratch() -> Iterator[Scratch]:
    """Waits until one is free."""
    scratch = _idle.get()
    try:
        yield scratch
    finally:
        _idle.put(scratch)


def batches(reader: Reader, tensor: Tensor, block: tuple[int, int]) -> Iterator[tuple[int, Array]]:
    """The index of each batch's first element, and one row of bytes for each of its blocks."""
    elements, size = block
    per_batch = BATCH // elements
    for index, raw in enumerate(reader.raw(tensor, tensor.count // elements * size, per_batch * size)):
        yield index * per_batch * elements, raw.reshape(-1, size)


def every_nth(blocks: SubBlocks, first: int, step: int) -> Array:
    """The values `[first::step]`."""
    integers, scales, offsets = blocks
    parts, width, count = integers.shape
    indices = np.arange(first, integers.size, step)
    block = indices // (parts * width)
    position = indices - block * (parts * width)
    sub_block = position // width * count + block
    values: Array = integers.take(position * count + block) * scales.take(sub_block)
    return values if offsets is None else values + offsets.take(sub_block)


def add_finite(sums: Sums, blocks: SubBlocks, scratch: Scratch) -> Iterator[Array]:
    """Adds the blocks whose values are all finite, and yields the values of the others.

    It overwrites the integers.
    """
    integers, scales, _ = blocks
    ends = scratch.array("ends", (2, *scales.shape), np.int8)
    integers.min(axis=1, keepdims=True, out=ends[0])
    integers.max(axis=1, keepdims=True, out=ends[1])
    # Rounding keeps order, so a sub-block's extremes are the values of its least and greatest integers.
    values = _values(ends, blocks, scratch)
    low, high = float(values.min()), float(values.max())
    if math.isfinite(low) and math.isfinite(high):
        sums.low, sums.high = min(sums.low, low), max(sums.high, high)
        largest = max(-int(ends.min()), int(ends.max()))
        sums.merge(integers.size, *((low, 0.0) if low == high else _moments(blocks, largest, scratch)))
        sums.zeros += _zeros(blocks, scratch)
        return
    finite = np.isfinite(values).all(axis=(0, 1, 2))
    others, step = np.flatnonzero(~finite), CHUNK * finite.size // integers.size
    for start in range(0, others.size, step):
        some = _chosen(blocks, others[start : start + step])
        yield _values(some.integers, some, scratch).reshape(-1)
    if finite.any():
        yield from add_finite(sums, _chosen(blocks, np.flatnonzero(finite)), scratch)


def _chosen(blocks: SubBlocks, indices: Array) -> SubBlocks:
    integers, scales, offsets = blocks
    offsets = None if offsets is None else offsets.take(indices, axis=2)
    return SubBlocks(integers.take(indices, axis=2), scales.take(indices, axis=2), offsets)


def _values(integers: Array, blocks: SubBlocks, scratch: Scratch) -> Array:
    values = scratch.copy("work", integers, np.float32)
    values *= blocks.scales
    if blocks.offsets is not None:
        values += blocks.offsets
    return values


def _moments(blocks: SubBlocks, largest: int, scratch: Scratch) -> tuple[float, float]:
    """The mean and the deviation. The variance is that within the sub-blocks plus that of their means."""
    integers, scales, offsets = blocks
    width, shape = integers.shape[1], scales.shape
    totals = scratch.array("totals", shape, np.int16)
    squares = scratch.array("squares", shape, np.int16 if width * largest**2 < 2**15 else np.int32)
    step = max(_WIDENED // integers[0].size, 1)
    for at in range(0, len(integers), step):
        wide = scratch.copy("work", integers[at : at + step], np.int16)
        np.add.reduce(wide, 1, totals.dtype, totals[at : at + step], keepdims=True)
        wide *= wide
        np.add.reduce(wide, 1, squares.dtype, squares[at : at + step], keepdims=True)
    means, spreads, steps = scratch.array("work", (3, scales.size), np.float64)
    means[:], steps[:] = totals.reshape(-1), scales.reshape(-1)
    # Both terms are exact, so nothing is lost in the subtraction.
    np.square(means, out=spreads)
    spreads *= -1 / width
    spreads += squares.reshape(-1)
    spreads *= steps
    within = float(spreads.dot(steps)) / width
    means *= steps
    means *= 1 / width
    if offsets is not None:
        means += offsets.reshape(-1)
    mean = float(means.sum()) / means.size
    means -= mean
    return mean, math.sqrt((within + float(means.dot(means))) / means.size)


def _zeros(blocks: SubBlocks, scratch: Scratch) -> int:
    """Under a scale that is not zero, at most one integer gives zero."""
    integers, scales, offsets = blocks
    scaled = (scales != 0).view(np.int8)
    if not scaled.all():
        integers *= scaled
    if offsets is None:
        return integers.size - int(np.count_nonzero(integers))
    roots = np.divide(offsets, scales, out=scratch.array("work", scales.shape, np.float32)).astype(np.int8)
    roots *= -scaled
    is_root = _values(roots, blocks, scratch) == 0
    holders = np.flatnonzero(is_root.any(axis=(0, 1)))
    if holders.size < is_root.shape[2] // _RARE:
        integers, roots, is_root = (each.take(holders, axis=2) for each in (integers, roots, is_root))
    matches = np.equal(integers, roots, out=scratch.array("work", integers.shape, np.bool_))
    counts = matches.view(np.uint8).sum(1, np.min_scalar_type(integers.shape[1]), keepdims=True)
    counts *= is_root
    return int(counts.sum(dtype=np.uint32))
