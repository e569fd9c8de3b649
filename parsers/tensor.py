"""Where a tensor is stored, and how. `parsers.model` has these names too."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from parsers.problems import Problem, RuleId
from parsers.scratch import Scratch
from parsers.upload import Extent

Role = Literal["weight", "bias", "scale", "constant", "state"]
"""What a tensor is for, which decides the values that are suspect in it.

weight: a learned kernel, matrix or embedding. bias: a learned vector, rightly zero at times.
scale: quantisation scales. state: running statistics and optimiser state.
constant: shapes, masks, scalars, and tensors of unknown use.
"""


class SubBlocks(NamedTuple):
    """Blocks whose values are `integers * scales + offsets`, worked out in float32.

    The block is the last axis, so that NumPy's inner loops are long however short a sub-block is.
    """

    integers: NDArray[Any]
    """int8, by sub-block, position in it, and block. A sub-block's length is a power of two, up to 256."""
    scales: NDArray[Any]
    """By sub-block, an axis of one, and block."""
    offsets: NDArray[Any] | None
    """Like the scales. Only for types in which an integer times its scale needs no rounding."""


Unpack = Callable[[NDArray[Any], Scratch], SubBlocks]


class Channels(NamedTuple):
    """Values are `(integers - zeros) * scales`, rounded to float32. The channels repeat in turn."""

    scales: NDArray[Any]
    zeros: NDArray[Any]
    run: int
    """The consecutive elements that are in one channel."""


@dataclass(frozen=True, slots=True)
class Encoding:
    """How stored numbers become values, where the format itself defines that."""

    name: str
    decode: Callable[[NDArray[Any], int], NDArray[Any]]
    """From a flat run of stored elements, and the row-major index of the first, to a flat run of values."""
    parameters: bytes | Callable[[], bytes] = b""
    """A table or scales, or a function that reads them where they grow with the weights."""
    positional: bool = False
    """Whether a value depends on its index, as with one scale per channel."""
    block: tuple[int, int] | None = None
    """Elements and bytes per block. `decode` then gets one uint8 row per block, and `dtype` is a label."""
    unpack: Unpack | None = None
    """For the same rows, what the values are made of, which is faster to measure. Needs whole blocks."""
    channels: Callable[[], Channels] | None = None
    """Likewise, for a positional encoding with one scale for each index along an axis."""

    @property
    def key(self) -> bytes:
        """The parameters, which are part of the tensor's fingerprint."""
        return self.parameters if isinstance(self.parameters, bytes) else self.parameters()


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    """Where a tensor is and how it is stored. Never its values."""

    name: str
    """Unique in the model."""
    dtype: str
    """The stored type: a key of `parsers.dtypes.DTYPES`, or a label for block types and unknown types."""
    shape: tuple[int, ...]
    nbytes: int
    """The bytes that it needs in its file."""
    data: tuple[Extent, ...] | bytes | None
    """Its bytes, end to end, from its first element to its last. None where they are absent or misplaced.

    Plain bytes are for small tensors that a graph spells out.
    """
    file: str | None = None
    offset: int | None = None
    """Where it starts, or should start, in `file`."""
    role: Role = "weight"
    node: str | None = None
    """The node that owns it, or the first that reads it."""
    strides: tuple[int, ...] | None = None
    """In elements, none negative. None means row-major."""
    big_endian: bool = False
    encoding: Encoding | None = None
    aliases: tuple[str, ...] = ()
    """Its other names in the file, where tied weights share one storage."""

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def data_from(self, skip: int) -> tuple[Extent, ...] | bytes:
        """Its data without the first `skip` bytes."""
        if isinstance(self.data, bytes):
            return self.data[skip:]
        rest = []
        for extent in self.data or ():
            if skip < extent.length:
                rest.append(Extent(extent.local, extent.offset + skip, extent.length - skip))
            skip = max(skip - extent.length, 0)
        return tuple(rest)

    def problem(self, rule: RuleId, message: str, hint: str | None = None) -> Problem:
        return Problem(rule, message, hint, self.file, self.offset, self.node, self.name)
