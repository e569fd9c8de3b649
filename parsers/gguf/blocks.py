"""The element types of GGUF: their sizes, and how blocks become values."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType
from gguf.quants import dequantize
from numpy.typing import NDArray

from parsers.gguf.packings import PACKINGS
from parsers.model import Encoding


@dataclass(frozen=True, slots=True)
class BlockType:
    name: str
    elements: int
    nbytes: int


_PLAIN = {"BF16": "bfloat16"} | {f"F{bits}": f"float{bits}" for bits in (16, 32, 64)}
_PLAIN |= {f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
TYPES = {
    **{
        kind.value: BlockType(_PLAIN.get(kind.name, kind.name.lower()), *sizes)
        for kind, sizes in GGML_QUANT_SIZES.items()
    },
    # As in ggml. The gguf package lacks q2_0, and gives q8_1 the 40 bytes that it had with float32 scales.
    9: BlockType("q8_1", 32, 36),
    42: BlockType("q2_0", 64, 18),
}

NEWER_TYPES = range(max(TYPES) + 1, 1024)
"""Codes that a later ggml, or a fork of it, may define. The gaps below are types that ggml has removed."""

_NOT_IN_PACKAGE = ("q1_0", "q2_0", "q8_1", "q8_k")
"""The gguf package cannot decode these."""


@cache
def encoding(code: int) -> Encoding | None:
    """The decoder of a block type, or None where there is none."""
    block = TYPES[code]
    packing = PACKINGS.get(block.name)

    def decode(rows: NDArray[Any], _start: int) -> NDArray[Any]:
        if packing and block.name in _NOT_IN_PACKAGE:
            return packing.decode(rows)
        # The package makes one call for every 16 rows, so all blocks go in as a single row.
        return dequantize(rows.reshape(1, -1), GGMLQuantizationType(code)).reshape(-1)

    try:
        decode(np.zeros((1, block.nbytes), np.uint8), 0)
    except (NotImplementedError, ValueError):
        return None
    unpack = packing.unpack if packing else None
    return Encoding(block.name, decode, block=(block.elements, block.nbytes), unpack=unpack)
