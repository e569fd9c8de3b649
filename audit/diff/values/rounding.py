"""Whether the difference between two runs of values is no more than their conversion leaves."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from audit.diff.values.sides import Weight
from audit.diff.values.views import Formula
from parsers.dtypes import DTYPES
from parsers.reading import Array, decode, has_patterns

_HALF = 0.5 + 2**-10
"""Half a step, and a little for a value that was rounded twice."""
ARITHMETIC = 2**-20
"""What a few operations in float32 lose, as a share of their result."""
_EVEN_BLOCKS = {"q8_0": 127, "q5_0": 16, "q5_1": 31, "q4_0": 8, "q4_1": 15}
"""Blocks that start with their step as a float16, and the most steps that a value takes."""
_FITTED_RMS = {False: 1.5, True: 0.9}
"""Other blocks are fitted by search, so single values have no tight bound. In units of a block's largest
value over 2 ** (bits per value), their root mean square stays under this, by whether the blocks are long."""
_FITTED_MAX = {False: 10.0, True: 1000.0}
"""For single values, by whether an importance matrix was used, which gives up values that matter little."""
_LONG_BLOCK = 256
_LARGEST_FLUSHED = 2**-14
"""The smallest normal float16. In float8, ordinary weights are subnormal, and no converter drops them."""
_COARSEST = 2.2
"""In steps of the whole range. Quantisers give up at most two bits, and a coarser grid has a wrong scale."""


class Precision(NamedTuple):
    unit: float
    """The distance between neighbouring numbers at 1."""
    tiny: float
    """The smallest normal number."""


_EXACT = Precision(0.0, 0.0)


@cache
def precision(dtype: str) -> Precision:
    if dtype not in DTYPES or DTYPES[dtype].kind not in ("float", "complex"):
        return _EXACT
    if DTYPES[dtype].kind == "complex":
        return precision(f"float{DTYPES[dtype].bits // 2}")
    import ml_dtypes

    info = ml_dtypes.finfo(getattr(ml_dtypes, dtype, dtype))  # type: ignore[no-untyped-call]
    return Precision(float(info.eps), float(info.smallest_normal))


def bits_of(weight: Weight) -> float:
    """What a value takes, with its share of its block's scales where those are stored inside."""
    if weight.quantised:
        return weight.quantised.bits
    block = weight.tensor.encoding.block if weight.tensor.encoding else None
    return 8 * block[1] / block[0] if block else DTYPES[weight.dtype].bits


def _fitted_block(weight: Weight) -> int | None:
    """The length of its blocks, if their values were fitted and not rounded to an even grid."""
    encoding = weight.tensor.encoding
    if weight.quantised or not encoding or not encoding.block:
        return None
    even = weight.dtype in _EVEN_BLOCKS and (not weight.calibrated or weight.dtype == "q8_0")
    return None if even else encoding.block[0]


def steps_of(weight: Weight, stored: Array, start: int, values: Array) -> Array:
    """For a run of an encoded tensor, the distance between the levels at each value."""
    tensor = weight.tensor
    if weight.quantised:
        steps = weight.quantised.steps(start, values.size)
        unit, tiny = precision(weight.dtype)
        if unit:
            return np.maximum(steps * np.float32(unit * tiny), np.abs(values) * np.float32(unit))
        lost = precision(weight.quantised.scale.dtype).unit
        return steps + np.abs(values) * np.float32(2 * lost) if lost > ARITHMETIC else steps
    if length := _fitted_block(weight):
        largest = np.maximum.reduceat(np.abs(values), np.arange(0, values.size, length))
        # The block's scale is a float16, which cannot follow the smallest values.
        return np.repeat(largest * np.float32(2 ** -bits_of(weight)) + np.float32(2e-5), length)[
            : values.size
        ]
    if tensor.encoding and tensor.encoding.block:
        step = np.abs(stored[:, :2].copy().view("<f2").ravel().astype(np.float32))
        step += (step * np.float32(2**-9) + np.float32(2**-24)) * _EVEN_BLOCKS[weight.dtype]
        return np.repeat(step, tensor.encoding.block[0])[: values.size]
    if tensor.encoding and not tensor.encoding.positional and has_patterns(tensor) and bits_of(weight) <= 8:
        levels, index = np.unique(
            decode(tensor, np.arange(2 ** int(bits_of(weight))), 0), return_inverse=True
        )
        gaps = np.diff(levels, prepend=levels[0], append=levels[-1])
        widest: Array = np.maximum(gaps[:-1], gaps[1:])[index][stored]
        return widest
    ones, zeros = (decode(tensor, np.full_like(stored, level), start) for level in (1, 0))
    gaps_at_zero: Array = np.abs(ones - zeros)
    return gaps_at_zero


def _binade(values: Array, tiny: float) -> Array:
    """The power of two at or below each magnitude, but at least `tiny`."""
    mask = 0x7F800000 if values.dtype == np.float32 else 0x7FF << 52
    powers: Array = (values.view(f"u{values.itemsize}") & mask).view(values.dtype)
    return powers.clip(tiny, math.inf, out=powers)


def _lost_near_zero(wide: Array, narrow: Array, kind: Precision) -> Array:
    """Converters flush subnormal numbers to zero, or raise the smallest so that they do not vanish."""
    raised = 2 * kind.unit * kind.tiny
    flushed: Array = (narrow == 0) & (np.abs(wide) < min(kind.tiny, _LARGEST_FLUSHED))
    return flushed | ((np.abs(wide) <= raised) & (np.abs(narrow) <= raised) & (wide * np.sign(narrow) > 0))


def _is_cast(wide: Array, narrow: Array, difference: Array, kind: Precision) -> bool:
    """All rounded to the nearest, or all truncated."""
    shares = _binade(wide, kind.tiny)
    np.divide(difference, shares, out=shares)
    if max(shares.max(), -shares.min()) <= _HALF * kind.unit:
        return True
    shares = np.where(_lost_near_zero(wide, narrow, kind), 0, np.abs(shares))
    truncated = shares.max() < kind.unit and not ((np.abs(narrow) > np.abs(wide)) & (shares > 0)).any()
    return bool(truncated or shares.max() <= _HALF * kind.unit)


def _scheme(weight: Weight) -> object:
    encoding = weight.tensor.encoding
    scales = weight.quantised.scale.count if weight.quantised else encoding and len(encoding.key)
    return weight.dtype, scales


def _plain(weights: Iterable[Weight]) -> list[Precision]:
    return [precision(weight.dtype) for weight in weights if not weight.tensor.encoding]


class Rounding:
    """Is shown a pair's values run by run, and then says whether the conversion explains all of them."""

    def __init__(
        self, first: Weight, second: Weight, formulas: tuple[Formula | None, Formula | None]
    ) -> None:
        self._holds = True
        self._pair = first, second
        self._encoded = [weight for weight in self._pair if weight.tensor.encoding]
        self._fitted = [length for weight in self._encoded if (length := _fitted_block(weight))]
        calibrated = any(weight.calibrated for weight in self._encoded)
        self._most_steps = _FITTED_MAX[calibrated] if self._fitted else _HALF
        self._squares = self._step_squares = self._largest = self._worst = 0.0
        self._cast: tuple[int, Precision] | None = None
        formula = formulas[0] or formulas[1]
        stored = _plain(weight for weight, applied in zip(self._pair, formulas, strict=True) if not applied)
        self._narrow = max(stored, default=_EXACT)
        self._slack = sum(kind.unit for kind in stored) * (1 if formula else _HALF)
        self._slack += formula.slack if formula else ARITHMETIC
        self._floor = sum(kind.unit * kind.tiny for kind in stored)
        # Two tensors that are stored in the same way were not converted from one another.
        self._exact = not formula and _scheme(first) == _scheme(second)
        if not formula and not self._encoded:
            wide = min(stored)
            if wide.tiny <= self._narrow.tiny:
                self._cast = stored.index(self._narrow), self._narrow
            self._exact |= _EXACT in stored
        if self._exact and self._encoded:
            self._exact, self._encoded, self._fitted = False, [], []

    def _within(
        self, pair: tuple[Array, Array], difference: Array, steps: Array | None, margin: Array | float
    ) -> bool:
        size = np.abs(difference)
        allowed = np.abs(pair[0])
        self._largest = max(self._largest, float(allowed.max()))
        self._worst = max(self._worst, float(size.max()))
        allowed *= self._slack
        allowed += margin + self._floor
        if steps is not None and self._fitted:
            self._squares += float(size.dot(size))
            self._step_squares += float(steps.dot(steps))
        if steps is not None:
            allowed += steps * self._most_steps
        beyond = np.flatnonzero(size > allowed)
        if not beyond.size:
            return True
        first, second = (values[beyond] for values in pair)
        if steps is None:
            flushed = _lost_near_zero(first, second, self._narrow) | _lost_near_zero(
                second, first, self._narrow
            )
            return bool(flushed.all())
        # A value just past the last level is clipped to it, by up to a whole step.
        inward = (
            np.abs(first) < np.abs(second)
            if self._pair[0].tensor.encoding
            else np.abs(second) < np.abs(first)
        )
        clipped = size[beyond] <= allowed[beyond] + steps[beyond] * _HALF
        return bool((clipped & (inward | (len(self._encoded) == 2))).all())

    def see(
        self, pair: tuple[Array, Array], difference: Array, steps: Array | None, margin: Array | float
    ) -> None:
        """For a run in which some values differ, and all are finite."""
        if self._exact or not self._holds:
            self._holds = False
        elif self._cast:
            narrow, kind = self._cast
            self._holds = _is_cast(pair[1 - narrow], pair[narrow], difference, kind)
        else:
            self._holds = self._within(pair, difference, steps if self._encoded else None, margin)

    @property
    def refuted(self) -> bool:
        """Whether the runs so far rule the conversion out."""
        return not self._holds

    def holds(self) -> bool:
        if not self._holds or not self._encoded:
            return self._holds
        if self._fitted:
            limit = _FITTED_RMS[min(self._fitted) >= _LONG_BLOCK]
            return math.sqrt(self._squares) <= limit * math.sqrt(self._step_squares)
        # A bias in 32 bits takes its step from the layer's input and kernel, whatever its own range.
        if any(bits_of(weight) > 16 for weight in self._encoded):
            return True
        levels = (
            1 / precision(w.dtype).unit if precision(w.dtype).unit else 2 ** (min(bits_of(w), 8) - 1) - 1
            for w in self._encoded
        )
        return self._worst <= self._largest * (
            self._slack + sum(_COARSEST / max(count, 1) for count in levels)
        )
