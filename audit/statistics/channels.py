"""Measures 8-bit integers that have a scale for each channel, without working out each value."""

from __future__ import annotations

import math

import numpy as np

from audit.statistics.figures import Sums
from parsers.reading import Array
from parsers.scratch import Scratch
from parsers.tensor import Channels

BATCH_BYTES = 2**21
"""Enough that the work on each row's figures, in many short calls, is a small part."""
_WIDENED = 2**17
_WIDEST = 1024
"""So many squares of a signed byte add up to at most 2**24, so their sum is exact in float32."""
_NARROWEST = 16
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-37, 1e35
"""Between these, no value underflows to zero or overflows."""


def row_width(channels: Channels, dtype: str) -> int | None:
    """The length of rows that each lie in one channel. None if the values must be decoded to be measured."""
    sizes, zeros, integers = np.abs(channels.scales), channels.zeros, np.iinfo(dtype)
    is_ordinary = (sizes > _SMALLEST_SCALE) & (sizes < _LARGEST_SCALE)
    if not (is_ordinary & (zeros == zeros.round().clip(integers.min, integers.max))).all():
        return None
    widths = range(min(channels.run, _WIDEST), _NARROWEST - 1, -1)
    return next((width for width in widths if channels.run % width == 0), None)


def _values(integers: Array, zeros: Array, scales: Array) -> Array:
    values: Array = ((integers - zeros) * scales).astype(np.float32)
    return values


def _sums(rows: Array, scratch: Scratch) -> Array:
    """Of each row's integers, and of their squares."""
    width = rows.shape[1]
    sums, ones, step = np.empty((2, len(rows)), np.float32), np.ones(width, np.float32), _WIDENED // width
    for at in range(0, len(rows), step):
        floats = scratch.copy("work", rows[at : at + step], np.float32)
        # A matrix product would make OpenBLAS allocate 32 MiB, and end the process if it cannot.
        np.vecdot(floats, ones, out=sums[0, at : at + step])
        np.vecdot(floats, floats, out=sums[1, at : at + step])
    return sums.astype(np.float64)


def add_rows(sums: Sums, rows: Array, start: int, channels: Channels, step: int, scratch: Scratch) -> Array:
    """Adds rows from the element `start` on, and returns those of their values whose index `step` divides."""
    width = rows.shape[1]
    numbers = np.arange(start, start + rows.size, width) // channels.run % channels.scales.size
    scales, zeros = channels.scales[numbers], channels.zeros[numbers]
    if rows.dtype == np.uint8:
        shifted = np.bitwise_xor(rows, 128, out=scratch.array("rows", rows.shape, np.uint8))
        rows, zeros = shifted.view(np.int8), zeros - 128
    # Rounding keeps order, so a row's extremes are the values of its least and greatest integers.
    starts = np.arange(0, rows.size, width)
    extremes = [extreme.reduceat(rows.reshape(-1), starts) for extreme in (np.minimum, np.maximum)]
    ends = _values(np.stack(extremes), zeros, scales)
    low, high = float(ends.min()), float(ends.max())
    sums.low, sums.high = min(sums.low, low), max(sums.high, high)
    others = rows
    if zeros.any():
        others = scratch.array("work", rows.shape, np.bool_)
        np.not_equal(rows, zeros.astype(np.int8)[:, None], out=others)
    sums.zeros += rows.size - int(np.count_nonzero(others))
    # The variance is that within the rows plus that of their means.
    totals, squares = _sums(rows, scratch)
    steps = scales.astype(np.float64)
    within = float((squares * width - totals * totals).dot(steps * steps)) / width**2
    means = (totals / width - zeros) * steps
    mean = float(means.sum()) / len(rows)
    means -= mean
    spread = math.sqrt((within + float(means.dot(means))) / len(rows))
    sums.merge(rows.size, *((low, 0.0) if low == high else (mean, spread)))
    picked = np.arange(-start % step, rows.size, step)
    row = picked // width
    return _values(rows.take(picked), zeros.take(row), scales.take(row))
