"""Whether tensors hold the same values, judged by figures that do not depend on order."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from audit.diff.columns.table import AT_ONCE, Array, Table, in_pieces

_EXACT = 1e-12
"""What summing in another order can change."""
_ROOM = 1.01
"""So that the rounding of a bound rules nothing out."""
_NEIGHBOURS = 32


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
    return in_pieces(partial(_distances, table), first, second)


def _bounds(table: Table, tensors: Array) -> Array:
    """Each one's maximum and mean, less and plus the furthest that they may move for its sake."""
    reach = np.fmax(_summing(table, tensors)[:, None], _rounding(table, tensors)[:, 1:3]) * _ROOM
    figures = table.figures[tensors, 1:3]
    return np.hstack([figures - reach, figures + reach])


def _sorted(table: Table, ours: Array, theirs: Array) -> tuple[Array, Array, Array]:
    """Those with figures, by size, deviation and mean; and where each of ours would come among theirs."""
    known = ~np.isnan(table.figures[:, 3])
    ours, theirs = ours[known[ours]], theirs[known[theirs]]
    both = np.concatenate([ours, theirs])
    order = np.lexsort((table.figures[both, 2], table.figures[both, 3], table.elements[both]))
    is_theirs = order >= len(ours)
    return both[order[~is_theirs]], both[order[is_theirs]], np.cumsum(is_theirs)[~is_theirs]


def alike(table: Table, ours: Array, theirs: Array, every: bool) -> Iterator[tuple[Array, Array, Array]]:
    """Batches of our tensors, theirs and the distances. Without `every`, one of theirs for each of ours.

    Only those of one size that are nearest in deviation are looked at, so the time is linear.
    """
    if not len(ours):
        return
    ours, theirs, places = _sorted(table, ours, theirs)
    for start in range(0, len(ours), AT_ONCE):
        own = places[start : start + AT_ONCE]
        first = max(own[0] - _NEIGHBOURS, 0)
        near = theirs[first : own[-1] + _NEIGHBOURS]
        yield from _among_neighbours(table, ours[start : start + AT_ONCE], near, own - first, every)


def _among_neighbours(
    table: Table, ours: Array, theirs: Array, places: Array, every: bool
) -> Iterator[tuple[Array, Array, Array]]:
    our_bounds, their_bounds = (in_pieces(partial(_bounds, table), side).T.copy() for side in (ours, theirs))
    sizes = table.elements[theirs]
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
