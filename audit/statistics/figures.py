"""A tensor's figures, and the running sums that give them, kept in float64."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from audit.report import Histogram
from parsers.reading import Array

BINS = 32
SAMPLE = 16_384
"""A histogram of a larger tensor is drawn from about this many evenly spaced values."""
LARGE = 256
_FEWEST_FOR_USUAL = 16
CHUNK = 32_768
"""Values widened to float64 at a time, few enough to stay in cache."""


@dataclass(frozen=True, slots=True)
class Figures:
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    zeros: int | None = None
    nan: int | None = None
    inf: int | None = None
    histogram: Histogram | None = None
    fingerprint: str | None = None
    usual: float | None = None
    """The largest magnitude but for the top 1% of those that are not zero. Only if some value is LARGE."""


def sample_step(count: int) -> int:
    """A step with no small factor does not keep landing on the same channel or kernel position."""
    step = -(-count // SAMPLE)
    while step > 1 and math.gcd(step, 2 * 3 * 5 * 7) > 1:
        step += 1
    return step


def usual_size(values: Array, counts: Array | None) -> float | None:
    kept = np.isfinite(values) & (values != 0)
    sizes = np.abs(values[kept].astype(np.float64))
    order = np.argsort(sizes)[::-1]
    seen = np.arange(1, sizes.size + 1) if counts is None else np.cumsum(counts[kept][order])
    if not seen.size or seen[-1] < _FEWEST_FOR_USUAL:
        return None
    return float(sizes[order[np.searchsorted(seen, max(seen[-1] // 100, 1), side="right")]])


def has_plain_unit(largest: Any) -> Any:
    return (largest > 1e-100) & (largest < 1e100)


def has_lost_digits(variance: Any, square: Any) -> Any:
    """Whether too few were left when the mean's square was subtracted from the mean square."""
    return variance < 1e-3 * square


def bins_of(values: Array, low: Any, high: Any) -> Array:
    bins: Array = np.minimum(((values - low) / (high - low) * BINS).astype(np.intp), BINS - 1)
    return bins


def _unit(low: float, high: float) -> float:
    """A power of two to divide by, where squares of the values would overflow or vanish."""
    largest = max(-low, high)
    return 1.0 if has_plain_unit(largest) else math.ldexp(1.0, math.frexp(largest)[1] - 1)


class Sums:
    """Running figures. The spread is kept as a deviation, not its square, which can overflow."""

    def __init__(self) -> None:
        self.count = self.zeros = self.nan = self.inf = 0
        self.low, self.high = math.inf, -math.inf
        self.mean = self.std = 0.0

    def merge(self, count: int, mean: float, std: float) -> None:
        self.count += count
        new = count / self.count
        old = 1 - new
        cross = math.sqrt(old * new)
        self.std = math.hypot(
            math.sqrt(old) * self.std, math.sqrt(new) * std, cross * mean - cross * self.mean
        )
        step = mean - self.mean
        self.mean = self.mean + new * step if math.isfinite(step) else old * self.mean + new * mean

    def add(self, values: Array, wide: Array, ones: Array) -> None:
        self.zeros += int(np.count_nonzero(values == 0))
        if values.dtype.kind == "c":
            nan = np.isnan(values)
            self.nan += int(np.count_nonzero(nan))
            self.inf += int(np.count_nonzero(np.isinf(values) & ~nan))
            return
        low, high = float(values.min()), float(values.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            finite = values[np.isfinite(values)]
            nan_count = int(np.count_nonzero(np.isnan(values)))
            self.nan += nan_count
            self.inf += values.size - finite.size - nan_count
            if not finite.size:
                return
            values, low, high = finite, float(finite.min()), float(finite.max())
        self.low, self.high = min(self.low, low), max(self.high, high)
        if low == high:
            self.merge(values.size, low, 0.0)
            return
        unit = _unit(low, high)
        for start in range(0, values.size, CHUNK):
            count = min(CHUNK, values.size - start)
            chunk = wide[:count]
            chunk[:] = values[start : start + count]
            if unit != 1:
                chunk /= unit
            mean, square = float(chunk.dot(ones[:count])) / count, float(chunk.dot(chunk)) / count
            variance = square - mean * mean
            if has_lost_digits(variance, square):
                # Centre the values and take both sums again.
                chunk -= mean
                rest = float(chunk.dot(ones[:count])) / count
                mean, variance = mean + rest, float(chunk.dot(chunk)) / count - rest * rest
            self.merge(count, mean * unit, math.sqrt(max(variance, 0.0)) * unit)

    def add_counted(self, values: Array, counts: Array) -> None:
        self.nan = int(counts[np.isnan(values)].sum())
        self.inf = int(counts[np.isinf(values)].sum())
        self.zeros = int(counts[values == 0].sum())
        finite = np.isfinite(values)
        values, counts = values[finite], counts[finite]
        if values.size:
            self.low, self.high, self.count = float(values.min()), float(values.max()), int(counts.sum())
            unit = _unit(self.low, self.high)
            mean = float((values / unit).dot(counts)) / self.count
            self.mean = mean * unit
            self.std = math.sqrt(float(((values / unit - mean) ** 2).dot(counts)) / self.count) * unit

    def figures(self, values: Array, counts: Array | None, sampled: bool, fingerprint: str) -> Figures:
        if not self.count:
            return Figures(zeros=self.zeros, nan=self.nan, inf=self.inf, fingerprint=fingerprint)
        low, high = self.low, self.high
        if low == high:
            histogram = Histogram(counts=[self.count], sampled=False)
        else:
            finite = np.isfinite(values)
            unit = _unit(low, high)
            bins = bins_of(values[finite].astype(np.float64) / unit, low / unit, high / unit)
            heights = np.bincount(bins, None if counts is None else counts[finite], BINS)
            histogram = Histogram(counts=heights.astype(np.int64).tolist(), sampled=sampled)
        mean, std = min(max(self.mean, low), high), min(self.std, max(-low, high))
        usual = usual_size(values, counts) if max(-low, high) >= LARGE else None
        return Figures(low, high, mean, std, self.zeros, self.nan, self.inf, histogram, fingerprint, usual)
