"""Whether tensors hold the same values, judged by figures that do not depend on order."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from audit.diff.columns.table import Array, Table

_EXACT = 1e-12
"""What summing in another order can change."""
_ROOM = 1.01
"""So that the rounding of a bound rules nothing out."""
_NEIGHBOURS = 32
_AT_ONCE = 2**13


def _rounding(table: Table, tensors: Array) -> Array:
    """How far storing values in each tensor's type can move their minimum, maximum, mean and deviation."""
    low, high, mean, std = table.figures[tensors].T
    unit, smallest, steps = table.grids[table.kind[tensors]].T
    extremes = [np.where(abs(value) >= smallest, unit * abs(value), smallest) for value in (low, high)]
    floats = [*extremes, *[unit * (np.hypot(mean, std) + smallest)] * 2]
    step = (high - low) / steps
    quantised = [step, step, *[step * np.minimum(0.5, 0.1 + 2 / np.sqrt(table.elements[tensors]))] * 2]
    return np.where(np.isnan(steps), floats, quantised).T


def _summing(table: Table, tensors: Array) -> Array:
    lost: Array = _EXACT * np.hypot(*table.figures[tensors, 2:].T)
    return lost


def _distances(table: Table, first: Array, second: Array) -> Array:
    converted = table.across | (table.type[first] != table.type[second])
    allowed = np.zeros((len(first), 4))
    allowed[converted] = np.fmax(_rounding(table, first[converted]), _rounding(table, second[converted]))
    allowed[:, 2:] = np.fmax(allowed[:, 2:], _summing(table, first)[:, None])
    gaps = abs(table.figures[first] - table.figures[second])
    zeros, nan, inf = (table.specials[first] == table.specials[second]).T
    alike = (table.elements[first] == table.elements[second]) & nan & inf & (converted | zeros)
    alike &= (gaps <= allowed).all(axis=1)
    return np.where(alike, np.fmax.reduce(gaps / allowed, axis=1, initial=0), np.nan)


def distances(table: Table, first: Array, second: Array) -> Array:
    """From 0 to 1 where the figures agree within the rounding of the narrower type; else NaN.

    Within one format and one type nothing was converted, so no rounding is allowed for.
    """
    parts = (slice(start, start + _AT_ONCE) for start in range(0, len(first), _AT_ONCE))
    return np.concatenate([np.empty(0), *(_distances(table, first[at], second[at]) for at in parts)])


def _bounds(table: Table, tensors: Array) -> Array:
    """Rows of the maxima and the means, less and plus the furthest that they may move for a tensor's sake."""
    reach = np.fmax(_summing(table, tensors)[:, None], _rounding(table, tensors)[:, 1:3]) * _ROOM
    figures = table.figures[tensors, 1:3]
    return np.ascontiguousarray(np.hstack([figures - reach, figures + reach]).T)


def alike(table: Table, ours: Array, theirs: Array, every: bool) -> Iterator[tuple[Array, Array, Array]]:
    """Batches of our tensors, theirs and the distances. Without `every`, one of theirs for each of ours.

    Only those of one size that are nearest in deviation are looked at, so the time is linear.
    """
    ours, theirs = (side[~np.isnan(table.figures[side]).any(axis=1)] for side in (ours, theirs))
    both = np.concatenate([ours, theirs])
    order = np.lexsort((table.figures[both, 2], table.figures[both, 3], table.elements[both]))
    is_theirs = order >= len(ours)
    ours, theirs = both[order[~is_theirs]], both[order[is_theirs]]
    places, sizes = np.cumsum(is_theirs)[~is_theirs], table.elements[theirs]
    our_bounds, their_bounds = _bounds(table, ours), _bounds(table, theirs)
    start, stop = (np.searchsorted(sizes, table.elements[ours], side) for side in ("left", "right"))
    widest = min((stop - start).max(initial=0), _NEIGHBOURS)
    for offset in sorted(range(-widest, widest), key=abs):
        at = places + offset
        bounds = their_bounds.take(at, axis=1, mode="clip")
        overlap = (our_bounds[:2] <= bounds[2:]) & (bounds[:2] <= our_bounds[2:])
        (tried,) = (overlap[0] & overlap[1] & (start <= at) & (at < stop)).nonzero()
        if not len(tried):
            continue
        found = distances(table, ours[tried], theirs[at[tried]])
        tried, found = tried[found >= 0], found[found >= 0]
        yield ours[tried], theirs[at[tried]], found
        if not every:
            stop[tried] = 0
