"""Finds long runs of zero bytes, from a few words of each block that the scan reads anyway."""

from __future__ import annotations

import heapq
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from parsers.model import Model, Tensor
from parsers.reading import Array
from parsers.upload import Extent, File

PAGE = 4096
"""The shortest run. Files are written in multiples of it."""
_STRIDE = PAGE // 2
"""A run holds a whole aligned block of this size, or else the first or last word of what was read."""
_WORD = 8
_MAX_SPOTS = 256
"""Of a tensor with more stretches of zeros, only the longest are followed."""
_MAX_READ = 2**20


class Piece(NamedTuple):
    """The bytes of a tensor's data that lie in a run."""

    tensor: Tensor
    start: int
    stop: int

    @property
    def is_whole(self) -> bool:
        return self.stop - self.start == data_bytes(self.tensor)


@dataclass(frozen=True, slots=True, eq=False)
class Run:
    """A longest stretch of zero bytes in a file, through any boundaries of tensors."""

    file: File
    start: int
    stop: int
    pieces: tuple[Piece, ...]


def _extents(tensor: Tensor) -> tuple[Extent, ...]:
    return tensor.data if isinstance(tensor.data, tuple) else ()


def data_bytes(tensor: Tensor) -> int:
    return sum(extent.length for extent in _extents(tensor))


def _place(tensor: Tensor, offset: int) -> Iterator[tuple[Path, int]]:
    for extent in _extents(tensor):
        if 0 <= offset < extent.length:
            yield extent.local, extent.offset + offset
        offset -= extent.length


def _reach(stream: BinaryIO, origin: int, limit: int) -> int:
    """How far zeros go from `origin` toward `limit`, which may lie before it."""
    length = PAGE
    while origin != limit:
        step = min(length, abs(limit - origin))
        stream.seek(origin if limit > origin else origin - step)
        data = stream.read(step)
        if data != bytes(step):
            if limit > origin:
                return origin + len(data) - len(data.lstrip(b"\0"))
            return origin - len(data) + len(data.rstrip(b"\0"))
        origin += step if limit > origin else -step
        length = min(4 * length, _MAX_READ)
    return origin


def _bounds(file: File, offsets: array[int]) -> array[int]:
    """The start and the stop, in turn, of each run that holds one of the offsets."""
    bounds, stop = array("q"), -1
    np.asarray(offsets).sort()
    with file.open() as stream:
        for offset in offsets:
            if offset > stop and 0 <= offset <= file.size:
                start, stop = _reach(stream, offset, 0), _reach(stream, offset, file.size)
                if stop - start >= PAGE:
                    bounds.extend((start, stop))
    return bounds


def _pairs(numbers: Iterable[int]) -> Iterator[tuple[int, int]]:
    each = iter(numbers)
    return zip(each, each, strict=True)


def _runs_in(file: File, bounds: array[int], tensors: Iterable[Tensor]) -> Iterator[Run]:
    held = []
    for tensor in tensors:
        base = 0
        for extent in _extents(tensor):
            if extent.local == file.local and extent.length:
                held.append((extent.offset, extent.offset + extent.length, base, tensor))
            base += extent.length
    held.sort(key=lambda entry: entry[0])
    starts, reaches = [entry[0] for entry in held], list(accumulate((entry[1] for entry in held), max))
    for start, stop in _pairs(bounds):
        pieces = (
            Piece(tensor, base + max(start, first) - first, base + min(stop, last) - first)
            for first, last, base, tensor in held[bisect_right(reaches, start) : bisect_left(starts, stop)]
            if last > start
        )
        yield Run(file, start, stop, tuple(pieces))


@dataclass(frozen=True, slots=True)
class Runs:
    """A pruned model has hundreds in each tensor, so only their bounds are kept, and each is made in turn."""

    bounds: dict[File, array[int]]
    tensors: dict[Path, list[Tensor]]

    def __bool__(self) -> bool:
        return any(self.bounds.values())

    def __iter__(self) -> Iterator[Run]:
        for file, bounds in self.bounds.items():
            yield from _runs_in(file, bounds, self.tensors[file.local])


def _blank_stretches(raw: Array) -> Iterable[tuple[int, int]]:
    blocks = raw[: raw.size // _STRIDE * _STRIDE].view(np.uint64).reshape(-1, _STRIDE // _WORD)
    if np.count_nonzero(blocks[:, 0]) == len(blocks):
        return ()
    blank = blocks[:, 0] == 0
    blank[blank] = ~blocks[blank].any(axis=1)
    edges = (np.flatnonzero(np.diff(blank, prepend=False, append=False)) * _STRIDE).tolist()
    return zip(edges[::2], edges[1::2], strict=True)


class Zeros:
    """Watches what a Reader reads, and notes where runs may be."""

    def __init__(self) -> None:
        self._spots: dict[Tensor, array[int]] = defaultdict(lambda: array("q"))
        """The length and the offset of stretches of zeros, in turn."""

    def watch(self, tensor: Tensor, offset: int, raw: Array) -> None:
        found = [
            (0, offset + start)
            for start in (0, max(raw.size - _WORD, 0))
            if not raw[start : start + _WORD].tobytes().strip(b"\0")
        ]
        if raw.size >= _STRIDE:
            found += [(stop - start, offset + start) for start, stop in _blank_stretches(raw)]
        if found:
            spots = self._spots[tensor]
            spots.extend(chain(*found))
            if len(spots) > 4 * _MAX_SPOTS:
                spots[:] = array("q", chain(*heapq.nlargest(_MAX_SPOTS, _pairs(spots))))

    def runs(self, model: Model) -> Runs:
        """Those that were seen, and those in which the parser met a problem. This uses up the notes."""
        files = {file.path: file for file in model.files if file not in model.auxiliary}
        offsets: dict[Path, array[int]] = defaultdict(lambda: array("q"))
        while self._spots:
            tensor, spots = self._spots.popitem()
            for local, offset in (place for spot in spots[1::2] for place in _place(tensor, spot)):
                offsets[local].append(offset)
        for problem in model.problems:
            file, at = files.get(problem.file or ""), problem.offset
            if file and at is not None and -2 * _WORD <= at <= file.size:
                offsets[file.local].extend((at, at + 2 * _WORD))
        tensors: dict[Path, list[Tensor]] = defaultdict(list)
        for tensor in model.tensors if offsets else ():
            for local in {extent.local for extent in _extents(tensor)}:
                tensors[local].append(tensor)
        return Runs({f: _bounds(f, offsets[f.local]) for f in files.values() if f.local in offsets}, tensors)
