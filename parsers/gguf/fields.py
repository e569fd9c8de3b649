"""The fields that ggml's blocks are made of, each read for many blocks at once.

A field is called with one row of bytes for each block, and the name of the scratch array for its result.
The result has one column for each block.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from parsers.reading import Array, pattern_values
from parsers.scratch import Scratch
from parsers.tensor import SubBlocks

Field = Callable[[Array, Scratch, str], Array]

_LOOKUPS = 2**16
"""At a time, as NumPy needs 8 bytes for each index."""
with np.errstate(invalid="ignore"):
    HALVES = pattern_values("float16").astype(np.float32)


def _bytes_of(words: Array, count: int, scratch: Scratch, name: str) -> Array:
    """From rows of `count` words and one spare word at the end, a row for each of their bytes."""
    size = words.itemsize
    # The word that starts at each byte narrows to that byte, which NumPy does with SIMD.
    overlapping = np.ndarray(
        ((words.size - 1) // count, size, count), words.dtype, words, 0, (count * size, 1, size)
    )
    return scratch.copy(name, overlapping, np.uint8).reshape(-1, count)


def columns(rows: Array, scratch: Scratch, name: str) -> Array:
    """The transpose of bytes, by way of words: NumPy moves a word as fast as a byte."""
    source = rows.view(f"<u{math.gcd(rows.shape[1], 8)}").T
    words = scratch.array("work", (source.size + 1,), source.dtype)
    np.copyto(words[:-1].reshape(source.shape), source)
    return _bytes_of(words, len(rows), scratch, name)


def _look_up(table: Array, indices: Array, out: Array, scratch: Scratch) -> None:
    for start in range(0, indices.size, _LOOKUPS):
        part = slice(start, start + _LOOKUPS)
        table.take(scratch.copy("indices", indices[part], np.intp), out=out[part], mode="clip")


def vectors(table: Array, indices: Array, scratch: Scratch, name: str) -> Array:
    """In place of each index, that row of a table of 4 or 8 columns of int8."""
    entries = table.view(f"<u{table.shape[1]}").reshape(-1)
    words = scratch.array("work", (indices.size + 1,), entries.dtype)
    _look_up(entries, indices.reshape(-1), words[:-1], scratch)
    return _bytes_of(words, indices.shape[-1], scratch, name)


def split(packed: Array, width: int, scratch: Scratch, name: str, run: int = 1) -> Array:
    """Integers of `width` bits. Each `run` of bytes gives all its lowest integers, then all the next."""
    count, shifts = packed.shape[-1], np.arange(width, 8, width, dtype=np.uint8).reshape(-1, 1)
    runs = packed.reshape(-1, 1, run * count)
    integers = scratch.array(name, (len(runs), 8 // width, run * count), np.uint8)
    # The lowest need no shift, and the highest no mask.
    np.bitwise_and(runs, 2**width - 1, out=integers[:, :1])
    np.right_shift(runs, shifts, out=integers[:, 1:])
    integers[:, 1:-1] &= 2**width - 1
    return integers.reshape(-1, count)


def bits(start: int, stop: int, width: int, run: int = 1) -> Field:
    """The integers in these bytes, in the order of `split`."""

    def read(rows: Array, scratch: Scratch, name: str) -> Array:
        if width == 8:
            return columns(rows[:, start:stop], scratch, name)
        return split(columns(rows[:, start:stop], scratch, "packed"), width, scratch, name, run)

    return read


def joined(low: Field, high: Field, shift: int) -> Field:
    """Integers whose bits from `shift` up are stored apart."""

    def read(rows: Array, scratch: Scratch, name: str) -> Array:
        integers, upper = low(rows, scratch, name), high(rows, scratch, "work")
        # NumPy multiplies bytes ten times as fast as it shifts them left.
        upper *= 2**shift
        integers |= upper
        return integers

    return read


def minus(field: Field, zero: int) -> Field:
    def read(rows: Array, scratch: Scratch, name: str) -> Array:
        integers = field(rows, scratch, name)
        integers -= zero
        return integers

    return read


def levels(field: Field, table: tuple[int, ...]) -> Field:
    """Indices of a table. They are looked up two at a time."""
    indices = np.arange(256 * len(table), dtype=np.uint16).view(np.uint8)
    by_pair = np.array(table, np.int8).take(indices, mode="wrap").view(np.uint16)

    def read(rows: Array, scratch: Scratch, name: str) -> Array:
        integers = field(rows, scratch, name)
        pairs = integers.reshape(-1).view(np.uint16)
        _look_up(by_pair, pairs, pairs, scratch)
        return integers

    return read


def floats(start: int, table: Array, count: int = 1) -> Field:
    """Numbers of 8 or 16 bits, where `table` has the value of each bit pattern."""
    size = 1 if len(table) == 256 else 2

    def read(rows: Array, scratch: Scratch, name: str) -> Array:
        patterns = scratch.copy("work", rows[:, start : start + size * count].view(f"<u{size}").T, np.intp)
        return table.take(patterns, out=scratch.array(name, patterns.shape, np.float32), mode="clip")

    return read


def half(start: int, factor: float = 1) -> Field:
    """A float16, times a power of two or its negative."""
    stored = floats(start, HALVES)
    return lambda rows, scratch, name: stored(rows, scratch, name) * np.float32(factor)


def times(factor: Field, field: Field) -> Field:
    """One number for the block, times an int8 for each sub-block."""

    def read(rows: Array, scratch: Scratch, name: str) -> Array:
        products = scratch.copy(name, field(rows, scratch, "multiples").view(np.int8), np.float32)
        products *= factor(rows, scratch, "factor")
        return products

    return read


@dataclass(frozen=True, slots=True)
class Packing:
    """A block type whose values are integers times a scale, plus an offset, for each sub-block."""

    integers: Field
    scales: Field
    offsets: Field | None = None

    def unpack(self, rows: Array, scratch: Scratch) -> SubBlocks:
        scales = self.scales(rows, scratch, "scales")[:, None]
        offsets = self.offsets(rows, scratch, "offsets")[:, None] if self.offsets else None
        integers = self.integers(rows, scratch, "integers").view(np.int8)
        return SubBlocks(integers.reshape(len(scales), -1, len(rows)), scales, offsets)

    def decode(self, rows: Array) -> Array:
        integers, scales, offsets = self.unpack(rows, Scratch())
        values: Array = integers * scales if offsets is None else integers * scales + offsets
        return values.transpose(2, 0, 1).reshape(-1)
