"""Counts how often each bit pattern of a narrow type occurs. That gives every figure exactly."""

from __future__ import annotations

import numpy as np

from parsers.reading import Array
from parsers.scratch import Scratch

_FEWEST_FOR_PILLOW = 2**17
"""NumPy counts fewer bytes in less time than Pillow takes to hand over its counts."""


def add_patterns(counts: Array, block: Array, scratch: Scratch) -> None:
    if block.itemsize == 1 and block.size >= _FEWEST_FOR_PILLOW:
        whole = block.size // 4 * 4
        counts += _byte_counts(block[:whole])[: counts.size]
        block = block[whole:]
    found = np.bincount(scratch.copy("work", block, np.intp))
    counts[: found.size] += found


def _byte_counts(block: Array) -> Array:
    """As the histogram of a picture's four bands. Pillow does not widen each byte first, as NumPy must, and
    holds up no other thread."""
    from PIL import Image

    picture = Image.frombuffer("RGBA", (block.size // 4, 1), block, "raw", "RGBA", 0, 1)
    counts: Array = np.array(picture.histogram()).reshape(4, 256).sum(axis=0)
    return counts
