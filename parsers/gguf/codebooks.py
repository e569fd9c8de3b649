"""The block types iq1, iq2 and iq3, whose integers come 4 or 8 at a time from a table, ggml's "grid"."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from gguf.quants import IQ1_S, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS

from parsers.gguf.fields import HALVES, Field, Packing, bits, half, split, times, vectors
from parsers.reading import Array
from parsers.scratch import Scratch


@cache
def _grid(kind: Any) -> Array:
    kind.init_grid()
    grid: Array = kind.grid.reshape(kind.grid_shape).astype(np.int8)
    # iq1 adds 1/8 to each value, or takes it off. Counted in eighths, that is a twelfth bit of the index.
    return np.vstack([8 * grid + 1, 8 * grid - 1]) if kind is IQ1_S else grid


def _packed(start: int, stop: int, size: int, shifts: tuple[int, ...], width: int, step: int = 1) -> Field:
    """From every `step`th word of `size` bytes, an integer of `width` bits at each of the shifts."""
    amounts = np.array(shifts, f"u{size}").reshape(-1, 1)

    def read(rows: Array, scratch: Scratch, name: str) -> Array:
        words = scratch.copy("packed", rows[:, start:stop].view(f"<u{size}")[:, ::step].T, amounts.dtype)
        integers = scratch.array("work", (len(words), len(shifts), len(rows)), amounts.dtype)
        np.right_shift(words[:, None], amounts, out=integers)
        integers &= 2**width - 1
        return scratch.copy(name, integers.reshape(-1, len(rows)), np.uint8 if width <= 8 else np.uint16)

    return read


def _indices(low: Field, high: Field) -> Field:
    """Indices of more than 8 bits."""

    def read(rows: Array, scratch: Scratch, name: str) -> Array:
        indices = scratch.copy(name, high(rows, scratch, "part"), np.uint16)
        indices *= 256
        indices |= low(rows, scratch, "part")
        return indices

    return read


def _from_grid(kind: Any, indices: Field) -> Field:
    return lambda rows, scratch, name: vectors(_grid(kind), indices(rows, scratch, "entries"), scratch, name)


def _with_signs(field: Field, signs: Field, stored: int = 8) -> Field:
    """A set bit makes a value negative. If 7 of 8 are stored, the last makes their number even."""

    def read(rows: Array, scratch: Scratch, name: str) -> Array:
        integers, packed = field(rows, scratch, name), signs(rows, scratch, "entries")
        if stored == 7:
            parity = np.bitwise_count(packed, out=scratch.array("work", packed.shape, np.uint8))
            parity *= 128
            packed |= parity
        factors = split(packed, 1, scratch, "work").view(np.int8)
        factors *= -2
        factors += 1
        integers *= factors.view(np.uint8)
        return integers

    return read


def _odd(field: Field) -> Field:
    return lambda rows, scratch, name: 2 * field(rows, scratch, name) + 1


def _iq1_s_high(rows: Array, scratch: Scratch, name: str) -> Array:
    """The top bit of each word is shared by its four indices."""
    high = _packed(34, 50, 2, (0, 3, 6, 9), 3)(rows, scratch, name)
    high.reshape(8, 4, -1)[:] |= 8 * _packed(34, 50, 2, (15,), 1)(rows, scratch, "multiples")[:, None]
    return high


def _iq1_m_eighth(rows: Array, scratch: Scratch, name: str) -> Array:
    """The block's float16 is in the top 4 bits of four words."""
    a, b, c, d = _packed(48, 56, 2, (12,), 4)(rows, scratch, name).astype(np.uint16)
    eighths: Array = HALVES.take(a | b << 4 | c << 8 | d << 12) * np.float32(1 / 8)
    return eighths


_SEVENS = (0, 7, 14, 21)

CODEBOOK_PACKINGS = {
    "iq1_s": Packing(
        _from_grid(IQ1_S, _indices(bits(2, 34, 8), _iq1_s_high)),
        times(half(0, 1 / 8), _odd(_packed(34, 50, 2, (12,), 3))),
    ),
    "iq1_m": Packing(
        _from_grid(IQ1_S, _indices(bits(0, 32, 8), bits(32, 48, 4))),
        times(_iq1_m_eighth, _odd(_packed(48, 56, 2, (0, 3, 6, 9), 3))),
    ),
    "iq2_xxs": Packing(
        _with_signs(
            _from_grid(IQ2_XXS, _packed(2, 66, 4, (0, 8, 16, 24), 8, step=2)),
            _packed(6, 66, 4, _SEVENS, 7, step=2),
            stored=7,
        ),
        times(half(0, 1 / 8), _odd(_packed(6, 66, 4, (28,), 4, step=2))),
    ),
    "iq2_xs": Packing(
        _with_signs(_from_grid(IQ2_XS, _packed(2, 66, 2, (0,), 9)), _packed(2, 66, 2, (9,), 7), stored=7),
        times(half(0, 1 / 8), _odd(bits(66, 74, 4))),
    ),
    "iq2_s": Packing(
        _with_signs(_from_grid(IQ2_S, _indices(bits(2, 34, 8), bits(66, 74, 2))), bits(34, 66, 8)),
        times(half(0, 1 / 8), _odd(bits(74, 82, 4))),
    ),
    "iq3_xxs": Packing(
        _with_signs(_from_grid(IQ3_XXS, bits(2, 66, 8)), _packed(66, 98, 4, _SEVENS, 7), stored=7),
        times(half(0, 1 / 4), _odd(_packed(66, 98, 4, (28,), 4))),
    ),
    "iq3_s": Packing(
        _with_signs(_from_grid(IQ3_S, _indices(bits(2, 66, 8), bits(66, 74, 1))), bits(74, 106, 8)),
        times(half(0), _odd(bits(106, 110, 4))),
    ),
}
