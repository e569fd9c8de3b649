"""Puts a diff together, for one pair of models or for two bundles, however the weights were compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from audit.diff import bundles
from audit.diff.answer import answered
from audit.diff.bundles import ComparedPart
from audit.diff.companions import compare_companions, no_companions
from audit.diff.figures import compare_figures
from audit.diff.graphs.changes import GraphDiff, unchanged
from audit.diff.result import Change, CompanionsDiff, Diff, FindingChanges
from audit.diff.rows import has_graph, may_lack_tensors
from audit.diff.runtimes import runs_on_changes
from audit.diff.weights import Basis, WeightsDiff
from audit.findings import is_same_graph
from audit.interface import interface_changes
from audit.parts import is_bundle, pair, split
from audit.report import Description, Finding, model_bytes

CompareWeights = Callable[[Description, Description], WeightsDiff]
CompareGraphs = Callable[[Description, Description, WeightsDiff], GraphDiff]
Parts = Mapping[str, Description]
"""As `split` gives them."""


def _is_unread(model: Description) -> bool:
    return model["summary"]["parameters"] is None


def _only_in(ours: Sequence[Finding], theirs: Sequence[Finding]) -> list[Finding]:
    known: dict[tuple[str, str | None, str | None], list[Finding]] = {}
    for f in theirs:
        known.setdefault((f["rule"], f["node"], f["tensor"]), []).append(f)
    return [
        f
        for f in ours
        if not any(is_same_graph(f, other) for other in known.get((f["rule"], f["node"], f["tensor"]), ()))
    ]


def parts_without_tensors(model: Description) -> dict[str, Description]:
    return split(cast(Description, {**model, "tensors": []}))


def _pairs(old: Parts, new: Parts) -> list[tuple[Description | None, Description | None]]:
    earlier, partners = list(old.values()), pair(list(old), list(new))
    gone = sorted(set(range(len(old))).difference(partners))
    return [
        *((None if n is None else earlier[n], part) for n, part in zip(partners, new.values(), strict=True)),
        *((earlier[n], None) for n in gone),
    ]


def finding_changes(before: Description, after: Description) -> FindingChanges:
    """Within each part. A finding is not fixed because the model can no longer be read."""
    new: list[Finding] = [f for f in after["findings"] if f.get("parts") == []]
    fixed: list[Finding] = []
    for first, second in _pairs(parts_without_tensors(before), parts_without_tensors(after)):
        old = first["findings"] if first else []
        if second:
            new += _only_in(second["findings"], old)
            fixed += [] if _is_unread(second) else _only_in(old, second["findings"])
    # A finding about a file that parts share is in each of them.
    new, fixed = (list({id(f): f for f in findings}.values()) for findings in (new, fixed))
    return FindingChanges(new=new, fixed=fixed)


def _scales(before: Description, after: Description, weights: WeightsDiff) -> list[str]:
    """The scale of an activation is part of no weight, so no error shows that one side lacks it."""
    if weights["conversions"] or weights["unreadable"] or before["format"] != after["format"]:
        return []
    first, second = set(weights["left_out"]["before"]), set(weights["left_out"]["after"])
    if first == second:
        return []
    old, new = (
        {t["name"]: t["fingerprint"] for t in side["tensors"] if t["name"] in names}
        for side, names in ((before, first - second), (after, second - first))
    )
    renamed = set(old.values()) & set(new.values())
    return [name for name, content in (old | new).items() if content not in renamed]


def _document(
    before: Description,
    after: Description,
    weights: WeightsDiff,
    graph: GraphDiff | None,
    companions: CompanionsDiff,
    parts: Sequence[ComparedPart] = (),
) -> Diff:
    old, new = before["summary"], after["summary"]
    ops = Counter(new["ops"])
    ops.subtract(old["ops"])
    # A graph that could not be read has not lost its operators and ports.
    known = not may_lack_tensors(before) and not may_lack_tensors(after)
    counted = Change(before=old["parameters"], after=new["parameters"])
    # A report counts what is stored: packed bytes, scales and zero points.
    is_quantised = any(c["id"] in ("quantised", "dequantised") for c in weights["conversions"])
    scales = [f"{part.entry}: {name}" for part in parts if part.diff for name in part.diff["scales"]]
    scales += [] if graph or parts else _scales(before, after, weights)
    return answered(
        Diff(
            answer="",
            differs=None,
            bytes=Change(before=model_bytes(before), after=model_bytes(after)),
            weight_bytes=Change(before=old["weight_bytes"], after=new["weight_bytes"]),
            parameters=Change(**weights["elements"]) if is_quantised else counted,
            nodes=Change(before=old["nodes"], after=new["nodes"]),
            macs=Change(before=old["macs"], after=new["macs"]),
            ops={op: n for op, n in sorted(ops.items(), key=lambda item: -abs(item[1])) if n and known},
            interface=interface_changes(old, new) if known and not parts else [],
            findings=finding_changes(before, after),
            graph=graph,
            scales=scales,
            parts=list(map(bundles.part_change, parts)),
            runs_on=runs_on_changes(before, after),
            **companions,
            **weights,
        )
    )


def _graph(
    before: Description, after: Description, weights: WeightsDiff, compare: CompareGraphs
) -> GraphDiff | None:
    if not has_graph(before) and not has_graph(after):
        return None
    if may_lack_tensors(before) or may_lack_tensors(after):
        return unchanged("The graphs were not compared, since a model could not be read in full.")
    if not has_graph(before) or not has_graph(after):
        return unchanged(f"Only the {'first' if has_graph(before) else 'second'} model has a graph.")
    if before["format"] != after["format"]:
        return unchanged("The formats differ, so the graphs were not compared node by node.")
    return compare(before, after, weights)


def assemble(
    basis: Basis,
    before: Description,
    after: Description,
    weights_of: CompareWeights,
    graph_of: CompareGraphs,
    own_parts: tuple[Parts, Parts] | None = None,
) -> Diff:
    """The two functions are given each pair of parts. The rows of the result may be streamed."""

    def one(old: Description, new: Description) -> Diff:
        weights = weights_of(old, new)
        companions = no_companions() if _is_unread(old) or _is_unread(new) else compare_companions(old, new)
        return _document(old, new, weights, _graph(old, new, weights, graph_of), companions)

    if not is_bundle(before) and not is_bundle(after):
        return one(before, after)
    # What could not be read at all is not a bundle that has lost its parts.
    if any(_is_unread(side) and not is_bundle(side) for side in (before, after)):
        return _document(before, after, compare_figures(before, after), None, no_companions())
    pairs = _pairs(*own_parts or (split(before), split(after)))
    parts = [ComparedPart(old, new, one(old, new) if old and new else None) for old, new in pairs]
    weights, graph = bundles.joined_weights(basis, parts), bundles.joined_graphs(parts)
    return _document(before, after, weights, graph, bundles.joined_companions(parts), parts)
