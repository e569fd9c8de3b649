"""Quantisation whose scales are stored apart from the integers, in terms that no format owns.

A format gives `Model.find_quantisation` a function that lists a `Quantised` for each such tensor:

    Quantised(weight, scale, zero_point, layer, blocks_along(weight.shape, scale.count, axis=0))
"""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from parsers.dtypes import DTYPES
from parsers.reading import Array, Reader, is_readable, is_row_major
from parsers.tensor import Channels, Encoding, Tensor

_MOST_CHANNELS = 2**20
"""The scales of so many are read at once."""


def blocks_along(shape: tuple[int, ...], scales: int, axis: int) -> tuple[int, ...]:
    """The blocks of a tensor that has one scale, or whose `axis` is shared evenly among so many."""
    return tuple(
        max(size // scales if scales > 1 and index == axis % len(shape) else size, 1)
        for index, size in enumerate(shape)
    )


def unpacked(tensor: Tensor, shape: tuple[int, ...], bits: int, signed: bool = False) -> Tensor:
    """Bytes seen as narrower integers, lowest bits first. Each row starts on a byte, and may be padded."""
    columns, rows = shape[-1], math.prod(shape[:-1])
    width = tensor.count // max(rows, 1)
    dtype = f"{'' if signed else 'u'}int{bits}"
    if tensor.dtype not in ("int8", "uint8") or not 0 < bits <= 8 or not 0 < columns * bits <= width * 8:
        return replace(tensor, dtype=dtype, shape=shape, data=None)

    def decode(packed: Array, _: int) -> Array:
        if 8 % bits:
            stream = np.unpackbits(packed, axis=1, count=columns * bits, bitorder="little")
            fields = np.packbits(stream.reshape(-1, bits), axis=1, bitorder="little")
        else:
            parts = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
            fields = np.stack(parts, axis=-1).reshape(len(packed), -1)[:, :columns]
        fields = fields.ravel()
        return (fields << (8 - bits)).view(np.int8) >> (8 - bits) if signed else fields

    return replace(tensor, dtype=dtype, shape=shape, encoding=Encoding(dtype, decode, block=(columns, width)))


def _read(tensor: Tensor, start: int, stop: int) -> Array:
    """A run of a row-major tensor's values, without reading those before it."""
    elements, size = (tensor.encoding and tensor.encoding.block) or (8, DTYPES[tensor.dtype].bits)
    first = start // elements * elements
    data = tensor.data_from(first // elements * size)
    with Reader() as reader:
        part = replace(tensor, shape=(stop - first,), strides=None, data=data)
        return reader.values(part, stop - first)[start - first :].astype(np.float32)


def _block_numbers(indices: Array, shape: Sequence[int], blocks: Sequence[int]) -> Array:
    numbers, step = np.zeros_like(indices), 1
    for size, block in zip(reversed(shape), reversed(blocks), strict=True):
        indices, position = np.divmod(indices, size)
        numbers += position // block * step
        step *= -(-size // block)
    return numbers


def _spread(tensor: Tensor, shape: Sequence[int], blocks: Sequence[int], start: int, count: int) -> Array:
    """From one value for each block, the value for each element of a run."""
    if tensor.count == 1:
        return np.broadcast_to(_read(tensor, 0, 1), count)
    shape, blocks = list(shape), list(blocks)
    while len(shape) > 1 and blocks[-1] >= shape[-1] and blocks[-2] >= shape[-2]:
        shape[-2:] = blocks[-2:] = [shape[-2] * shape[-1]]
    columns = shape[-1]
    if columns > count:
        numbers = _block_numbers(np.arange(start, start + count), shape, blocks)
    else:
        # Dividing every index would take several times as long as all the rest.
        rows = np.arange(start // columns, -(-(start + count) // columns)) * columns
        grid = _block_numbers(rows, shape, blocks)[:, None] + np.arange(columns) // blocks[-1]
        numbers = grid.ravel()[start % columns :][:count]
    low = int(numbers.min())
    values: Array = _read(tensor, low, int(numbers.max()) + 1)[numbers - low]
    return values


def _rounded(values: Array, zeros: Array | float, dtype: str, symmetric: bool) -> Array:
    import ml_dtypes

    info = DTYPES[dtype]
    if info.kind == "float":
        kind = getattr(ml_dtypes, dtype, dtype)
        top = float(ml_dtypes.finfo(kind).max)  # type: ignore[no-untyped-call]
        narrow: Array = np.clip(values + zeros, -top, top).astype(kind)
        return narrow.astype(np.float32)
    high = 2 ** (info.bits - (not dtype.startswith("u"))) - 1
    low = 0 if dtype.startswith("u") else -high - (not symmetric)
    rounded: Array = np.clip(np.rint(values) + zeros, float(low), float(high))
    return rounded


@dataclass(frozen=True, slots=True, eq=False)
class Quantised:
    """A stored tensor whose values are (integer - zero point) * scale."""

    stored: Tensor
    """One of the model's tensors."""
    scale: Tensor
    """One value for each block, in row-major order."""
    zero_point: Tensor | None
    """Likewise, or one for all. It may be an `unpacked` view of one of the model's tensors."""
    node: str
    """The layer that uses the values."""
    blocks: tuple[int, ...]
    """For each axis, how many elements share a scale."""
    integers: Tensor | None = None
    """The `unpacked` view of `stored`, where that is packed."""
    default_zero: int = 0
    """The zero point where no tensor has one."""
    inverse: bool = False
    """The integers are divided by the scale, as in ncnn."""
    factor: Tensor | None = None
    """A further scale: one value, such as the input's scale in a bias, or one for each column."""
    rounded_to: str | None = None
    """`stored` holds floats, which the runtime quantises to this type."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.integers or self.stored).shape

    @property
    def dtype(self) -> str:
        return self.rounded_to or (self.integers or self.stored).dtype

    @property
    def bits(self) -> int:
        return DTYPES[self.dtype].bits if self.dtype in DTYPES else int(re.sub(r"\D", "", self.dtype) or 0)

    @property
    def axis(self) -> int | None:
        """The axis that is cut into blocks, or else the last that has a scale for each index."""
        cut = [axis for axis, size in enumerate(self.shape) if self.blocks[axis] < size]
        return max(cut, key=lambda axis: (self.blocks[axis], axis), default=None)

    @property
    def block_size(self) -> int | None:
        return self.blocks[self.axis] if self.axis is not None and self.blocks[self.axis] > 1 else None

    def _parameters(self) -> list[Tensor]:
        return [tensor for tensor in (self.scale, self.zero_point, self.factor) if tensor]

    def is_readable(self) -> bool:
        """Whether every part has data, and as many values as the blocks call for."""
        if len(self.blocks) != len(self.shape) or min(self.blocks, default=1) < 1:
            return False
        count = math.prod(-(-size // block) for size, block in zip(self.shape, self.blocks, strict=True))
        return (
            all(is_readable(tensor) and is_row_major(tensor) for tensor in self._parameters())
            and is_readable(self.integers or self.stored)
            and not any(t.dtype.startswith("complex") for t in (self.stored, *self._parameters()))
            and (self.rounded_to is None or self.rounded_to in DTYPES)
            and self.scale.count == count
            and (self.zero_point is None or self.zero_point.count in (1, count))
            and (self.factor is None or self.factor.count in (1, *self.shape[-1:]))
        )

    def _scales(self, start: int, count: int) -> Array:
        scales = _spread(self.scale, self.shape, self.blocks, start, count)
        if self.inverse:
            # ncnn's kernels take a scale of zero for a dead channel.
            scales = np.divide(1, scales, out=np.zeros(count, np.float32), where=scales != 0)
        if self.factor:
            scales = scales * _spread(self.factor, self.shape, (*self.shape[:-1], 1), start, count)
        return scales

    def steps(self, start: int, count: int) -> Array:
        """For each element of a row-major run, what one more in its integer adds, without the sign."""
        with np.errstate(all="ignore"):
            return np.abs(self._scales(start, count))

    def dequantised(self) -> Tensor:
        """An ordinary tensor of float32 values, which has no data unless `is_readable`."""
        source = replace(self.integers or self.stored, node=self.node)
        if not self.is_readable():
            return replace(source, data=None)
        inner = source.encoding

        def decode(stored: Array, start: int) -> Array:
            values = (inner.decode(stored, start) if inner else stored).reshape(-1).astype(np.float32)
            scales = self._scales(start, values.size)
            zeros: Array | float = self.default_zero
            if self.zero_point:
                zeros = _spread(self.zero_point, self.shape, self.blocks, start, values.size)
            if self.rounded_to:
                values = _rounded(values / scales, zeros, self.rounded_to, symmetric=self.inverse)
            real: Array = (values - zeros) * scales
            return real.astype(np.float32, copy=False)

        block, channels = (inner.block, None) if inner else (None, self._channels())
        encoding = Encoding(self.dtype, decode, self._key(), True, block, channels=channels)
        return replace(source, encoding=encoding)

    def _channels(self) -> Callable[[], Channels] | None:
        """Their reader, if there is one scale for each index along an axis, and nothing else to apply."""
        axis, count = self.axis, self.scale.count
        if axis is None or self.blocks[axis] > 1 or not count == self.shape[axis] <= _MOST_CHANNELS:
            return None
        if self.inverse or self.factor or self.rounded_to:
            return None

        def read() -> Channels:
            point = self.zero_point
            zeros = _read(point, 0, point.count) if point else np.float32(self.default_zero)
            run = math.prod(self.shape[axis + 1 :])
            return Channels(_read(self.scale, 0, count), np.broadcast_to(zeros, count), run)

        return read

    def _key(self) -> bytes:
        digest = hashlib.sha256(repr((self.blocks, self.default_zero, self.inverse, self.dtype)).encode())
        with Reader() as reader:
            for tensor in self._parameters():
                for _, block in reader.stored(tensor):
                    digest.update(block.tobytes())
        return digest.digest()


class Scaled(NamedTuple):
    """A stored scale for a value that is computed at run time."""

    scale: Tensor
    node: str


class BiasScales(NamedTuple):
    """A layer that adds its integer bias to sums of integers, so `bias` must be `input` times `weight`."""

    bias: Tensor
    input: Tensor
    weight: Quantised


class Quantisation(NamedTuple):
    weights: tuple[Quantised, ...] = ()
    """One for each stored tensor: weights, biases and constants."""
    parameters: frozenset[Tensor] = frozenset()
    """The model's tensors that are only scales or zero points, those of activations included."""
    activations: tuple[Scaled, ...] = ()
    biases: tuple[BiasScales, ...] = ()

    @classmethod
    def of(cls, weights: Iterable[Quantised], tensors: Iterable[Tensor]) -> Quantisation:
        """For a format in which the role `scale` marks every parameter."""
        return cls(tuple(weights), frozenset(tensor for tensor in tensors if tensor.role == "scale"))
