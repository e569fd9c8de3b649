"""The tensors of two models, a column for each figure. A tensor is known by its position."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import count, islice
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from audit.diff import rows
from audit.diff.likeness import grid_of
from audit.report import Description, TensorEntry

Array = NDArray[Any]

NONE = -1
"""In place of a position or a number."""
BATCH = 1024
_FIGURES = itemgetter("min", "max", "mean", "std", "zeros", "nan", "inf")
AT_ONCE = 2**13
_LARGEST = 10**308


class Kind(NamedTuple):
    """What many tensors have in common."""

    dtype: str
    encoding: str | None
    shape: tuple[int, ...]
    elements: int


def in_batches(*columns: Array) -> Iterator[tuple[Any, ...]]:
    """Their rows as Python values, which take four times the memory."""
    for start in range(0, len(columns[0]), BATCH):
        yield from zip(*(column[start : start + BATCH].tolist() for column in columns), strict=True)


def in_pieces(compute: Callable[..., Array], *columns: Array) -> Array:
    """`compute(*columns)`, with no large temporaries."""
    starts = range(0, len(columns[0]) or 1, AT_ONCE)
    return np.concatenate([compute(*(column[at : at + AT_ONCE] for column in columns)) for at in starts])


def _contents(digests: Array) -> Array:
    """From rows of two words, which are zero for no fingerprint."""
    order = np.argsort(digests[:, 0])
    steps = np.diff(digests[order], axis=0, prepend=np.zeros((1, 2), digests.dtype)).any(axis=1)
    contents = np.empty(len(digests), np.int64)
    contents[order] = np.cumsum(steps) + NONE
    return contents


def _numbered(keys: Iterable[Hashable]) -> Array:
    """Equal keys get equal numbers."""
    numbers: dict[Hashable, int] = defaultdict(count().__next__)
    return np.fromiter(map(numbers.__getitem__, keys), np.int32)


class Table:
    """Those of the first model, then those of the second."""

    def __init__(
        self, before: Description, after: Description, is_distinctive: Callable[[TensorEntry], bool]
    ) -> None:
        first, total = len(before["tensors"]), len(before["tensors"]) + len(after["tensors"])
        self.sides = np.arange(first, dtype=np.int32), np.arange(first, total, dtype=np.int32)
        self.across = before["format"] != after["format"]
        # Lists would be walked at every full garbage collection.
        self.names, self.nodes = np.empty(total, object), np.empty(total, object)
        self.figures = np.empty((total, 4))
        """Minimum, maximum, mean and deviation. NaN where the values could not be read."""
        self.specials = np.empty((total, 3), np.float64)
        """How many values are zero, NaN and infinite."""
        self.kind = np.empty(total, np.int32)
        self.weight, self.distinctive = np.empty(total, bool), np.empty(total, bool)
        kinds: dict[tuple[Any, ...], int] = defaultdict(count().__next__)
        digests, at = np.empty((total, 2), np.uint64), slice(0, 0)
        for side in (before, after):
            entries, in_graph = iter(side["tensors"]), rows.has_graph(side)
            while batch := list(islice(entries, BATCH)):
                at = slice(at.stop, at.stop + len(batch))
                self.names[at] = [t["name"] for t in batch]
                self.nodes[at] = [t["node"] for t in batch]
                self.figures[at], self.specials[at] = np.hsplit(np.array([*map(_FIGURES, batch)], float), [4])
                self.kind[at] = [kinds[t["dtype"], t["encoding"], (*t["shape"],), t["count"]] for t in batch]
                self.weight[at] = [rows.is_weight(t, in_graph) for t in batch]
                self.distinctive[at] = [*map(is_distinctive, batch)]
                found = (xxh3_128_digest(f.encode()) if (f := t["fingerprint"]) else bytes(16) for t in batch)
                digests[at] = np.frombuffer(b"".join(found), np.uint64).reshape(-1, 2)
        np.nan_to_num(self.specials, copy=False, nan=NONE)
        self.content = _contents(digests)
        """Equal for equal fingerprints, and NONE for none."""
        self.kinds = [Kind(*kind) for kind in kinds]
        self.type = _numbered((kind.dtype, kind.encoding) for kind in self.kinds)[self.kind]
        self.shape = _numbered(kind.shape for kind in self.kinds)[self.kind]
        # A broken model can declare any size.
        self.elements = np.array([min(kind.elements, _LARGEST) for kind in self.kinds], float)[self.kind]
        self.grids = np.array([grid_of(kind.dtype, kind.encoding) for kind in self.kinds]).reshape(-1, 3)
        """By kind."""

    def __len__(self) -> int:
        return len(self.names)

    def by_name(self) -> tuple[Array, Array, Array]:
        """Each side's tensors, one for each name, and for every tensor its namesake on the other side."""
        ours, theirs = self.sides
        numbers, namesakes = _numbered(self.names), np.full(len(self), NONE, np.int32)
        last = np.full((2, len(self)), NONE, np.int32)
        listed = []
        for side, positions in enumerate(self.sides):
            np.maximum.at(last[side], numbers[positions], positions)
            firsts = np.sort(np.unique(numbers[positions], return_index=True)[1])
            listed.append(last[side, numbers[positions[firsts]]])
        namesakes[ours], namesakes[theirs] = last[1, numbers[ours]], last[0, numbers[theirs]]
        return listed[0], listed[1], namesakes
