"""Reads the elements that a Tensor describes, block by block, in constant memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from io import FileIO
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from parsers.dtypes import DTYPES, bytes_for
from parsers.limits import VIEW_ALLOWANCE
from parsers.problems import Malformed
from parsers.scratch import Scratch
from parsers.tensor import Tensor

Array = NDArray[Any]

BLOCK_BYTES = 384 * 1024
"""Fits the second-level cache, and holds whole elements of every width, 6 bits included."""
_VIEW_BYTES = 16 * 2**20
_OPEN_FILES = 32


def span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """Stored elements from the first element of a view to its last."""
    return 0 if 0 in shape else 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))


def is_row_major(tensor: Tensor) -> bool:
    if tensor.strides is None or tensor.count == 0:
        return True
    expected = 1
    for size, step in zip(reversed(tensor.shape), reversed(tensor.strides), strict=True):
        if size != 1 and step != expected:
            return False
        expected *= size
    return True


def is_readable(tensor: Tensor) -> bool:
    """Whether the tensor has data, in a type that holds numbers, and is no outsized view."""
    if tensor.data is None:
        return False
    if tensor.encoding and tensor.encoding.block:
        return True
    if tensor.dtype not in DTYPES or tensor.dtype == "string":
        return False
    return tensor.strides is None or tensor.count <= span(tensor.shape, tensor.strides) + VIEW_ALLOWANCE


def in_stored_order(tensor: Tensor) -> Tensor:
    """A large transposed view with its axes put back, so that it is read front to back."""
    if tensor.strides is None or (tensor.encoding and tensor.encoding.positional):
        return tensor
    if bytes_for(tensor.dtype, span(tensor.shape, tensor.strides)) <= _VIEW_BYTES:
        return tensor
    axes = sorted(zip(tensor.strides, tensor.shape, strict=True), key=lambda axis: -axis[0])
    return replace(tensor, strides=tuple(a[0] for a in axes), shape=tuple(a[1] for a in axes))


@cache
def pattern_values(dtype: str) -> Array:
    """The value of every bit pattern of a type of at most 16 bits."""
    info = DTYPES[dtype]
    patterns: Array = np.arange(2**info.bits, dtype=np.uint16 if info.bits == 16 else np.uint8)
    if dtype == "bool":
        return patterns.astype(bool).astype(np.uint8)
    if dtype == "bfloat16":
        return (patterns.astype(np.uint32) << 16).view(np.float32)
    if info.native:
        return patterns.view(dtype)
    import ml_dtypes

    narrow: Array = patterns.view(getattr(ml_dtypes, dtype))
    return narrow.astype(np.float32 if info.kind == "float" else np.int8)


def has_patterns(tensor: Tensor) -> bool:
    """Whether stored blocks are bit patterns of at most 16 bits, to be looked up in `pattern_values`."""
    return not (tensor.encoding and tensor.encoding.block) and DTYPES[tensor.dtype].bits <= 16


def decode(tensor: Tensor, stored: Array, start: int) -> Array:
    """The values of a stored block whose first element has the index `start`."""
    if tensor.dtype == "bfloat16":
        stored = np.left_shift(stored, 16, dtype=np.uint32, casting="unsafe").view(np.float32)
    elif has_patterns(tensor):
        stored = pattern_values(tensor.dtype)[stored]
    elif tensor.dtype == "complex32":
        stored = stored.view(np.float16).astype(np.float32).view(np.complex64)
    if tensor.encoding is None:
        return stored
    with np.errstate(all="ignore"):
        values = tensor.encoding.decode(stored, start).reshape(-1)
    return values[: tensor.count - start] if tensor.encoding.block else values


def _stored_type(tensor: Tensor) -> np.dtype[Any]:
    info = DTYPES[tensor.dtype]
    plain = info.native and info.bits > 16
    return np.dtype(tensor.dtype if plain else f"uint{max(info.bits, 8)}")


def _unpack(raw: Array, bits: int) -> Array:
    if bits == 6:
        stream = np.unpackbits(raw, bitorder="little")
        return np.packbits(stream[: stream.size // 6 * 6].reshape(-1, 6), axis=1, bitorder="little").ravel()
    fields: Array = (raw[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8(2**bits - 1)
    return fields.ravel()


class Reader:
    """Holds one buffer and the open files. A block that it yields is valid until the next."""

    def __init__(self, watch: Callable[[Tensor, int, Array], None] | None = None) -> None:
        """`watch` sees each block that is read from a file, with its offset in the tensor's data."""
        self._watch = watch
        self._scratch = Scratch()
        self._files: dict[Path, FileIO] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def _close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def _file(self, local: Path) -> FileIO:
        if local not in self._files:
            if len(self._files) >= _OPEN_FILES:
                self._close()
            self._files[local] = FileIO(local)
        return self._files[local]

    def _fill(self, tensor: Tensor, offset: int, target: memoryview) -> None:
        length, filled = len(target), 0
        if isinstance(tensor.data, bytes):
            target[:] = memoryview(tensor.data)[offset : offset + length]
            return
        for extent in tensor.data or ():
            if offset < extent.length:
                wanted = min(length - filled, extent.length - offset)
                stream = self._file(extent.local)
                stream.seek(extent.offset + offset)
                filled += stream.readinto(target[filled : filled + wanted]) or 0
                if filled == length:
                    break
            offset = max(offset - extent.length, 0)
        if filled < length:
            raise Malformed(f"The data of {tensor.name} ended while it was being read.", tensor.offset)

    def _bytes(self, tensor: Tensor, offset: int, length: int) -> Array:
        if isinstance(tensor.data, bytes):
            return np.frombuffer(tensor.data, np.uint8, length, offset)
        buffer = self._scratch.array("block", (length,), np.uint8)
        self._fill(tensor, offset, buffer.data)
        if self._watch:
            self._watch(tensor, offset, buffer)
        return buffer

    def raw(self, tensor: Tensor, length: int, step: int = BLOCK_BYTES) -> Iterator[Array]:
        """The first `length` bytes of the tensor's data."""
        for offset in range(0, length, step):
            yield self._bytes(tensor, offset, min(step, length - offset))

    def _elements(self, tensor: Tensor, raw: Array) -> Array:
        elements = raw.view(_stored_type(tensor))
        if not tensor.big_endian:
            return elements
        return (
            (raw.view(np.uint16) if tensor.dtype == "complex32" else elements).byteswap().view(elements.dtype)
        )

    def _view(
        self, tensor: Tensor, first: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Iterator[Array]:
        size = _stored_type(tensor).itemsize
        reach = span(shape, strides)
        if max(reach, math.prod(shape)) * size <= _VIEW_BYTES:
            stored = self._elements(tensor, self._bytes(tensor, first * size, reach * size))
            steps = [step * size if length > 1 else 0 for length, step in zip(shape, strides, strict=True)]
            flat = np.lib.stride_tricks.as_strided(stored, shape, steps).flatten()
            for start in range(0, flat.size, BLOCK_BYTES // size):
                yield flat[start : start + BLOCK_BYTES // size]
        elif shape[0] == 1:
            yield from self._view(tensor, first, shape[1:], strides[1:])
        else:
            half = shape[0] // 2
            yield from self._view(tensor, first, (half, *shape[1:]), strides)
            yield from self._view(tensor, first + half * strides[0], (shape[0] - half, *shape[1:]), strides)

    def stored(self, tensor: Tensor, step: int = BLOCK_BYTES) -> Iterator[tuple[int, Array]]:
        """Blocks of stored elements in row-major order, each with the index of its first element.

        A row-major type of whole bytes comes in blocks of `step` bytes.
        """
        count = tensor.count
        if tensor.encoding and tensor.encoding.block:
            elements, size = tensor.encoding.block
            rows = max(1, BLOCK_BYTES // max(size, 4 * elements))
            for index, raw in enumerate(self.raw(tensor, -(-count // elements) * size, rows * size)):
                yield index * rows * elements, raw.reshape(-1, size)
            return
        bits = DTYPES[tensor.dtype].bits
        if bits < 8:
            blocks = (_unpack(raw, bits) for raw in self.raw(tensor, bytes_for(tensor.dtype, count)))
        elif is_row_major(tensor):
            blocks = (self._elements(tensor, raw) for raw in self.raw(tensor, count * bits // 8, step))
        else:
            blocks = (block for block in self._view(tensor, 0, tensor.shape, tensor.strides or ()))
        start = 0
        for block in blocks:
            yield start, block[: count - start]
            start += block.size

    def run(self, tensor: Tensor, start: int, stop: int, step: int) -> Iterator[tuple[int, Array]]:
        """Like `stored`, but only blocks that reach into `start:stop`, of about `step` elements each."""
        block = tensor.encoding.block if tensor.encoding else None
        bits = 0 if block else DTYPES[tensor.dtype].bits
        if bits >= 8 and not is_row_major(tensor):
            blocks = takewhile(lambda found: found[0] < stop, self.stored(tensor))
            yield from ((at, stored) for at, stored in blocks if at + stored.size > start)
            return
        elements, size = block or ((8, bits) if bits < 8 else (1, bits // 8))
        step, end = max(step // elements, 1), -(-stop // elements)
        for first in range(start // elements, end, step):
            at, units = first * elements, min(step, end - first)
            count = min(units * elements, tensor.count - at)
            raw = self._bytes(tensor, first * size, units * size if block else bytes_for(tensor.dtype, count))
            if block:
                yield at, raw.reshape(-1, size)
            else:
                yield at, _unpack(raw, bits)[:count] if bits < 8 else self._elements(tensor, raw)

    def gather(self, tensor: Tensor, starts: Sequence[int], length: int) -> Array:
        """Runs of stored elements, end to end, in a new array. For row-major types of whole bytes."""
        size = DTYPES[tensor.dtype].bits // 8
        width = length * size
        gathered = np.empty(len(starts) * width, np.uint8)
        target = gathered.data
        for index, start in enumerate(starts):
            self._fill(tensor, start * size, target[index * width : (index + 1) * width])
        return self._elements(tensor, gathered)

    def values(self, tensor: Tensor, limit: int) -> Array:
        """The first `limit` decoded values of a readable tensor, flat and row-major."""
        parts: list[Array] = []
        for start, block in self.stored(tensor):
            parts.append(decode(tensor, block, start)[: limit - start].copy())
            if start + parts[-1].size >= limit:
                break
        return np.concatenate(parts) if parts else np.empty(0, np.float32)


def read_values(tensor: Tensor, limit: int) -> Array | None:
    """The first `limit` decoded values, or None if the tensor has none to read."""
    if not is_readable(tensor):
        return None
    with Reader() as reader:
        return reader.values(tensor, limit)
