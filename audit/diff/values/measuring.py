"""The error between two views of one shape, taken tile by tile."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache

import numpy as np

from audit.diff.values.rounding import Rounding
from audit.diff.values.source import Source, Values
from audit.diff.values.views import Box, View, tile_shape, tiles
from audit.diff.weights import ValueDifference
from parsers.reading import Array, pattern_values

_RUN = 2**18
"""Elements compared at a time. With fewer, threads spend their time handing over the interpreter's lock."""
_TRIAL = 2**16
_TILE = 2**22
"""Elements read at a time where the two are stored in different orders, so that each read is still long."""
_LARGE_TILES = threading.Semaphore(2)
"""So many pairs may hold such tiles at once, however many cores there are."""
_LARGEST = 1e308


@dataclass(slots=True)
class Tally:
    """Norms and not their squares, which can overflow."""

    difference: float = 0.0
    norm: float = 0.0
    largest: float = 0.0
    broken: bool = False
    """Some value is NaN or infinite on one side only."""
    explained: bool = True
    """The conversion accounts for every difference."""
    finished: bool = True

    @classmethod
    def total(cls, tallies: Iterable[Tally]) -> Tally:
        total = cls()
        for tally in tallies:
            total.add(tally.difference, tally.norm, tally.largest)
            total.broken |= tally.broken
        return total

    def add(self, difference: float, norm: float, largest: float) -> None:
        self.difference = min(math.hypot(self.difference, difference), _LARGEST)
        self.norm = min(math.hypot(self.norm, norm), _LARGEST)
        self.largest = min(max(self.largest, largest), _LARGEST)

    @property
    def relative(self) -> float:
        share = self.difference / self.norm if self.norm else float(self.difference > 0)
        return min(max(share, float(self.broken)), _LARGEST)

    def error(self) -> ValueDifference:
        return ValueDifference(relative=self.relative, max=self.largest)


def _norm(values: Array) -> float:
    square = float(values.dot(values))
    if 1e-25 < square < math.inf:
        return math.sqrt(square)
    largest = float(np.abs(values).max())
    if not 0 < largest < math.inf:
        return largest
    scaled = values.astype(np.float64) / largest
    return largest * math.sqrt(float(scaled.dot(scaled)))


@cache
def _widened() -> Array:
    """Looking a float16 up here is over twice as fast as NumPy's cast."""
    return pattern_values("float16").astype(np.float32)


def _flat(values: Array, kind: np.dtype[np.generic]) -> Array:
    if not values.flags.c_contiguous:
        # Packed in its own order first: transposing straight out of a large tile misses the cache.
        values = values.copy(order="K")
    if values.dtype == np.float16:
        values = _widened().take(values.view(np.uint16), mode="wrap")
    flat = np.ascontiguousarray(values, kind).reshape(-1)
    return flat.view(flat.real.dtype) if kind.kind == "c" else flat


def _at(values: Array | float, shape: tuple[int, ...], tile: Box, run: Box) -> Array | float:
    return np.broadcast_to(values, shape)[tile][run].ravel() if isinstance(values, np.ndarray) else values


class _Measurement:
    def __init__(self, first: View, second: View) -> None:
        self.views = first, second
        self.tally = Tally()
        self.rounding = Rounding(first.weight, second.weight, (first.formula, second.formula))

    def _finite(self, first: Array, second: Array) -> tuple[Array, Array]:
        finite = np.isfinite(first) & np.isfinite(second)
        alike = (first == second) | (np.isnan(first) & np.isnan(second))
        self.tally.broken |= not (finite | alike).all()
        return np.where(finite, first, 0).astype(np.float64), np.where(finite, second, 0).astype(np.float64)

    def add(self, read: tuple[Values, Values], tile: Box, run: Box) -> None:
        parts = [side.values[run] for side in read]
        kind = np.result_type(*parts, np.float32)
        pair = [_flat(part, kind) for part in parts]
        all_steps = [None if side.steps is None else _flat(side.steps[run], kind) for side in read]
        margin: Array | float = 0.0
        for index, view in enumerate(self.views):
            if view.formula:
                scale, shift, _, margin = (_at(term, view.shape, tile, run) for term in view.formula)
                pair[index] = (pair[index] * scale + shift).astype(kind)
                if (own := all_steps[index]) is not None:
                    all_steps[index] = own * np.abs(scale)
        first, second = pair
        if all(part.dtype.kind in "iu" for part in parts) and parts[0].dtype == parts[1].dtype:
            # float64 does not hold every 64-bit integer.
            difference = _flat((np.maximum(*parts) - np.minimum(*parts)).view(f"u{parts[0].itemsize}"), kind)
        else:
            difference = second - first
        largest = max(float(difference.max()), -float(difference.min()))
        if not math.isfinite(largest):
            first, second = self._finite(first, second)
            difference = np.clip(second - first, -_LARGEST, _LARGEST)
            largest = float(np.abs(difference).max())
        self.tally.add(_norm(difference) if largest else 0.0, _norm(first), largest)
        if largest:
            known = [steps for steps in all_steps if steps is not None]
            steps = known[0] + known[1] if len(known) == 2 else known[0] if known else None
            self.rounding.see((first, second), difference, steps, margin)


def _order(view: View) -> list[int]:
    return sorted(range(len(view.shape)), key=view.strides.__getitem__)


def measure(source: Source, first: View, second: View, trial: bool = False) -> Tally:
    """A `trial` ends at once if the first values already show that the two do not agree."""
    nearer = list(map(min, first.strides, second.strides))
    # Decoding has a high price for each run, so an encoded side is read in its own order.
    encoded = [view.strides for view in (first, second) if view.weight.tensor.encoding]
    strides = encoded[0] if len(encoded) == 1 else nearer
    limit = _RUN if _order(first) == _order(second) else _TILE

    def add(measurement: _Measurement, tile: Box) -> int:
        ours, theirs = first.part(tile), second.part(tile)
        read = source.read(ours), source.read(theirs)
        for run in tiles(ours.shape, nearer, _RUN):
            measurement.add(read, tile, run)
        return ours.count

    if trial and first.count > _TRIAL:
        start = _Measurement(first, second)
        add(start, next(tiles(tile_shape(first.shape, strides, limit), nearer, _TRIAL)))
        if start.rounding.refuted:
            return Tally(explained=False, finished=False)
    measurement = _Measurement(first, second)
    with _LARGE_TILES if limit == _TILE else nullcontext():
        for tile in tiles(first.shape, strides, limit):
            source.advance(add(measurement, tile))
    tally = measurement.tally
    tally.explained = not tally.broken and measurement.rounding.holds()
    return tally
