"""The nodes that ONNX Runtime may remove before it seeks kernels. In doubt, a node counts as removed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import NamedTuple

from parsers.model import Node, Type
from parsers.onnx.folding import NOTHING, Fact
from parsers.onnx.inference import Frame
from parsers.onnx.order import captured, running_order
from parsers.operators.dims import shapes_differ
from parsers.runtimes.ort.nodes import Fate

ALWAYS_REMOVED = frozenset(("Constant", "Dropout", "Identity"))
_REMOVABLE = ALWAYS_REMOVED | {"Cast", "Expand", "Shape", "Transpose"}


def facts_of(frame: Frame) -> Mapping[str, Fact]:
    """The main graph's are one plain dict, which is faster."""
    return frame.facts if frame.owner else frame.facts.maps[0]


def _type(name: str, frame: Frame) -> Type:
    return facts_of(frame).get(name, NOTHING).type


def _is(node: Node, *ops: str) -> bool:
    return node.op in ops and not node.domain and bool(node.inputs and node.outputs)


def _reads(node: Node) -> Iterable[str]:
    return (*node.inputs, *captured(node)) if node.graphs else node.inputs


def _no_ops(nodes: Iterable[Node], frame: Frame) -> set[Node]:
    """Those that change nothing, and pairs of Transpose nodes, which may cancel."""
    found = set()
    transposes: dict[str, Node] = {}
    for node in nodes:
        if _is(node, "Cast", "Expand"):
            before, after = _type(node.inputs[0], frame), _type(node.outputs[0], frame)
            if before.dtype == after.dtype and not shapes_differ(before.shape, after.shape):
                found.add(node)
        elif _is(node, "Transpose"):
            transposes[node.outputs[0]] = node
            if earlier := transposes.get(node.inputs[0]):
                found |= {earlier, node}
        elif node.op in ALWAYS_REMOVED and not node.domain:
            found.add(node)
    return found


def _is_decided(node: Node, frame: Frame) -> bool:
    return _type(node.inputs[0], frame).content in ((0,), (1,))


class _Folding(NamedTuple):
    shapes: set[Node]
    """The Shape nodes whose result may be fixed."""
    removed: set[Node]
    measured: set[str]
    """The values of which nothing but the shape is needed."""


class Removals:
    def __init__(self, frames: Iterable[Frame]) -> None:
        self._functions: dict[tuple[str, str], Frame] = {}
        self._declared_sizes: set[str] = set()
        """Named sizes for which the file declares a number somewhere. The runtime believes it."""
        for frame in frames:
            assert frame.graph
            if frame.owner and not frame.owner[0].graphs:
                self._functions[frame.calls[-1][:2]] = frame
            for value in frame.graph.annotations:
                pairs = zip(_type(value.name, frame).shape or (), value.type.shape or (), strict=False)
                self._declared_sizes.update(a for a, b in pairs if isinstance(a, str) and isinstance(b, int))
        self._foldings: dict[Frame, _Folding] = {}
        self._fates: dict[Frame, Fate] = {}
        self._varying: dict[Frame, set[str]] = {}
        for frame in reversed(self._functions.values()):
            self._folding(frame)

    def fate(self, node: Node, frame: Frame) -> Fate:
        if node in (self._foldings.get(frame) or self._folding(frame)).removed:
            return "removed"
        fate = self._fates.get(frame) or self._fates.setdefault(frame, self._fate_of_graph(frame))
        if node.graphs and fate == "kept" and _is(node, "If"):
            return "branch" if _is_decided(node, frame) or not self._varies(node.inputs[0], frame) else fate
        return fate

    def fates(self, frame: Frame) -> tuple[Fate, dict[Node, Fate]]:
        """That of most nodes of the graph, and those of the others."""
        assert frame.graph
        others = (*self._folding(frame).removed, *[node for node in frame.graph.nodes if node.graphs])
        return self._fate_of_graph(frame), {node: self.fate(node, frame) for node in others}

    def _fate_of_graph(self, frame: Frame) -> Fate:
        if frame.owner is None:
            return "kept"
        node, outer = frame.owner
        fate = self.fate(node, outer)
        is_taken = fate == "branch" and _is(node, "If") and _is_decided(node, outer) and not frame.idle
        return self._fates[outer] if is_taken else fate

    def _may_be_fixed(self, name: str, frame: Frame) -> bool:
        """Only a named size is surely dynamic."""
        sizes = _type(name, frame).shape or ()
        return all(size in self._declared_sizes for size in sizes if isinstance(size, str))

    def _folding(self, frame: Frame) -> _Folding:
        """Folding a Shape also removes the nodes that computed only for it."""
        if frame in self._foldings:
            return self._foldings[frame]
        graph = frame.graph
        assert graph
        candidates = [node for node in graph.nodes if node.op in _REMOVABLE]
        shapes = {n for n in candidates if _is(n, "Shape") and self._may_be_fixed(n.inputs[0], frame)}
        folding = self._foldings[frame] = _Folding(shapes, _no_ops(candidates, frame) | shapes, set())
        pending = [name for node in shapes for name in node.inputs]
        pending += (name for node in graph.nodes if self._functions for name in self._measured_by(node))
        if pending:
            readers = Counter(chain(*map(_reads, graph.nodes), (value.name for value in graph.outputs)))
            producers = {name: node for node in graph.nodes for name in node.outputs}
            while pending:
                name = pending.pop()
                readers[name] -= 1
                if name and readers[name] <= 0 and name not in folding.measured:
                    folding.measured.add(name)
                    node = producers.get(name)
                    if (
                        node
                        and node not in shapes
                        and not any(readers[each] > 0 for each in node.outputs if each)
                    ):
                        folding.removed.add(node)
                        pending += _reads(node)
        return folding

    def _measured_by(self, call: Node) -> list[str]:
        """The arguments of which a function needs only the shape."""
        body = self._functions.get((call.domain, call.op))
        if body is None or body.graph is None or body not in self._foldings:
            return []
        pairs = zip(body.graph.inputs, call.inputs, strict=False)
        return [actual for formal, actual in pairs if formal.name in self._foldings[body].measured]

    def _varies(self, name: str, frame: Frame) -> bool:
        """Whether constant folding surely cannot know the value."""
        graph, (owner, outer) = frame.graph, frame.owner or (None, None)
        assert graph
        if name not in frame.facts.maps[0]:
            return bool(owner and owner.graphs and outer and self._varies(name, outer))
        if frame not in self._varying:
            varying = self._varying[frame] = {value.name for value in graph.inputs}
            if owner and outer and not owner.graphs:
                passed = zip(graph.inputs, owner.inputs, strict=False)
                varying &= {value.name for value, actual in passed if self._varies(actual, outer)}
            shapes = self._folding(frame).shapes
            for node in running_order(graph):
                if node not in shapes and any(each and self._varies(each, frame) for each in _reads(node)):
                    varying.update(node.outputs)
        return name in self._varying[frame]
