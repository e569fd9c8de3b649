"""Arrays that are reused from one batch to the next, since new memory costs a page fault for every 4 KiB."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class Scratch:
    """Named buffers, for one thread."""

    def __init__(self) -> None:
        self._buffers: dict[str, NDArray[np.uint8]] = {}

    def array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An array with any contents. It shares its memory with earlier ones of that name."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or self._buffers[name].size < size:
            self._buffers[name] = np.empty(size, np.uint8)
        return np.ndarray(shape, dtype, self._buffers[name])

    def copy(self, name: str, source: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
        """A contiguous copy in that type."""
        target = self.array(name, source.shape, dtype)
        np.copyto(target, source, casting="unsafe")
        return target
