"""Quantised tensors whose integers pick from a table, or are shifted after they are scaled."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from parsers.model import Encoding, Tensor
from parsers.quantisation import Quantised
from parsers.reading import Array, Reader, decode, is_readable, read_values

_MAX_ENTRIES = 2**22


@dataclass(frozen=True, eq=False)
class Shifted(Quantised):
    """Its values are integer * scale + shift."""

    shift: Tensor | None = None
    """One value for each scale."""

    def dequantised(self) -> Tensor:
        scaled = super().dequantised()
        if self.shift is None or scaled.data is None or (inner := scaled.encoding) is None:
            return scaled
        shifts = replace(self, scale=self.shift)

        def shifted(stored: Array, start: int) -> Array:
            values = inner.decode(stored, start)
            total: Array = values + shifts._scales(start, values.size)
            return total

        # The inner encoding's channels describe the values without their shifts.
        encoding = replace(inner, decode=shifted, parameters=inner.key + shifts._key(), channels=None)
        return replace(scaled, encoding=encoding)


@dataclass(frozen=True, eq=False)
class Palettised(Quantised):
    """`scale` holds a table of 2 ** bits values for each block."""

    @cached_property
    def _grid(self) -> tuple[int, ...]:
        return tuple(-(-size // block) for size, block in zip(self.shape, self.blocks, strict=True))

    def is_readable(self) -> bool:
        return (
            len(self.blocks) == len(self.shape)
            and min(self.blocks, default=1) >= 1
            and self.dtype.startswith("uint")
            and is_readable(self.integers or self.stored)
            and is_readable(self.scale)
            and 0 < self.scale.count == math.prod(self._grid) * 2**self.bits <= _MAX_ENTRIES
        )

    def _tables(self) -> Array:
        return np.asarray(read_values(self.scale, _MAX_ENTRIES), np.float32).reshape(-1, 2**self.bits)

    def _pick(self, tables: Array, indices: Array, start: int) -> Array:
        table: Array | int = 0
        if len(tables) > 1:
            places = np.unravel_index(np.arange(start, start + indices.size), self.shape)
            cells = tuple(place // block for place, block in zip(places, self.blocks, strict=True))
            table = np.asarray(np.ravel_multi_index(cells, self._grid))
        picked: Array = tables[table, indices]
        return picked

    def steps(self, start: int, count: int) -> Array:
        """For each element, the wider of the gaps on either side of its entry."""
        source, tables = self.integers or self.stored, self._tables()
        with Reader() as reader:
            blocks = reader.run(source, start, start + count, count)
            runs = [(at, decode(source, stored, at).copy()) for at, stored in blocks]
        indices = np.concatenate([run for _, run in runs])[start - runs[0][0] :][:count]
        order, gaps = tables.argsort(axis=1), np.empty_like(tables)
        with np.errstate(all="ignore"):
            between = np.pad(np.diff(np.take_along_axis(tables, order, 1)), ((0, 0), (1, 1)))
        # Values beyond the outermost entries are moved to them, however far that is.
        between[:, [0, -1]] = 2 * np.abs(tables).max(axis=1, keepdims=True)
        np.put_along_axis(gaps, order, np.maximum(between[:, :-1], between[:, 1:]), 1)
        if self.scale.dtype == "float16":
            gaps += 2**-8 * np.abs(tables).max(axis=1, keepdims=True)
        return self._pick(gaps, indices, start)

    def dequantised(self) -> Tensor:
        source = replace(self.integers or self.stored, node=self.node)
        if not self.is_readable():
            return replace(source, data=None)
        inner = source.encoding

        def looked_up(stored: Array, start: int) -> Array:
            indices = (inner.decode(stored, start) if inner else stored).reshape(-1)
            return self._pick(self._tables(), indices[: source.count - start], start)

        encoding = Encoding(self.dtype, looked_up, self._key(), True, inner.block if inner else None)
        return replace(source, encoding=encoding)
