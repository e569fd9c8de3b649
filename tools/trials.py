"""Trials of small models on a release: the Python that runs them, and how their results are judged."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

_TOLERANCE = 0.05
"""Of the largest result. It allows for quantisation, and a setting that is ignored does far more."""


class Environment(NamedTuple):
    python: str
    numpy: str


CURRENT = Environment(sys.executable, "numpy")
OLD = Environment("python3.9", "numpy<2")
"""For releases from before NumPy 2. That Python has wheels of them all."""


def _is_right(results: Any, expected: Any) -> bool:
    return np.shape(results) == np.shape(expected) and bool(
        np.abs(np.subtract(results, expected)).max() <= _TOLERANCE * np.abs(expected).max()
    )


def failure(runs: Iterable[tuple[list[Any], Any]]) -> str | None:
    """None if any run was right, `silent` if any loaded, or else `refused`.

    A run is the steps that it reached, which are loading and its results, and the expected results.
    """
    loaded = [(steps[1:], expected) for steps, expected in runs if steps]
    if any(results and _is_right(results[0], expected) for results, expected in loaded):
        return None
    return "silent" if loaded else "refused"
