"""How a run of zeros lies in the rows of a tensor. A model's own zeros follow its rows and columns."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from audit.holes.runs import Piece, data_bytes
from audit.statistics.figures import Figures
from parsers.dtypes import DTYPES
from parsers.model import Tensor
from parsers.reading import Array, Reader

_MIN_ROW = 32
_MAX_UNITS = 16_384
"""Of a longer row, only so much is read."""


def _is_counted_in_bytes(tensor: Tensor) -> bool:
    """Whether zero bytes and zero values are different things in it."""
    info = DTYPES.get(tensor.dtype)
    return bool(tensor.encoding) or info is None or info.bits < 8 or info.kind == "complex"


def _zero_units(tensor: Tensor, figures: Figures, reader: Reader) -> int:
    """Few tensors hold a run, so reading those again is cheaper than counting the zero bytes of all."""
    was_read = figures.fingerprint is not None
    if not (was_read and _is_counted_in_bytes(tensor)):
        return figures.zeros or 0
    return sum(raw.size - int(np.count_nonzero(raw)) for raw in reader.raw(tensor, data_bytes(tensor)))


class Cut(NamedTuple):
    """An end of a run that takes some units of a row, and not all."""

    row: int
    start: int
    stop: int
    """The columns that it takes."""

    @property
    def taken(self) -> int:
        return self.stop - self.start


class Rows:
    """A tensor as it is stored. A unit is an element, or a byte of a packed or encoded type."""

    def __init__(self, tensor: Tensor, figures: Figures, reader: Reader) -> None:
        self._tensor, self._reader = tensor, reader
        self.unit = 1 if _is_counted_in_bytes(tensor) else max(DTYPES[tensor.dtype].bits // 8, 1)
        self.units = data_bytes(tensor) // self.unit
        self.zeros = _zero_units(tensor, figures, reader)
        steps = tensor.strides or range(len(tensor.shape), 0, -1)
        axes = sorted(zip(steps, tensor.shape, strict=True), key=lambda axis: -axis[0])
        shape = [size for _, size in axes if size > 1]
        first = next((n for n in reversed(range(len(shape))) if math.prod(shape[n:]) >= _MIN_ROW), 0)
        self.width = self._units_in(shape[first:])
        """A row is the last axis, with those before it folded in until it has 32 values."""
        self.grain = self._units_in(shape[max(first, 1) :]) if len(shape) > 1 else self.units
        """Pruning and padding end at multiples of this. Less than a row, if all the axes make one row."""
        self.count = self.units // self.width
        self.live = self.count
        """The rows that are not wholly in runs."""
        self._live_zeros = self.zeros

    def add(self, piece: Piece) -> None:
        """Call with the tensor's part of every run, before any is judged."""
        blank = len(self._whole_rows(piece))
        self.live -= blank
        self._live_zeros -= blank * self.width

    def _units_in(self, shape: Sequence[int]) -> int:
        return max(math.prod(shape) * self.units // max(self._tensor.count, 1), 1)

    def span(self, piece: Piece) -> range:
        return range(-(-piece.start // self.unit), piece.stop // self.unit)

    def _whole_rows(self, piece: Piece) -> range:
        span = self.span(piece)
        return range(-(-span.start // self.width), span.stop // self.width)

    def other_zeros(self, piece: Piece) -> int:
        """In the live rows, without those of this piece."""
        return max(self._live_zeros - len(self.span(piece)) + len(self._whole_rows(piece)) * self.width, 0)

    def cuts(self, piece: Piece) -> Iterator[Cut]:
        span = self.span(piece)
        for row in sorted({span.start // self.width, (span.stop - 1) // self.width}) if span else ():
            first = row * self.width
            cut = Cut(row, max(span.start - first, 0), min(span.stop - first, self.width))
            if cut.taken < self.width and row < self.count:
                yield cut

    def read(self, start: int, stop: int) -> Array:
        """Units, without their signs if they are floats: minus zero is a zero."""
        start, stop = max(start, 0), min(stop, self.units)
        rest = replace(self._tensor, data=self._tensor.data_from(start * self.unit))
        raw = b"".join(part.tobytes() for part in self._reader.raw(rest, (stop - start) * self.unit))
        units = np.frombuffer(raw, f"{'>' if self._tensor.big_endian else '<'}u{self.unit}")
        is_float = not _is_counted_in_bytes(self._tensor) and DTYPES[self._tensor.dtype].kind == "float"
        return units & (2 ** (8 * self.unit - 1) - 1) if is_float else units

    def left(self, cut: Cut) -> Array:
        """What the cut leaves of its row."""
        first = cut.row * self.width
        before = self.read(first + max(cut.start - _MAX_UNITS, 0), first + cut.start)
        return np.append(before, self.read(first + cut.stop, first + min(cut.stop + _MAX_UNITS, self.width)))

    def zeros_beside(self, cut: Cut, piece: Piece) -> float:
        """The share of zeros in the cut's columns, in the row above or below, outside the piece."""
        span, shares = self.span(piece), [0.0]
        for row in (cut.row - 1, cut.row + 1):
            start = row * self.width + cut.start
            stop = start + min(cut.taken, _MAX_UNITS)
            start, stop = (start, min(stop, span.start)) if row < cut.row else (max(start, span.stop), stop)
            # A few units that the piece leaves of those columns may be zero by chance.
            if 0 <= row < self.count and stop - start >= min(cut.taken, 8):
                shares.append(float(np.mean(self.read(start, stop) == 0)))
        return max(shares)
