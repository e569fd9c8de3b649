"""Where each of ggml's block types keeps its integers, scales and offsets, as in ggml-common.h."""

from __future__ import annotations

import numpy as np
from gguf.quants import IQ4_NL, MXFP4, NVFP4

from parsers.gguf.codebooks import CODEBOOK_PACKINGS
from parsers.gguf.fields import Field, Packing, bits, columns, floats, half, joined, levels, minus, times
from parsers.reading import Array
from parsers.scratch import Scratch

_BYTES = np.arange(256, dtype=np.uint8)


def _single(rows: Array, scratch: Scratch, name: str) -> Array:
    return scratch.copy(name, rows[:, :4].view("<f4").T, np.float32)


def _q2_k_nibbles(shift: int) -> Field:
    """Each of the first 16 bytes has a scale in its low half and a minimum in its high half."""
    return lambda rows, scratch, name: columns(rows[:, :16], scratch, name) >> shift & 15


def _six_bits(which: int) -> Field:
    """The scales (0) or minimums (1) of q4_k and q5_k.

    Four have a byte each. The other four have the top 2 bits of those bytes, and half of a later byte.
    """

    def read(rows: Array, scratch: Scratch, name: str) -> Array:
        packed = columns(rows[:, 4:16], scratch, name).reshape(3, 4, -1)
        own = packed[which]
        return np.concatenate([own & 63, own >> 2 & 48 | packed[2] >> 4 * which & 15])

    return read


def _ternary(rows: Array, scratch: Scratch, name: str) -> Array:
    """Each byte is a fraction of 256 with 4 or 5 digits in base 3. A run gives all its first digits first."""
    packed, at = columns(rows[:, :52], scratch, "packed"), 0
    digits = scratch.array("work", (256, len(rows)), np.uint8)
    for run, count in ((packed[:32], 5), (packed[32:48], 5), (packed[48:], 4)):
        for power in range(count):
            np.multiply(run, 3**power, out=digits[at : at + len(run)])
            at += len(run)
    # The leading digit is 0 below a third of 256, and 2 above two thirds. It stands for -1, 0 or 1.
    integers: Array = np.greater(digits, 170, out=scratch.array(name, digits.shape, np.bool_)).view(np.uint8)
    integers -= np.less(digits, 86, out=digits.view(np.bool_)).view(np.uint8)
    return integers


_K_SCALES = times(half(0), _six_bits(0)), times(half(2, -1), _six_bits(1))

PACKINGS = {
    "q1_0": Packing(levels(bits(2, 18, 1), (-1, 1)), half(0)),
    "q2_0": Packing(minus(bits(2, 18, 2), 1), half(0)),
    "q4_0": Packing(minus(bits(2, 18, 4, run=16), 8), half(0)),
    "q4_1": Packing(bits(4, 20, 4, run=16), half(0), half(2)),
    "q5_0": Packing(minus(joined(bits(6, 22, 4, run=16), bits(2, 6, 1), 4), 16), half(0)),
    "q5_1": Packing(joined(bits(8, 24, 4, run=16), bits(4, 8, 1), 4), half(0), half(2)),
    "q8_0": Packing(bits(2, 34, 8), half(0)),
    # These two also hold sums of their integers, for dot products.
    "q8_1": Packing(bits(4, 36, 8), half(0)),
    "q8_k": Packing(bits(4, 260, 8), _single),
    "q2_k": Packing(
        bits(16, 80, 2, run=32),
        times(half(80), _q2_k_nibbles(0)),
        times(half(82, -1), _q2_k_nibbles(4)),
    ),
    "q3_k": Packing(
        minus(joined(bits(32, 96, 2, run=32), bits(0, 32, 1, run=32), 2), 4),
        times(half(108), minus(joined(bits(96, 104, 4, run=8), bits(104, 108, 2, run=4), 4), 32)),
    ),
    "q4_k": Packing(bits(16, 144, 4, run=32), *_K_SCALES),
    "q5_k": Packing(joined(bits(48, 176, 4, run=32), bits(16, 48, 1, run=32), 4), *_K_SCALES),
    "q6_k": Packing(
        minus(joined(bits(0, 128, 4, run=64), bits(128, 192, 2, run=32), 4), 32),
        times(half(208), bits(192, 208, 8)),
    ),
    "iq4_nl": Packing(levels(bits(2, 18, 4, run=16), IQ4_NL.kvalues), half(0)),
    "iq4_xs": Packing(
        levels(bits(8, 136, 4, run=16), IQ4_NL.kvalues),
        times(half(0), minus(joined(bits(4, 8, 4), bits(2, 4, 2), 4), 32)),
    ),
    "tq1_0": Packing(_ternary, half(52)),
    "tq2_0": Packing(minus(bits(0, 64, 2, run=32), 1), half(64)),
    "mxfp4": Packing(
        levels(bits(1, 17, 4, run=16), MXFP4.kvalues), floats(0, MXFP4.e8m0_to_fp32_half(_BYTES))
    ),
    "nvfp4": Packing(
        levels(bits(4, 36, 4, run=8), NVFP4.kvalues), floats(0, NVFP4.ue4m3_to_fp32(_BYTES), count=4)
    ),
    **CODEBOOK_PACKINGS,
}
