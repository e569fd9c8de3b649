"""Counts how often each bit pattern of a narrow type occurs. That gives every figure exactly."""

from __future__ import annotations

import numpy as np

from parsers.reading import Array
from parsers.scratch import Scratch

_PAIRS = 2**16
_FEWEST_FOR_PAIRS = 2**18
"""Below this, the table of pairs costs more than it saves."""


class PatternCounts:
    """Counting costs the same for an element of any width, so bytes are counted two at a time."""

    def __init__(self, bits: int, elements: int) -> None:
        self._counts = np.zeros(2**bits, np.int64)
        self._pairs = np.zeros(_PAIRS, np.int64) if bits <= 8 and elements >= _FEWEST_FOR_PAIRS else None

    def add(self, block: Array, scratch: Scratch) -> None:
        if self._pairs is not None:
            even = block.size & ~1
            _count(self._pairs, block[:even].view(np.uint16), scratch)
            block = block[even:]
        if block.size:
            _count(self._counts, block, scratch)

    def total(self) -> Array:
        if self._pairs is None:
            return self._counts
        table = self._pairs.reshape(256, 256)
        total: Array = self._counts + (table.sum(axis=0) + table.sum(axis=1))[: self._counts.size]
        return total


def _count(counts: Array, patterns: Array, scratch: Scratch) -> None:
    found = np.bincount(scratch.copy("work", patterns, np.intp))
    counts[: found.size] += found
