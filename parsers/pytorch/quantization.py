"""Decodes quantized tensors: a value is (stored - zero point) * scale."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from parsers.reading import Array
from parsers.tensor import Channels, Encoding


def affine(scales: Array, zeros: Array, shape: tuple[int, ...], axis: int) -> Encoding:
    """With one scale for the tensor, or one for each index along `axis`."""
    scales, zeros = scales.real.astype(np.float64), zeros.real.astype(np.float64)
    key = scales.tobytes() + zeros.tobytes()
    if scales.size == 1:
        return Encoding("per_tensor_affine", lambda q, _: ((q - zeros) * scales).astype(np.float32), key)
    run = max(math.prod(shape[axis + 1 :]), 1)

    def decode(stored: Array, start: int) -> Array:
        channels = np.arange(start, start + stored.size) // run % scales.size
        values: Array = (stored - zeros[channels]) * scales[channels]
        return values.astype(np.float32)

    key, channels = key + str(axis).encode(), partial(Channels, scales, zeros, run)
    return Encoding("per_channel_affine", decode, key, positional=True, channels=channels)
