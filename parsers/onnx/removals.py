"""The nodes that ONNX Runtime may remove before it seeks kernels. In doubt, a node counts as removed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from parsers.model import Graph, Node
from parsers.onnx.folding import NOTHING, Fact
from parsers.onnx.inference import Frame
from parsers.onnx.order import captured, running_order
from parsers.operators.dims import shapes_differ
from parsers.runtimes.ort.nodes import Fate

Facts = Mapping[str, Fact]

ALWAYS_REMOVED = frozenset(("Constant", "Dropout", "Identity"))


def _reads(node: Node) -> Iterable[str]:
    return (*node.inputs, *captured(node)) if node.graphs else node.inputs


def _is_fixed_shape(node: Node, facts: Facts) -> bool:
    """Whether the node is a Shape that may be folded. Only a named size is surely dynamic."""
    if node.op != "Shape" or node.domain or not node.outputs:
        return False
    return not any(isinstance(size, str) for size in facts.get(node.outputs[0], NOTHING).type.content or ())


def _changes_nothing(node: Node, facts: Facts) -> bool:
    if node.op not in ("Cast", "Expand") or not (node.inputs and node.outputs):
        return node.op in ALWAYS_REMOVED
    before, after = (facts.get(names[0], NOTHING).type for names in (node.inputs, node.outputs))
    return before.dtype == after.dtype and not shapes_differ(before.shape, after.shape)


def _removed_nodes(graph: Graph, facts: Facts) -> set[Node]:
    """Those that change nothing, a fixed Shape, and what is computed only for such a Shape."""
    removed = {node for node in graph.nodes if not node.domain and _changes_nothing(node, facts)}
    shapes = {node for node in graph.nodes if _is_fixed_shape(node, facts)}
    needed = {value.name for value in graph.outputs}
    measured: set[str] = set()
    for node in reversed(running_order(graph)) if shapes else ():
        if node in shapes or (needed.isdisjoint(node.outputs) and not measured.isdisjoint(node.outputs)):
            removed.add(node)
            measured.update(filter(None, _reads(node)))
        else:
            needed.update(filter(None, _reads(node)))
    return removed


class Removals:
    def __init__(self) -> None:
        self._removed: dict[Frame, tuple[set[Node], Fate]] = {}
        self._varying: dict[Frame, set[str]] = {}

    def fate(self, node: Node, frame: Frame) -> Fate:
        if frame not in self._removed:
            assert frame.graph
            facts = frame.facts if frame.owner else frame.facts.maps[0]
            self._removed[frame] = _removed_nodes(frame.graph, facts), self._fate_of_graph(frame)
        removed, fate = self._removed[frame]
        return (
            "removed"
            if node in removed
            else "branch"
            if fate == "kept" and self._folds(node, frame)
            else fate
        )

    def _folds(self, node: Node, frame: Frame) -> bool:
        """Whether the node is an If that the runtime may replace by one of its branches."""
        if node.op != "If" or node.domain or not node.inputs:
            return False
        known = frame.facts.get(node.inputs[0], NOTHING).type.content
        return known in ((0,), (1,)) or not self._varies(node.inputs[0], frame)

    def _fate_of_graph(self, frame: Frame) -> Fate:
        if frame.owner is None:
            return "kept"
        node, outer = frame.owner
        fate = self.fate(node, outer)
        if fate == "branch" and not frame.idle and self._removed[outer][1] == "kept":
            taken = outer.facts.get(node.inputs[0], NOTHING).type.content in ((0,), (1,))
            return "kept" if taken else fate
        return fate

    def _varies(self, name: str, frame: Frame) -> bool:
        """Whether constant folding surely cannot know the value."""
        graph, (owner, outer) = frame.graph, frame.owner or (None, None)
        assert graph
        if name not in frame.facts.maps[0]:
            return bool(owner and owner.graphs and outer) and self._varies(name, outer or frame)
        if frame not in self._varying:
            varying = self._varying[frame] = {value.name for value in graph.inputs}
            if owner and outer and not owner.graphs:
                passed = zip(graph.inputs, owner.inputs, strict=False)
                varying &= {value.name for value, actual in passed if self._varies(actual, outer)}
            for node in running_order(graph):
                if not _is_fixed_shape(node, frame.facts) and any(
                    self._varies(n, frame) for n in _reads(node)
                ):
                    varying.update(node.outputs)
        return name in self._varying[frame]
