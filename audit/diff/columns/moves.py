"""How far the figures of paired tensors moved."""

from __future__ import annotations

import numpy as np

from audit.diff.columns.table import Array
from audit.diff.weights import Moved

_LARGEST = 1e308


def moves(before: Array, after: Array) -> Array:
    """From rows of minimum, maximum, mean and deviation to rows of the fields of `Moved`. NaN stays NaN."""
    # Halves, since the difference of two float64 values can overflow.
    first, second = before / 2, after / 2
    steps = second - first
    extent = np.maximum(first[:, 1] - first[:, 0], second[:, 1] - second[:, 0])
    extent = np.where(extent, extent, np.maximum(abs(first[:, 0]), abs(second[:, 0])))
    relative = abs(steps).max(axis=1) / np.where(extent, extent, 1)
    return np.column_stack([2 * steps, relative]).clip(-_LARGEST, _LARGEST)


def as_moved(found: Array) -> list[Moved | None]:
    return [
        {"min": low, "max": high, "mean": mean, "std": std, "relative": relative} if relative >= 0 else None
        for low, high, mean, std, relative in found.tolist()
    ]
