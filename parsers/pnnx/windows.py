"""Shapes and cost of operators that work along spatial axes: convolution, pooling, padding, resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence

from parsers.model import Dim, Shape, Type
from parsers.pnnx.call import LARGEST, Call, Unknown, known, product, put, shape_of, shown, times


def _slide(call: Call, sizes: Shape, kernel: Shape, stride: Shape, ceil: bool = False) -> Shape:
    """How often a window fits along each axis."""
    mode = call.node.setting("padding")
    if mode == "same":
        return sizes
    rank = len(sizes)
    padding = (0,) * rank if mode == "valid" else call.sizes("padding", 0, rank)
    counts: list[Dim] = []
    for size, width, step, pad, gap in zip(
        sizes, kernel, stride, padding, call.sizes("dilation", 1, rank), strict=True
    ):
        match size, width, step, pad, gap:
            case int(size), int(width), int(step), int(pad), int(gap) if step > 0:
                room = size + 2 * pad - gap * (width - 1) - 1
                count = (room + (step - 1 if ceil else 0)) // step + 1
                if count < 1:
                    raise call.conflict(
                        f"has a window of {shown(kernel)} that does not fit in {shown(sizes)}"
                    )
                # Rounding up never adds a window that starts in the far padding.
                counts.append(count - 1 if ceil and (count - 1) * step >= size + pad else count)
            case _:
                counts.append(None)
    return tuple(counts)


def _kernel(call: Call, rank: int) -> Shape:
    weight = shape_of(call.tensor("weight"))
    if len(weight) != rank + 2:
        raise Unknown
    return weight


def _channels_first(call: Call, rank: int) -> tuple[Shape, Dim, Shape]:
    """The batch (one axis, or none), the channels and the spatial sizes of the input."""
    shape = call.shape(rank + 1)
    return shape[: -rank - 1], shape[-rank - 1], shape[-rank:]


def convolution(rank: int, call: Call) -> list[Type]:
    weight = _kernel(call, rank)
    batch, channels, sizes = _channels_first(call, rank)
    result = call.like((*batch, weight[0], *_slide(call, sizes, weight[2:], call.sizes("stride", 1, rank))))
    call.fit(channels, times(weight[1], call.positive("groups", 1)), "input channels", "weight", result)
    return [result]


def transposed_convolution(rank: int, call: Call) -> list[Type]:
    weight = _kernel(call, rank)
    batch, channels, sizes = _channels_first(call, rank)
    settings = (("stride", 1), ("padding", 0), ("dilation", 1), ("output_padding", 0))
    spread: list[Dim] = []
    for terms in zip(sizes, weight[2:], *(call.sizes(*setting, rank) for setting in settings), strict=True):
        match terms:
            case int(size), int(width), int(step), int(pad), int(gap), int(extra):
                spread.append((size - 1) * step - 2 * pad + gap * (width - 1) + extra + 1)
            case _:
                spread.append(None)
    result = call.like((*batch, times(weight[1], call.positive("groups", 1)), *spread))
    call.fit(channels, weight[0], "input channels", "weight", result)
    return [result]


def convolution_macs(call: Call, outputs: Sequence[Type]) -> int | None:
    return product((*shape_of(outputs[0]), *shape_of(call.tensor("weight"))[1:]))


def transposed_convolution_macs(call: Call, _outputs: Sequence[Type]) -> int | None:
    return product((*call.shape(), *shape_of(call.tensor("weight"))[1:]))


def _pooled(call: Call, shape: Shape) -> list[Type]:
    """Values and indices are two outputs, or one that is a tuple."""
    results = call.like(shape), Type("int64", shape)
    packed = call.flag("return_indices") and len(call.node.outputs) == 1
    return [Type(items=results)] if packed else list(results)


def pooling(rank: int, call: Call) -> list[Type]:
    batch, channels, sizes = _channels_first(call, rank)
    kernel = call.sizes("kernel_size", length=rank)
    stride = call.sizes("stride", length=rank) if call.has("stride") else kernel
    shape = (*batch, channels, *_slide(call, sizes, kernel, stride, call.flag("ceil_mode")))
    return _pooled(call, shape)


def adaptive_pooling(rank: int, call: Call) -> list[Type]:
    batch, channels, sizes = _channels_first(call, rank)
    # The converter writes 0 for an axis that keeps its size.
    wanted = zip(sizes, call.sizes("output_size", length=rank), strict=True)
    shape = (*batch, channels, *(size if new == 0 else new for size, new in wanted))
    return _pooled(call, shape)


def padding(call: Call) -> list[Type]:
    shape = call.shape()
    amounts = call.sizes("pad" if call.has("pad") else "padding")
    if len(amounts) % 2:
        raise Unknown
    for index, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        if index > len(shape):
            raise Unknown
        match shape[-index], before, after:
            case _, 0, 0:
                pass
            case int(size), int(before), int(after):
                shape = put(shape, -index, size + before + after)
            case _:
                shape = put(shape, -index, None)
    return [call.like(shape)]


def _scaled(size: Dim, factor: object) -> Dim:
    if not isinstance(size, int) or not isinstance(factor, int | float) or not 0 < size * factor < LARGEST:
        return None
    # A factor such as 1/3 is stored rounded, and then nothing says which side of a whole number it was on.
    exact = size * factor
    return None if 0 < math.ceil(exact) - exact < exact * 1e-6 else math.floor(exact)


def resize(call: Call) -> list[Type]:
    shape = call.shape(3)
    rank = len(shape) - 2
    if call.has("size"):
        return [call.like((*shape[:2], *call.sizes("size", length=rank)))]
    setting = call.node.setting("scale_factor")
    factors = setting if isinstance(setting, tuple) else (setting,)
    if len(factors) != rank:
        factors = factors * rank if len(factors) == 1 else (None,) * rank
    return [call.like((*shape[:2], *map(_scaled, shape[2:], factors)))]


def _share(call: Call, size: Dim, parts: int) -> Dim:
    if not isinstance(size, int):
        return None
    if size % parts:
        raise call.conflict(f"cannot divide a size of {size:,} by {parts:,}")
    return size // parts


def pixel_shuffle(call: Call) -> list[Type]:
    batch, channels, sizes = _channels_first(call, 2)
    factor = call.positive("upscale_factor")
    return [call.like((*batch, _share(call, channels, factor**2), *(times(size, factor) for size in sizes)))]


def pixel_unshuffle(call: Call) -> list[Type]:
    batch, channels, sizes = _channels_first(call, 2)
    factor = call.positive("downscale_factor")
    return [call.like((*batch, times(channels, factor**2), *(_share(call, size, factor) for size in sizes)))]


def unfold(call: Call) -> list[Type]:
    batch, channels, sizes = _channels_first(call, 2)
    kernel = call.sizes("kernel_size", length=2)
    places = _slide(call, sizes, kernel, call.sizes("stride", 1, 2))
    return [call.like((*batch, product((channels, *kernel)), product(places)))]


def fold(call: Call) -> list[Type]:
    batch, columns, _ = _channels_first(call, 1)
    window = known(product(call.sizes("kernel_size", length=2)))
    channels = _share(call, columns, window) if window else None
    return [call.like((*batch, channels, *call.sizes("output_size", length=2)))]


def grid_sample(call: Call) -> list[Type]:
    return [call.like((*call.shape(4)[:2], *shape_of(call.at(1), 4)[1:-1]))]
