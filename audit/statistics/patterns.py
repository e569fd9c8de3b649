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
    if HAS_IHIST and block.size >= _FEWEST_FOR_IHIST:
        import ihist

        found = ihist.histogram(block, parallel=False)[: counts.size]
    else:
        found = np.bincount(scratch.copy("work", block, np.intp))
    counts[: found.size] += found
