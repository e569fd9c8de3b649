"""Reads the values of any view, in bounded memory."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

import numpy as np

from audit.cores import Work
from audit.diff.values.rounding import steps_of
from audit.diff.values.sides import Weight
from audit.diff.values.views import WHOLE, View, has_own_strides
from parsers.dtypes import DTYPES
from parsers.model import Tensor
from parsers.reading import Array, Reader, decode, is_row_major, span

PROBES = 256
_DECODED = 2**18
"""Elements decoded at a time."""
_WHOLE_ENCODED = 2**21
"""Decoding costs much for each call, so larger encoded tensors are read at once than plain ones."""
_KEPT_BYTES = 24 * 2**20
_KEPT_PROBES = 32
_GAP = 256
"""Reading so many elements too many costs less than another call."""
_SCATTERED = threading.Lock()
"""Two threads that both make short reads hand over the interpreter's lock at each, and gain nothing."""
_Result = TypeVar("_Result")


class Values(NamedTuple):
    values: Array
    steps: Array | None
    """For a quantised tensor, the distance between the levels at each value."""


@lru_cache(maxsize=64)
def _positions(count: int) -> Array:
    """Pairs of neighbours, scattered over a tensor, and the same for all tensors of one size."""
    if count <= PROBES:
        return np.arange(count)
    even = np.random.default_rng(count).choice(count // 2, PROBES // 2, replace=False) * 2
    return np.stack([even, even + 1], axis=1).ravel()


@lru_cache(maxsize=256)
def _offsets(shape: tuple[int, ...], strides: tuple[int, ...], count: int) -> Array:
    offsets: Array = np.dot(strides, np.unravel_index(_positions(count), shape))
    return offsets


def _strided(flat: Array, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Array:
    size = flat.itemsize
    return np.ndarray(shape, flat.dtype, flat, offset * size, [step * size for step in strides])


def _is_plain(tensor: Tensor) -> bool:
    return tensor.encoding is None and DTYPES[tensor.dtype].bits >= 8 and is_row_major(tensor)


def _plain_values(tensor: Tensor, stored: Array) -> Array:
    kind = DTYPES[tensor.dtype]
    return stored.view(tensor.dtype) if kind.native and tensor.dtype != "bool" else decode(tensor, stored, 0)


def is_large(*weights: Weight) -> bool:
    """Whether comparing them is worth a core. Over small ones, threads only wait for each other."""
    return all(weight.count > WHOLE for weight in weights)


def _storage(tensor: Tensor) -> Tensor:
    if not has_own_strides(tensor):
        return tensor
    return replace(tensor, shape=(span(tensor.shape, tensor.strides or ()),), strides=None)


class Source:
    """Keeps the small tensors that were read last, since pairing looks at each several times."""

    def __init__(self, reader: Reader, work: Work, element_bytes: float) -> None:
        """`element_bytes` is how far one compared element advances the work."""
        self._reader, self._work, self._element_bytes = reader, work, element_bytes
        self._kept: dict[Weight, Values] = {}
        self._kept_bytes = 0
        self._probed: dict[tuple[Weight, bytes], Array] = {}

    def advance(self, elements: int) -> None:
        self._work.advance(int(elements * self._element_bytes))

    def each(
        self, compare: Callable[[Source, Weight, Weight], _Result], pairs: Sequence[tuple[Weight, Weight]]
    ) -> list[_Result]:
        """Compares the large pairs on all cores, each through a source of its own."""

        def job(before: Weight, after: Weight) -> _Result:
            with Reader() as reader, np.errstate(all="ignore"):
                return compare(Source(reader, self._work, self._element_bytes), before, after)

        large = sorted((pair for pair in pairs if is_large(*pair)), key=lambda pair: -pair[0].count)
        done = dict(zip(large, self._work.run([partial(job, *pair) for pair in large]), strict=True))
        return [done[pair] if pair in done else compare(self, *pair) for pair in pairs]

    def _runs(self, weight: Weight, starts: Array, length: int) -> Values:
        """Runs of values, end to end."""
        tensor = _storage(weight.tensor)
        if _is_plain(tensor):
            with _SCATTERED if starts.size > 1 else nullcontext():
                stored = self._reader.gather(tensor, starts.tolist(), length)
            return Values(_plain_values(tensor, stored), None)
        values, steps, filled = None, None, 0
        for start in starts.tolist():
            for at, stored in self._reader.run(tensor, start, start + length, _DECODED):
                decoded = decode(tensor, stored, at)
                wanted = slice(max(start - at, 0), start + length - at)
                end = filled + decoded[wanted].size
                if values is None:
                    values = np.empty(starts.size * length, decoded.dtype)
                    steps = np.empty(values.size, np.float32) if tensor.encoding else None
                values[filled:end] = decoded[wanted]
                if steps is not None:
                    steps[filled:end] = steps_of(weight, stored, at, decoded)[wanted]
                filled = end
        return Values(np.empty(0) if values is None else values, steps)

    def _whole(self, weight: Weight) -> Values | None:
        if weight in self._kept:
            return self._kept[weight]
        if weight.count > (_WHOLE_ENCODED if weight.tensor.encoding else WHOLE) or has_own_strides(
            weight.tensor
        ):
            return None
        whole = self._runs(weight, np.zeros(1, np.intp), weight.count)
        size = sum(array.nbytes for array in whole if array is not None)
        if self._kept_bytes + size > _KEPT_BYTES:
            self._kept.clear()
            self._kept_bytes = 0
        self._kept[weight] = whole
        self._kept_bytes += size
        return whole

    def read(self, view: View) -> Values:
        """All of a view that is small enough for memory. Its formula is not applied."""
        offset, strides = view.offset, list(view.strides)
        flat = self._whole(view.weight)
        if flat is None:
            # Inner axes are read as one run while that wastes little. Each index of the others starts a run.
            starts, length, used = np.array([offset]), 1, 1
            for axis in sorted(range(len(strides)), key=view.strides.__getitem__):
                size, step = view.shape[axis], view.strides[axis]
                reach = length + (size - 1) * step
                if starts.size == 1 and reach <= 2 * used * size + _GAP:
                    length, used = reach, used * size
                else:
                    strides[axis] = starts.size * length
                    starts = (np.arange(size)[:, None] * step + starts).ravel()
            flat, offset = self._runs(view.weight, starts, length), 0
        steps = None if flat.steps is None else _strided(flat.steps, offset, view.shape, strides)
        return Values(_strided(flat.values, offset, view.shape, strides), steps)

    def vector(self, weight: Weight) -> Array:
        return self.read(View.of(weight)).values.real.astype(np.float64).ravel()

    def probe(self, view: View) -> Array:
        """The values at a few places that depend only on the view's size."""
        offsets = _offsets(view.shape, view.strides, view.count) + view.offset
        if whole := self._whole(view.weight):
            values: Array = whole.values[offsets]
        else:
            values = self._scattered(view.weight, offsets)
        return values.real.astype(np.float32)

    def _scattered(self, weight: Weight, offsets: Array) -> Array:
        """The last few are kept, since each layout of a pair asks for the same values of one side."""
        if (key := (weight, offsets.tobytes())) not in self._probed:
            if len(self._probed) == _KEPT_PROBES:
                self._probed.clear()
            length = 2 if np.array_equal(offsets[::2] + 1, offsets[1::2]) else 1
            self._probed[key] = self._runs(weight, offsets[::length], length).values
        return self._probed[key]
