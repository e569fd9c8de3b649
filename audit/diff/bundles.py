"""Joins the diffs of a bundle's parts into one."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from audit.diff import rows
from audit.diff.companions import MAX_SETTINGS
from audit.diff.graphs.changes import MAX_NODES, NODE_STATUSES, GraphDiff, NodeStatus, unchanged
from audit.diff.result import CompanionsDiff, Diff, PartChange
from audit.diff.streamed import Streamed, tally
from audit.diff.weights import SIDES, Basis, Elements, LeftOut, Lineage, Side, TensorChange, WeightsDiff
from audit.report import Description

_Entry = TypeVar("_Entry", bound=Any)


@dataclass(frozen=True, slots=True)
class ComparedPart:
    before: Description | None
    after: Description | None
    diff: Diff | None
    """Only if both sides have the part."""

    @property
    def entry(self) -> str:
        return next(side["entry"] or "" for side in (self.after, self.before) if side)

    def on(self, side: Side) -> Description | None:
        return self.before if side == "before" else self.after

    def size(self, side: Side) -> int:
        known = (
            self.diff["elements"][side] if self.diff else (m := self.on(side)) and m["summary"]["parameters"]
        )
        return known or 0


def part_change(part: ComparedPart) -> PartChange:
    before, after, diff = part.before and part.before["entry"], part.after and part.after["entry"], part.diff
    if diff is None:
        return PartChange(
            before=before,
            after=after,
            status="added" if part.after else "removed",
            answer=None,
            error=None,
            interface=[],
        )
    return PartChange(
        before=before,
        after=after,
        status="unreadable" if diff["unreadable"] else "changed" if diff["differs"] else "same",
        answer=diff["answer"],
        error=diff["error"],
        interface=diff["interface"],
    )


def _lone_rows(side: Side, model: Description) -> list[TensorChange]:
    in_graph = rows.has_graph(model)
    tensors = [(t["name"], t["count"], rows.is_weight(t, in_graph)) for t in model["tensors"]]
    tensors.sort(key=lambda tensor: (not tensor[2], -tensor[1]))

    def made() -> Iterator[TensorChange]:
        return (rows.lone_row(name, count, side, name, weight, False) for name, count, weight in tensors)

    return Streamed(made, len(tensors)).as_field()


def _rows(part: ComparedPart) -> list[TensorChange]:
    """In the order of `rows.rank`."""
    if part.diff:
        return part.diff["tensors"]
    return next(_lone_rows(side, model) for side in SIDES if (model := part.on(side)))


def _merged(parts: Sequence[ComparedPart], own: Sequence[list[TensorChange]]) -> list[TensorChange]:
    def named(entry: str, changes: Iterable[TensorChange]) -> Iterator[TensorChange]:
        return ({**row, "part": entry, "layer": f"{entry}: {row['layer']}"} for row in changes)

    entries = [part.entry for part in parts]
    total = sum(map(tally, own), Counter[str]())
    return Streamed(
        lambda: heapq.merge(*map(named, entries, own), key=rows.rank), sum(map(len, own)), total
    ).as_field()


def _lineage(parts: Sequence[ComparedPart], own: Sequence[list[TensorChange]]) -> Lineage:
    def share(side: Side) -> float | None:
        total = sum(part.size(side) for part in parts)
        shared = sum(part.size(side) * (part.diff["lineage"][side] or 0) for part in parts if part.diff)
        return shared / total if total else None

    # A part with no weights, such as a graph that only resizes pictures, says nothing of lineage.
    weighty = [part for part, found in zip(parts, own, strict=True) if any(row["weight"] for row in found)]
    relations = {part.diff["lineage"]["relation"] if part.diff else "unrelated" for part in weighty}
    others = [p.diff for p in weighty if not p.diff or p.diff["lineage"]["relation"] != "same-weights"]
    return Lineage(
        relation="shared-tensors" if len(relations) > 1 else next(iter(relations), "unrelated"),
        similar=bool(others) and all(diff and diff["lineage"]["similar"] for diff in others),
        before=share("before"),
        after=share("after"),
    )


def joined_weights(basis: Basis, parts: Sequence[ComparedPart]) -> WeightsDiff:
    """The overall error is that of the worst part, which a large part would otherwise hide."""
    diffs = [part.diff for part in parts if part.diff]
    unread = {side for diff in diffs for side in diff["unreadable"]}
    before, after = ([name for diff in diffs for name in diff["left_out"][side]] for side in SIDES)
    old, new = (None if side in unread else sum(part.size(side) for part in parts) for side in SIDES)
    own = list(map(_rows, parts))
    return rows.weights_diff(
        basis,
        _merged(parts, own),
        _lineage(parts, own),
        Elements(before=old, after=new),
        [side for side in SIDES if side in unread],
        max((diff["error"] for diff in diffs if diff["error"]), key=lambda e: e["relative"], default=None),
        LeftOut(before=before, after=after),
    )


def joined_graphs(parts: Sequence[ComparedPart]) -> GraphDiff | None:
    graphs = {part.entry: part.diff["graph"] for part in parts if part.diff and part.diff["graph"]}
    if not graphs:
        return None
    whole = unchanged(next((f"{entry}: {g['skipped']}" for entry, g in graphs.items() if g["skipped"]), None))
    counts: Counter[NodeStatus] = Counter()
    for entry, graph in graphs.items():
        counts.update(graph["counts"])
        for status in NODE_STATUSES:
            whole[status] += [
                {**node, "part": entry} for node in graph[status][: MAX_NODES - len(whole[status])]
            ]
    whole["counts"] = {status: counts[status] for status in NODE_STATUSES if counts[status]}
    return whole


def _distinct(lists: Iterable[list[_Entry]]) -> list[_Entry]:
    """Parts often share a config and a tokenizer."""
    return list({tuple(entry.values()): entry for entries in lists for entry in entries}.values())


def joined_companions(parts: Sequence[ComparedPart]) -> CompanionsDiff:
    diffs = [part.diff for part in parts if part.diff]
    return CompanionsDiff(
        files=_distinct(diff["files"] for diff in diffs),
        settings=_distinct(diff["settings"] for diff in diffs)[:MAX_SETTINGS],
        architecture=next((diff["architecture"] for diff in diffs if diff["architecture"]), None),
        chat_templates=_distinct(diff["chat_templates"] for diff in diffs),
    )
