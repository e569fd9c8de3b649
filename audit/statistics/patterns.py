"""Counts how often each bit pattern of a narrow type occurs. That gives every figure exactly."""

from __future__ import annotations

from importlib.util import find_spec

import numpy as np

from parsers.reading import Array
from parsers.scratch import Scratch

HAS_IHIST = find_spec("ihist") is not None
"""It is a dependency only where it has a wheel, which leaves out Linux on ARM."""
_FEWEST_FOR_IHIST = 2**16
"""Small models are done before it is loaded."""


def add_patterns(counts: Array, block: Array, scratch: Scratch) -> None:
    """`block` is contiguous. NumPy takes three times as long, half of it under the interpreter's lock."""
    if not HAS_IHIST or block.size < _FEWEST_FOR_IHIST:
        found = np.bincount(scratch.copy("work", block, np.intp))
        counts[: found.size] += found
        return
    import ihist

    found = ihist.histogram(block[: block.nbytes // 2 * 2].view(np.uint16), parallel=False)
    if block.itemsize == 1:
        # Bytes are counted in pairs, which takes half as long.
        pairs = found.reshape(256, 256)
        found = pairs.sum(0, np.uint32) + pairs.sum(1, np.uint32)
        found[block[-1]] += block.size % 2
    counts += found[: counts.size]
