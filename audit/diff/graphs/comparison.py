"""Compares the graphs of two models of one format, node by node. Names of nodes and values do not count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice

from audit.diff.graphs.attributes import setting_differences, settings_key, settings_of
from audit.diff.graphs.changes import (
    MAX_NODES,
    NODE_STATUSES,
    GraphDiff,
    NodeChange,
    NodeDifference,
    NodeStatus,
    unchanged,
)
from audit.diff.graphs.flat import Input, Output, Vertex, flatten
from audit.diff.graphs.matching import match
from audit.diff.graphs.tensors import StoredTensors
from audit.diff.weights import TensorChange
from audit.report import Description
from parsers.model import Attribute, Model, Node, Tensor
from parsers.phrases import clipped

_DIFFERENCES = 20
_TEXT_LENGTH = 300


class _Comparison:
    def __init__(self, tensors: StoredTensors) -> None:
        self._tensors = tensors
        self._settings: dict[Hashable, tuple[dict[str, Attribute], Hashable]] = {}
        self._labelled: dict[Vertex, dict[str, Attribute]] = {}
        """The settings of each node."""
        self._origins: dict[Vertex, Input | None] = {}

    def _settings_of(self, node: Node) -> tuple[dict[str, Attribute], Hashable]:
        # Most nodes repeat the settings of another.
        key = (node.attributes, node.operator.category, node.fused, sum(map(bool, node.outputs)))
        if (known := self._settings.get(key)) is None:
            settings = settings_of(node)
            known = self._settings[key] = settings, settings_key(settings)
        return known

    def _stored(self, vertex: Vertex) -> list[tuple[str, Hashable]]:
        if len(vertex.inputs) == len(vertex.sources):
            return []
        return [(slot, self._tensors.token(t)) for slot, t in vertex.inputs.items() if isinstance(t, Tensor)]

    def label(self, vertex: Vertex) -> Hashable:
        if vertex.node is None:
            return vertex.kind, None, *self._stored(vertex)
        self._labelled[vertex], settings = self._settings_of(vertex.node)
        return vertex.kind, settings, *self._stored(vertex)

    def has_weight(self, vertex: Vertex) -> bool:
        stored = self._stored(vertex)
        return bool(stored) and any(isinstance(token, str) for _, token in stored)

    def _origin(self, given: Input | None) -> Input | None:
        """Looks back through nodes that only one model has, since those are reported themselves."""
        passed = []
        while isinstance(given, Output) and given.vertex.node and given.vertex.partner is None:
            vertex = given.vertex
            if vertex in self._origins:
                given = self._origins[vertex]
                break
            passed.append(vertex)
            self._origins[vertex] = None
            given = next(iter(vertex.inputs.values()), None)
        self._origins.update(dict.fromkeys(passed, given))
        return given

    def _correspond(self, before: Input | None, after: Input | None) -> bool:
        if isinstance(before, Output) and isinstance(after, Output):
            old, new = before.vertex, after.vertex
            return before.position == after.position and (old.partner is new or old.forward == new.forward)
        if isinstance(before, Tensor) and isinstance(after, Tensor):
            return self._tensors.correspond(before, after)
        return before is after

    def _text(self, given: Input | None) -> str | None:
        if not isinstance(given, Output):
            return self._tensors.text(given) if given else None
        vertex = given.vertex
        if vertex.node is None:
            return f"the {vertex.op} {vertex.name}"
        return f"output {given.position} of {vertex.name}" if given.position else vertex.name

    def differences(self, old: Vertex, new: Vertex) -> Iterator[NodeDifference]:
        if old.node and new.node:
            if old.kind != new.kind:
                names = [
                    node.op if old.op != new.op or not node.domain else f"{node.domain}.{node.op}"
                    for node in (old.node, new.node)
                ]
                yield NodeDifference(kind="operator", name="operator", before=names[0], after=names[1])
                return
            first, second = self._labelled[old], self._labelled[new]
            if first is not second:
                yield from setting_differences(first, second)
        for slot in old.inputs | new.inputs:
            before, after = old.inputs.get(slot), new.inputs.get(slot)
            if self._correspond(before, after):
                continue
            if before and after and self._correspond(self._origin(before), self._origin(after)):
                continue
            yield NodeDifference(
                kind="constant" if self._tensors.are_constants(before, after) else "input",
                name=slot,
                before=self._text(before),
                after=self._text(after),
            )


def _short(text: str) -> str:
    return clipped(text, _TEXT_LENGTH)


def _change(old: Vertex | None, new: Vertex | None, differences: Sequence[NodeDifference]) -> NodeChange:
    vertex = new or old
    assert vertex
    for difference in differences:
        before, after = difference["before"], difference["after"]
        difference["name"] = _short(difference["name"])
        difference["before"], difference["after"] = before and _short(before), after and _short(after)
    return NodeChange(
        before=_short(old.name) if old else None,
        after=_short(new.name) if new else None,
        op=_short(vertex.op),
        graph=_short(vertex.path),
        part=None,
        differences=list(differences),
    )


def compare_graphs(
    before: Model, after: Model, old: Description, new: Description, pairs: Sequence[TensorChange]
) -> GraphDiff:
    """`pairs` says which weight is which, so that a node that now reads another one has changed."""
    comparison = _Comparison(StoredTensors(before, after, old, new, pairs))
    first, second = flatten(before, after), flatten(after, before)
    match(first, second, comparison.label, comparison.has_weight)
    found = unchanged()
    counts: Counter[NodeStatus] = Counter()

    def note(
        status: NodeStatus, old: Vertex | None, new: Vertex | None, *differences: NodeDifference
    ) -> None:
        counts[status] += 1
        if counts[status] <= MAX_NODES:
            found[status].append(_change(old, new, differences))

    for vertex in first:
        if vertex.node and vertex.partner is None:
            note("removed", vertex, None)
    for vertex in second:
        if vertex.partner is None:
            if vertex.node:
                note("added", None, vertex)
        elif differences := list(islice(comparison.differences(vertex.partner, vertex), _DIFFERENCES)):
            note("changed", vertex.partner, vertex, *differences)
    found["counts"] = {status: counts[status] for status in NODE_STATUSES if counts[status]}
    return found
