"""What a tensor's type says about its figures: whether they are whole numbers, and how they were rounded."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from audit.report import TensorEntry

# One unit in the last place, since some converters truncate, and the smallest normal number.
# float32 gets four: converters fold normalisations into weights in it, each rounding in its own order.
_PRECISION = {
    "float32": (2**-21, 2**-126),
    "float16": (2**-10, 2**-14),
    "bfloat16": (2**-7, 2**-126),
    "float8_e4m3fn": (2**-3, 2**-6),
    "float8_e4m3fnuz": (2**-3, 2**-7),
    "float8_e5m2": (2**-2, 2**-14),
    "float8_e5m2fnuz": (2**-2, 2**-15),
}
_INTEGER = re.compile(r"u?int(\d{1,3})")


class Grid(NamedTuple):
    """The numbers that a type can hold."""

    unit: float
    smallest: float
    steps: float
    """Between the extremes of a quantised tensor. NaN for any other."""


def grid_of(dtype: str, encoding: str | None) -> Grid:
    bits = _INTEGER.fullmatch(dtype)
    steps = 2.0 ** int(bits[1]) - 2 if encoding and bits else float("nan")
    return Grid(*_PRECISION.get(dtype, (0.0, 0.0)), steps)


@lru_cache(maxsize=256)
def _is_whole(dtype: str) -> bool:
    return dtype == "bool" or bool(_INTEGER.fullmatch(dtype))


def is_integer(tensor: TensorEntry) -> bool:
    """Whether its values are whole numbers, and not quantised ones that the format decodes."""
    return tensor["encoding"] is None and _is_whole(tensor["dtype"])
