"""The main graph as a runtime rewrites it on loading: constants folded, no-ops removed, activations fused."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from parsers.model import Attribute, Graph, Node, Operator, Result, Trait, Value
from parsers.onnx.order import captured, defined
from parsers.onnx.tensors import small_values

_FLOAT32_MAX = 3.4028235e38
_ALIAS = Operator(
    "shape",
    "Gives a value a second name. It costs nothing.",
    ("input",),
    rule=lambda _, types, __: Result(types),
)


def _of(nodes: Iterable[Node], *ops: str) -> list[Node]:
    named = [node for node in nodes if node.op in ops]
    return [node for node in named if not node.domain and node.inputs and node.inputs[0] and node.outputs]


class _Aliases:
    """The outputs of removed nodes, each standing for an earlier value."""

    def __init__(self, contested: set[str]) -> None:
        self.sources: dict[str, str] = {}
        self._contested = contested

    def root(self, name: str) -> str:
        if name not in self.sources:
            return name
        path = []
        while name in self.sources:
            path.append(name)
            name = self.sources[name]
        self.sources.update(dict.fromkeys(path, name))
        return name

    def remove(self, node: Node) -> bool:
        """False for a node that closes a cycle or shares its output, in a graph that cannot run anyway."""
        source, name = self.root(node.inputs[0]), node.outputs[0]
        if source == name or name in self._contested:
            return False
        if name:
            self.sources[name] = source
        return True

    def readers(self, nodes: Iterable[Node], pinned: Iterable[str]) -> Counter[str]:
        return Counter(map(self.root, (*pinned, *(name for node in nodes for name in node.inputs))))


def _drops_nothing(node: Node, stored: Mapping[str, Value], aliases: _Aliases, readers: Counter[str]) -> bool:
    if any(name and readers[name] for name in node.outputs[1:]):
        return False
    if len(node.inputs) < 3 or not node.inputs[2]:
        return True
    mode = stored.get(aliases.root(node.inputs[2]))
    return mode is not None and mode.type.content == (0,)


def _bounds(clip: Node, stored: Mapping[str, Value], aliases: _Aliases) -> tuple[float, ...] | None:
    if len(clip.inputs) == 1:
        return clip.setting("min", -_FLOAT32_MAX), clip.setting("max", _FLOAT32_MAX)
    values = (stored.get(aliases.root(name)) for name in clip.inputs[1:])
    found = [small_values(value.tensor) if value and value.tensor else None for value in values]
    bounds = tuple(float(numbers[0]) for numbers in found if numbers and len(numbers) == 1)
    return bounds if len(bounds) == len(found) == 2 else None


def _fused(nodes: list[Node], stored: Mapping[str, Value], aliases: _Aliases, pinned: set[str]) -> list[Node]:
    convolutions = {node.outputs[0]: node for node in _of(nodes, "Conv") if len(node.outputs) == 1}
    if not convolutions:
        return nodes
    readers = aliases.readers(nodes, pinned)
    changes: dict[Node, Node | None] = {}
    for node in _of(nodes, "Relu", "Sigmoid", "Clip"):
        source = aliases.root(node.inputs[0])
        bounds = _bounds(node, stored, aliases) if node.op == "Clip" and source in convolutions else ()
        if source in convolutions and readers[source] == 1 and bounds is not None:
            convolution = convolutions[source]
            attributes = convolution.attributes + (
                (Attribute("activation_params", bounds),) if bounds else ()
            )
            changes[convolution] = replace(
                convolution, outputs=node.outputs, attributes=attributes, fused=(node.op,)
            )
            changes[node] = None
    return [changed for node in nodes if (changed := changes.get(node, node))]


def _renamed(node: Node, names: Mapping[str, str], inner_names: Mapping[str, str]) -> Node:
    if node.graphs and not inner_names.keys().isdisjoint(captured(node)):
        graphs = tuple(
            replace(graph, nodes=tuple(_renamed(inner, inner_names, inner_names) for inner in graph.nodes))
            for graph in node.graphs
        )
        node = replace(node, graphs=graphs)
    if names.keys().isdisjoint(node.inputs) and names.keys().isdisjoint(node.outputs):
        return node
    inputs, outputs = (tuple(names.get(name, name) for name in side) for side in (node.inputs, node.outputs))
    return replace(node, inputs=inputs, outputs=outputs)


def _with_public_names(
    graph: Graph, nodes: list[Node], aliases: _Aliases, inner_reads: set[str]
) -> list[Node]:
    """A value takes the name of the output that stood for it. Any further name that is needed is glued on."""
    outputs = dict.fromkeys(value.name for value in graph.outputs)
    local = set[str]().union(
        *(defined(inner) for node in nodes for held in node.graphs for inner in held.walk())
    )
    free = {name for node in nodes for name in node.outputs} - outputs.keys() - local
    public: dict[str, str] = {}
    for name in outputs:
        if aliases.root(name) in free and name not in local:
            public.setdefault(aliases.root(name), name)
    names = public | {name: public.get(root := aliases.root(name), root) for name in list(aliases.sources)}
    inner_names = {old: new for old, new in names.items() if old not in local and new not in local}
    glue = [
        Node(old, "Identity", (new,), (old,), operator=_ALIAS, traits=Trait.UNCOUNTED | Trait.SHARED_NAME)
        for old, new in names.items()
        if old != new and (old in outputs or (old in inner_reads and old not in inner_names))
    ]
    return [_renamed(node, names, inner_names) for node in nodes] + glue


def _contested(graph: Graph, nodes: Iterable[Node], stored: Iterable[str]) -> set[str]:
    """The names that are defined more than once."""
    made = Counter([name for node in nodes for name in node.outputs if name])
    made.update([*stored, *(value.name for value in graph.inputs)])
    return {name for name, count in made.items() if count > 1}


def runtime_view(graph: Graph) -> Graph:
    stored = {value.name: value for value in graph.initializers}
    nodes = []
    for node in graph.nodes:
        if node.weights:
            for name in node.outputs[:1]:
                stored[name] = Value(name, node.weights[0].type, node.weights[0].tensor)
        else:
            nodes.append(node)
    identities, dropouts = _of(nodes, "Identity"), _of(nodes, "Dropout")
    aliases = _Aliases(_contested(graph, nodes, stored) if identities or dropouts else set())
    inner_reads = set[str]().union(*[captured(node) for node in nodes if node.graphs])
    pinned = inner_reads | {value.name for value in graph.outputs}

    removed = {node for node in identities if aliases.remove(node)}
    if dropouts:
        readers = aliases.readers((node for node in nodes if node not in removed), pinned)
        removed |= {n for n in dropouts if _drops_nothing(n, stored, aliases, readers) and aliases.remove(n)}
    nodes = [node for node in nodes if node not in removed]
    nodes = _fused(nodes, stored, aliases, pinned)
    if aliases.sources:
        nodes = _with_public_names(graph, nodes, aliases, inner_reads)
    return replace(graph, nodes=tuple(nodes), initializers=tuple(stored.values()))
