"""Measures 8-bit integers that have a scale for each channel, without working out each value."""

from __future__ import annotations

import math

import numpy as np

from audit.statistics.figures import Sums
from parsers.reading import Array
from parsers.tensor import Channels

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


def _sums(rows: Array, wide: Array) -> Array:
    """Of each row's integers, and of their squares."""
    width = rows.shape[1]
    sums, ones, step = np.empty((2, len(rows)), np.float32), np.ones(width, np.float32), wide.size // width
    for at in range(0, len(rows), step):
        some = rows[at : at + step]
        floats = wide[: some.size].reshape(some.shape)
        floats[:] = some
        np.dot(floats, ones, out=sums[0, at : at + step])
        np.vecdot(floats, floats, out=sums[1, at : at + step])
    return sums.astype(np.float64)


def add_rows(sums: Sums, rows: Array, start: int, channels: Channels, step: int, wide: Array) -> Array:
    """Adds rows from the element `start` on, and returns those of their values whose index `step` divides."""
    width = rows.shape[1]
    numbers = np.arange(start, start + rows.size, width) // channels.run % channels.scales.size
    scales, zeros = channels.scales[numbers], channels.zeros[numbers]
    if rows.dtype == np.uint8:
        rows, zeros = (rows ^ 128).view(np.int8), zeros - 128
    # Rounding keeps order, so a row's extremes are the values of its least and greatest integers.
    ends = _values(np.stack([rows.min(axis=1), rows.max(axis=1)]), zeros, scales)
    low, high = float(ends.min()), float(ends.max())
    sums.low, sums.high = min(sums.low, low), max(sums.high, high)
    others = rows != zeros.astype(np.int8)[:, None] if zeros.any() else rows
    sums.zeros += rows.size - int(np.count_nonzero(others))
    # The variance is that within the rows plus that of their means.
    totals, squares = _sums(rows, wide.view(np.float32))
    steps = scales.astype(np.float64)
    within = float((squares * width - totals * totals).dot(steps * steps)) / width**2
    means = (totals / width - zeros) * steps
    mean = float(means.sum()) / len(rows)
    means -= mean
    spread = math.sqrt((within + float(means.dot(means))) / len(rows))
    sums.merge(rows.size, *((low, 0.0) if low == high else (mean, spread)))
    picked = np.arange(-start % step, rows.size, step)
    return _values(rows.take(picked), zeros[picked // width], scales[picked // width])
