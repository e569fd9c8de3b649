"""A window that slides over spatial axes, and the images that it slides over."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from parsers.model import Dim, Shape, Type
from parsers.operators.call import Call, Key, Unknown
from parsers.operators.dims import OPTIONAL_BATCH, Front, all_known, join_axes, quotient, split_axes, times
from parsers.phrases import shape_text


class Rounding(enum.Enum):
    """What a runtime does with a last window that would reach past the padded input."""

    DOWN = enum.auto()
    UP = enum.auto()
    UP_INSIDE = enum.auto()
    """It is kept unless it starts in the padding after the input."""


class Oversized(enum.Enum):
    """What a runtime does when even the first window is larger than the padded input."""

    ERROR = enum.auto()
    EMPTY = enum.auto()
    UNKNOWN = enum.auto()
    TRUNCATE = enum.auto()
    """It divides as C does, so a window that overhangs by less than a stride still counts."""


@dataclass(frozen=True, slots=True)
class Window:
    """Each tuple has one number for each spatial axis, or is empty for the default."""

    size: Shape = ()
    """A convolution takes it from its kernel."""
    stride: Shape = ()
    dilation: Shape = ()
    padding: Shape | Literal["same"] = ()
    """Before each axis. `same` pads so that the size is only divided by the stride."""
    padding_after: Shape = ()
    """By default the same as before."""
    output_padding: Shape = ()
    """Added to the result of a transposed convolution."""
    rounding: Rounding = Rounding.DOWN
    oversized: Oversized = Oversized.ERROR

    def _axes(self, sizes: Shape) -> Iterator[tuple[Dim, ...]]:
        """Size, width, stride, dilation, padding before and after, and output padding."""
        rank = len(sizes)
        before = (0,) * rank if isinstance(self.padding, str) or not self.padding else self.padding
        steps = (self.stride or (1,) * rank, self.dilation or (1,) * rank)
        paddings = (before, self.padding_after or before, self.output_padding or (0,) * rank)
        columns = (sizes, self.size, *steps, *paddings)
        if any(len(column) != rank for column in columns):
            return iter([(None,) * len(columns)] * rank)
        return zip(*columns, strict=True)

    def _places(self, call: Call, size: int, reach: int, stride: int, before: int, after: int) -> int | None:
        room = size + before + after - reach
        steps = (quotient(room, stride) or 0) if self.oversized is Oversized.TRUNCATE else room // stride
        steps += self.rounding is not Rounding.DOWN and room % stride != 0
        if self.rounding is Rounding.UP_INSIDE and steps * stride >= size + before:
            steps -= 1
        if self.oversized is Oversized.UNKNOWN and room < 0:
            return None
        if steps < 0 and self.oversized is not Oversized.EMPTY:
            padded = size + before + after
            raise call.conflict(f"has a window of size {reach:,}, but its padded input has size {padded:,}")
        return max(steps + 1, 0)

    def slide(self, call: Call, sizes: Shape) -> Shape:
        """The number of places that it takes along each axis."""
        places: list[Dim] = []
        for size, width, stride, dilation, before, after, _ in self._axes(sizes):
            numbers = all_known((size, width, dilation, before, after))
            if not isinstance(stride, int) or stride < 1:
                places.append(None)
            elif self.padding == "same":
                places.append(-(-size // stride) if isinstance(size, int) else size if stride == 1 else None)
            elif numbers:
                size, width, dilation, before, after = numbers
                places.append(self._places(call, size, dilation * (width - 1) + 1, stride, before, after))
            else:
                places.append(None)
        return tuple(places)

    def spread(self, sizes: Shape) -> Shape:
        """The sizes that a transposed convolution makes."""
        spread: list[Dim] = []
        for axis in self._axes(sizes):
            if self.padding == "same":
                spread.append(times(axis[0], axis[2]))
            elif numbers := all_known(axis):
                size, width, stride, dilation, before, after, extra = numbers
                spread.append((size - 1) * stride + dilation * (width - 1) + 1 - before - after + extra)
            else:
                spread.append(None)
        return tuple(spread)


class Image(NamedTuple):
    """An operand taken apart by a layout such as `NC*`, `n*C` or `C*`.

    N is the batch, n a batch that may be absent, C the channels, and * the spatial axes.
    """

    dtype: str | None
    batch: Front
    channels: Dim
    sizes: Shape
    channels_last: bool

    def made(self, channels: Dim, sizes: Shape, dtype: str | None = None) -> Type:
        """A result in the same layout."""
        rest = (*sizes, channels) if self.channels_last else (channels, *sizes)
        return join_axes(dtype or self.dtype, self.batch, rest)


def image_of(call: Call, layout: str, rank: int | None = None, key: Key = 0) -> Image:
    """`rank` counts the spatial axes. Without it, they are all that the layout leaves."""
    value, batches = call.operand(key), {"N": (1,), "n": (0, 1)}.get(layout[0], (0,))
    if rank is None:
        rank = len(call.shape(key, 2 + batches[-1])) - 1 - batches[-1]
    if value.shape is not None and len(value.shape) - rank - 1 not in batches:
        ranks = " or ".join(str(rank + 1 + count) for count in batches)
        raise call.rank_conflict(f"needs an input of rank {ranks}, but is given {shape_text(value.shape)}")
    blank: Front = OPTIONAL_BATCH if len(batches) > 1 else (None,) * batches[0]
    batch, rest = split_axes(value, rank + 1, blank)
    if value.shape is None:
        batch = blank
    last = layout.endswith("C")
    return Image(value.dtype, batch, rest[-1 if last else 0], rest[:-1] if last else rest[1:], last)


def pooling(call: Call, window: Window, data: str, source: Key = 0) -> Type:
    if not window.size:
        raise Unknown
    image = image_of(call, data, len(window.size), source)
    return image.made(image.channels, window.slide(call, image.sizes))


def resizing(call: Call, sizes: Shape, data: str, source: Key = 0) -> Type:
    """Adaptive pooling, and whatever else sets the spatial sizes outright."""
    image = image_of(call, data, len(sizes), source)
    return image.made(image.channels, sizes)
