"""The weights of the benchmarks' models."""

from __future__ import annotations

from collections.abc import Iterator

import ml_dtypes
import numpy as np

WIDTH = 2048
"""Each layer is a square matrix of this side: 16 MiB as float32."""
ELEMENTS = WIDTH * WIDTH
LAYER_BYTES = 4 * ELEMENTS
"""As float32."""
_LARGEST = {"int8": 127, "float8_e4m3fn": 448}
"""Quantised weights are scaled to fill their type."""


def _numpy_type(dtype: str) -> np.dtype:
    return np.dtype(getattr(ml_dtypes, dtype, dtype))


def element_bytes(dtype: str) -> int:
    return _numpy_type(dtype).itemsize


def layers(size: int, dtype: str = "float32") -> Iterator[bytes]:
    """`size` bytes of normal values. Each layer is a new rotation of the first, so no two are equal."""
    values = np.random.default_rng(0).normal(0, 0.02, ELEMENTS)
    if dtype in _LARGEST:
        values *= _LARGEST[dtype] / np.abs(values).max()
    stored = (values.round() if dtype == "int8" else values).astype(_numpy_type(dtype))
    return (np.roll(stored, number).tobytes() for number in range(size // stored.nbytes))


def pruned(layer: bytes) -> bytes:
    """With a third of its rows zero, which gives the search for holes hundreds of runs to follow."""
    rows = np.frombuffer(layer, np.uint8).reshape(WIDTH, -1).copy()
    rows[1::3] = 0
    return rows.tobytes()


def channel_scales(layer: int) -> np.ndarray:
    """For int8: one for each of the layer's outputs."""
    return np.random.default_rng(layer).uniform(0.0005, 0.001, WIDTH).astype(np.float32)
