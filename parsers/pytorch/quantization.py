"""Decodes quantized tensors: a value is (stored - zero point) * scale."""

from __future__ import annotations

import math
from functools import lru_cache, partial

import numpy as np

from parsers.reading import Array, read_values
from parsers.tensor import Channels, Encoding, Tensor

Part = float | Tensor
"""One number, or a readable tensor with one for each index along the axis."""


def size_of(part: Part) -> int:
    return part.count if isinstance(part, Tensor) else 1


def _values(part: Part) -> Array:
    values = read_values(part, part.count) if isinstance(part, Tensor) else [part]
    return np.asarray(values).real.astype(np.float64)


@lru_cache(16)
def _channels(scale: Part, zero: Part, run: int) -> Channels:
    """Those of a whole model grow with its weights, so only the tensors that are being read keep theirs."""
    return Channels(_values(scale), _values(zero), run)


def affine(scale: Part, zero: Part, shape: tuple[int, ...], axis: int) -> Encoding:
    if size_of(scale) == 1:
        step, origin = _values(scale), _values(zero)
        key = step.tobytes() + origin.tobytes()
        return Encoding("per_tensor_affine", lambda q, _: ((q - origin) * step).astype(np.float32), key)
    channels = partial(_channels, scale, zero, max(math.prod(shape[axis + 1 :]), 1))

    def decode(stored: Array, start: int) -> Array:
        scales, zeros, run = channels()
        indices = np.arange(start, start + stored.size) // run % scales.size
        values: Array = (stored - zeros[indices]) * scales[indices]
        return values.astype(np.float32)

    def parameters() -> bytes:
        scales, zeros, _ = channels()
        return scales.tobytes() + zeros.tobytes() + str(axis).encode()

    return Encoding("per_channel_affine", decode, parameters, positional=True, channels=channels)
