"""A model's graphs as one list of vertices, joined by data flow and not by names."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from audit.places import graph_paths
from parsers.model import Graph, Model, Node, Tensor, Value


@dataclass(slots=True, eq=False)
class Vertex:
    """A node, or an input or output of a graph."""

    name: str
    op: str
    path: str
    """Of its graph."""
    scope: Hashable
    """Its graph's place in the model, without the names of nodes: a function, then `body`, and so on."""
    kind: Hashable
    node: Node | None = None
    inputs: dict[str, Input] = field(default_factory=dict)
    """By what the operator calls them."""
    sources: list[tuple[int, str, Vertex]] = field(default_factory=list)
    """The output that it reads, as which input, and of which vertex."""
    readers: list[tuple[int, str, Vertex]] = field(default_factory=list)
    """The output that is read, and as which input of which vertex."""
    partner: Vertex | None = None
    label: int = -1
    """Equal for the same operator, settings and stored tensors."""
    forward: int = -1
    """Equal for vertices that compute the same from the model's inputs."""
    backward: int = -1
    """Equal for vertices that lead to the model's outputs in the same way."""


class Output(NamedTuple):
    vertex: Vertex
    position: int


Input: TypeAlias = Output | Tensor
_Values: TypeAlias = ChainMap[str, Input]


def _constant(node: Node) -> Tensor | None:
    """A node that only holds a tensor is no different from an initializer."""
    is_holder = node.operator.category == "data" and len(node.weights) == 1 and not node.inputs
    return node.weights[0].tensor if is_holder and node.outputs else None


def _slots(arguments: Iterable[str]) -> Iterator[str]:
    """Those that repeat are numbered from the second on."""
    seen: Counter[str] = Counter()
    for argument in arguments:
        seen[argument] += 1
        yield argument if seen[argument] == 1 else f"{argument} {seen[argument]}"


class _Flattener:
    def __init__(self, model: Model) -> None:
        self.vertices: list[Vertex] = []
        self._paths = graph_paths(model.graph, model.functions)
        self._slots: dict[tuple[object, ...], list[str]] = {}
        self._kinds: dict[Hashable, Hashable] = {}
        """Each is held once."""

    def _ports(
        self, op: str, values: Sequence[Value], others: Sequence[Value], path: str, scope: Hashable
    ) -> list[Vertex]:
        """A port is known by its name if the other model has that too, else by its position."""
        shared, unnamed, ports = {value.name for value in others}, 0, []
        for value in values:
            unnamed += value.name not in shared
            kind = (scope, op, value.name if value.name in shared else unnamed)
            ports.append(Vertex(value.name, op, path, scope, kind))
        self.vertices += ports
        return ports

    def _slots_of(self, node: Node) -> list[str]:
        arguments = node.input_names or node.operator.inputs or ("",)
        weights = tuple(weight.name or "weight" for weight in node.weights) if node.weights else ()
        key = (arguments, len(node.inputs), weights)
        if (slots := self._slots.get(key)) is None:
            named = (arguments[min(n, len(arguments) - 1)] or "input" for n in range(len(node.inputs)))
            slots = self._slots[key] = list(_slots((*named, *weights)))
        return slots

    def graph(
        self, graph: Graph, scope: Hashable, outer: _Values, other: Graph | None = None
    ) -> list[Vertex]:
        """Gives the vertices of its outputs. `other` is its counterpart, where callers use ports' names."""
        path = self._paths[graph]
        ports = self._ports("input", graph.inputs, other.inputs if other else (), path, scope)
        fed = {port.name: Output(port, 0) for port in ports}
        own: dict[str, Input] = {value.name: value.tensor for value in graph.initializers if value.tensor}
        own |= fed
        vertices: list[tuple[Node, Vertex, list[Output]]] = []
        for node in graph.nodes:
            if tensor := _constant(node):
                own.setdefault(node.outputs[0], tensor)
                continue
            kind = (scope, node.domain, node.op, None)
            vertex = Vertex(node.name, node.op, path, scope, self._kinds.setdefault(kind, kind), node)
            made = []
            for position, name in enumerate(node.outputs):
                made.append(Output(vertex, position))
                own.setdefault(name, made[-1])
            vertices.append((node, vertex, made))
        values, by_name = outer.new_child(own), {node.name: vertex for node, vertex, _ in vertices}
        for node, vertex, made in vertices:
            slots = iter(self._slots_of(node))
            for name, slot in zip(node.inputs, slots, strict=False):
                if name and (given := own.get(name) or outer.get(name)):
                    vertex.inputs[slot] = given
            for weight in node.weights:
                slot = next(slots)
                if weight.tensor:
                    vertex.inputs[slot] = weight.tensor
            # ncnn's Input and TensorFlow's Placeholder stand for an input of the graph.
            if not node.inputs and node.outputs and node.outputs[0] in fed:
                vertex.inputs["fed"] = fed[node.outputs[0]]
            for number, name in enumerate(node.after, 1):
                if name in by_name:
                    vertex.inputs[f"control input {number}"] = Output(by_name[name], 0)
            for inner in node.graphs:
                for number, port in enumerate(self.graph(inner, (scope, inner.name), values), 1):
                    vertex.inputs[f"{inner.name} output {number}"] = Output(port, 0)
            # Where a name is written twice, later nodes read the later value.
            own.update(zip(node.outputs, made, strict=True))
            self.vertices.append(vertex)
        outputs = self._ports("output", graph.outputs, other.outputs if other else (), path, scope)
        for port in outputs:
            if port.name in values:
                port.inputs["source"] = values[port.name]
        return outputs


def flatten(model: Model, other: Model) -> list[Vertex]:
    """Each vertex comes after those that it reads. Cycles, and what follows them, come last."""
    flattener = _Flattener(model)
    if model.graph:
        flattener.graph(model.graph, None, ChainMap(), other.graph)
    for function in model.functions:
        flattener.graph(function, function.name, ChainMap())
    for vertex in flattener.vertices:
        for slot, given in vertex.inputs.items():
            if isinstance(given, Output):
                vertex.sources.append((given.position, slot, given.vertex))
                given.vertex.readers.append((given.position, slot, vertex))
    waiting = {vertex: len(vertex.sources) for vertex in flattener.vertices}
    ordered = [vertex for vertex, count in waiting.items() if not count]
    for vertex in ordered:
        for _, _, reader in vertex.readers:
            waiting[reader] -= 1
            if not waiting[reader]:
                ordered.append(reader)
    return ordered + [vertex for vertex, count in waiting.items() if count]
