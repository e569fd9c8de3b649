"""From the table to the diff: a row for each tensor, made as it is read, and the lineage."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from audit.diff import rows
from audit.diff.columns.distances import alike
from audit.diff.columns.moves import as_moved, moves
from audit.diff.columns.pairing import agree, is_unreadable, pair
from audit.diff.columns.table import NONE, Array, Table, in_batches, in_pieces
from audit.diff.streamed import Streamed
from audit.diff.weights import SIDES, STATUSES, Elements, Lineage, TensorChange, WeightsDiff
from audit.report import Description

_CHANGED, _ADDED, _REMOVED, _CONVERTED, _SAME = range(len(STATUSES))
_BATCH = 256
"""Rows made at a time. Each part of a bundle holds so many while their rows are merged."""


class _Changes:
    """A column for each field. A row is about its `own` tensor: the first model's, unless it was added."""

    def __init__(self, table: Table, incomplete: tuple[bool, bool]) -> None:
        ours, theirs, namesakes = table.by_name()
        partners = pair(table, ours, theirs, namesakes)
        self._table = table
        self._own = own = np.concatenate([ours, theirs[partners[theirs] == NONE]])
        self._other = other = partners[own]
        paired, self._added = other != NONE, np.arange(len(own)) >= len(ours)
        first, second = own[paired], other[paired]
        self.unreadable = np.where(self._added, *incomplete)
        self.unreadable[paired] = is_unreadable(table, first, second)
        self.status = np.where(self._added, _ADDED, _REMOVED).astype(np.int8)
        same = (table.content[first] == table.content[second]) & (table.shape[first] == table.shape[second])
        self.status[paired] = np.select([same, agree(table, first, second)], [_SAME, _CONVERTED], _CHANGED)
        self.status[self.unreadable] = _CHANGED
        self.renamed = paired & (other != namesakes[own])
        self.weight = table.weight[own] | (paired & table.weight[other])
        # The order of `rows.rank`.
        moved = in_pieces(lambda at: np.nan_to_num(self._moves(at)[:, -1]), np.arange(len(own)))
        size = np.where(paired, moved, table.elements[own])
        self._order = np.lexsort((-size, ~self.weight, self.unreadable, self.status))

    def _moves(self, at: Array) -> Array:
        with np.errstate(all="ignore"):
            found = moves(self._table.figures[self._own[at]], self._table.figures[self._other[at]])
        found[(self._other[at] == NONE) | (self.status[at] == _SAME)] = np.nan
        return found

    def _rows(self) -> Iterator[TensorChange]:
        table = self._table

        @lru_cache(maxsize=_BATCH)
        def note(first: int, second: int, unreadable: bool) -> str | None:
            old, new = table.kinds[first], table.kinds[second]
            return rows.note((old.dtype, old.shape), (new.dtype, new.shape), unreadable)

        for start in range(0, len(self._order), _BATCH):
            at = self._order[start : start + _BATCH]
            tensors = self._own[at], self._other[at]
            names, kinds = ([column[side] for side in tensors] for column in (table.names, table.kind))
            flags = (flag[at] for flag in (self._added, self.unreadable, self.renamed, self.weight))
            fields = in_batches(
                *names, table.nodes[tensors[0]], tensors[1] == NONE, *kinds, self.status[at], *flags
            )
            for row, moved in zip(fields, as_moved(self._moves(at)), strict=True):
                name, other, node, lone, kind, other_kind, status, added, unreadable, renamed, weight = row
                elements = table.kinds[kind].elements
                layer = rows.layer_in(name) or node or name
                if lone:
                    yield rows.lone_row(name, elements, SIDES[added], layer, weight, unreadable)
                    continue
                yield {
                    "before": name,
                    "after": other,
                    "status": STATUSES[status],
                    "unreadable": unreadable,
                    "moved": moved,
                    "note": note(kind, other_kind, unreadable),
                    "error": None,
                    "renamed": renamed,
                    "conversions": [],
                    "layer": layer,
                    "elements": elements,
                    "weight": weight,
                    "part": None,
                }

    def rows(self) -> list[TensorChange]:
        tally = Counter[str]({status: int((self.status == n).sum()) for n, status in enumerate(STATUSES)})
        tally.update(renamed=int(self.renamed.sum()), unreadable=int(self.unreadable.sum()))
        return Streamed(self._rows, len(self._order), tally).as_field()


def _share(table: Table, ours: Array, theirs: Array) -> float | None:
    """Of equal copies, the last stands for all."""
    telling = ours[table.distinctive[ours]][::-1]
    distinct = telling[np.unique(table.content[telling], return_index=True)[1]]
    equal = np.isin(table.content[distinct], table.content[theirs])
    shared = [distinct[equal], *(found for found, _, _ in alike(table, distinct[~equal], theirs, False))]
    total = table.elements[distinct].sum()
    return float(table.elements[np.concatenate(shared)].sum() / total) if total else None


def _lineage(table: Table, changes: _Changes) -> Lineage:
    """Figures that agree do not show that values do, so only equal bytes are the same weights."""
    old, new = _share(table, *table.sides), _share(table, *reversed(table.sides))
    statuses = set(changes.status[changes.weight].tolist())
    if statuses == {_SAME}:
        return Lineage(relation="same-weights", similar=False, before=old, after=new)
    if not old or not new:
        return Lineage(relation="unrelated", similar=False, before=old, after=new)
    similar = min(old, new) >= rows.SAME_WEIGHTS and _CONVERTED in statuses and _CHANGED not in statuses
    return Lineage(relation="shared-tensors", similar=similar, before=old, after=new)


def outcome(table: Table, before: Description, after: Description) -> WeightsDiff:
    incomplete = rows.may_lack_tensors(before), rows.may_lack_tensors(after)
    with np.errstate(all="ignore"):
        changes = _Changes(table, incomplete)
        lineage = _lineage(table, changes)
    unread = (table.content == NONE) & (table.elements > 0)
    return rows.weights_diff(
        "figures",
        changes.rows(),
        lineage,
        Elements(before=before["summary"]["parameters"], after=after["summary"]["parameters"]),
        [side for n, side in enumerate(SIDES) if incomplete[n] or unread[table.sides[n]].any()],
    )
