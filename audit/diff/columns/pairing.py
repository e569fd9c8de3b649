"""Finds each tensor's partner: by name where the figures bear that out, else by content, else by name."""

from __future__ import annotations

import numpy as np

from audit.diff.columns.distances import alike, distances
from audit.diff.columns.table import NONE, Array, Table, in_batches
from audit.diff.rows import without_swaps


def is_unreadable(table: Table, first: Array, second: Array) -> Array:
    unreadable: Array = (table.content[first] == NONE) | (table.content[second] == NONE)
    return unreadable


def agree(table: Table, first: Array, second: Array) -> Array:
    """In their bytes or in their figures."""
    found: Array = table.content[first] == table.content[second]
    found[~found] = distances(table, first[~found], second[~found]) >= 0
    found &= ~is_unreadable(table, first, second)
    return found


def _in_order(ours: Array, theirs: Array, keys: Array) -> tuple[Array, Array]:
    """The first of ours that has a key with the first of theirs, the second with the second, and so on."""
    ours, theirs = (side[np.argsort(keys[side], kind="stable")] for side in (ours, theirs))
    wanted, offered = keys[ours], keys[theirs]
    at = np.searchsorted(offered, wanted) + np.arange(len(ours)) - np.searchsorted(wanted, wanted)
    found = at < np.searchsorted(offered, wanted, "right")
    return ours[found], theirs[at[found]]


def _closest_first(table: Table, ours: Array, theirs: Array, partners: Array) -> None:
    found = [batch for batch in alike(table, ours, theirs, every=True) if len(batch[0])]
    if not found:
        return
    first, second, gaps = map(np.concatenate, zip(*found, strict=True))
    del found
    places = np.empty(len(table), np.int32)
    places[np.argsort(table.names, kind="stable")] = np.arange(len(table))
    order, taken = np.lexsort((places[second], places[first], gaps)), bytearray(len(table))
    for old, new in in_batches(first[order], second[order]):
        if not taken[old] and not taken[new]:
            taken[old] = taken[new] = True
            partners[old], partners[new] = new, old


def _by_content(table: Table, ours: Array, theirs: Array, partners: Array) -> None:
    """Equal bytes first, then the closest figures."""

    def free(side: Array) -> Array:
        left: Array = side[partners[side] == NONE]
        return left

    read = [side[table.content[side] != NONE] for side in (ours, theirs)]
    for keys in (table.content * len(table.kinds) + table.shape, table.content):
        first, second = _in_order(free(read[0]), free(read[1]), keys)
        partners[first], partners[second] = second, first
    _closest_first(table, free(ours), free(theirs), partners)


def _undo_swaps(moved: Array, namesakes: Array, partners: Array) -> None:
    """A tensor of the first model stands for its name, so that a swap shows as a cycle."""
    moved = moved[(namesakes[moved] != NONE) & (namesakes[partners[moved]] != NONE)]
    moves = dict(in_batches(moved, namesakes[partners[moved]]))
    swapped = np.setdiff1d(moved, np.fromiter(without_swaps(moves), moved.dtype))
    partners[partners[swapped]] = NONE
    partners[swapped] = NONE


def pair(table: Table, ours: Array, theirs: Array, namesakes: Array) -> Array:
    """The partner of every tensor, or NONE."""
    partners = np.full(len(table), NONE, np.int32)

    def by_name(first: Array) -> None:
        partners[first], partners[namesakes[first]] = namesakes[first], first

    common = ours[namesakes[ours] != NONE]
    by_name(common[is_unreadable(table, common, namesakes[common]) | agree(table, common, namesakes[common])])
    # All zeros say nothing about where a tensor came from, so a name that is on both sides wins.
    varied = table.figures[:, 0] < table.figures[:, 1]
    movable = (partners == NONE) & (varied | (namesakes == NONE))
    _by_content(table, ours[movable[ours]], theirs[movable[theirs]], partners)
    _undo_swaps(ours[movable[ours] & (partners[ours] != NONE)], namesakes, partners)
    by_name(common[(partners[common] == NONE) & (partners[namesakes[common]] == NONE)])
    return partners
