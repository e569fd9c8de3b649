"""A stored graph in a compact form, from which any node and its neighbours are read without the rest."""

from __future__ import annotations

import json
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from audit.report import Dims, NodeEntry, Port
from service.dashboard.graphs.columns import Names, Records, nbytes_of
from service.dashboard.graphs.stream import JsonStream

BREAK = "\0"
"""Between an item's words. No stored text has it."""
_SCOPE_BYTES, _ENTRY_BYTES, _MACS_BYTES = 700, 200, 24
"""About what Python takes for a scope, for an entry of a small table, and on average for an item's MACs."""


@dataclass(eq=False, slots=True)
class Scope:
    """The main graph, a function or a subgraph."""

    name: str
    graph_path: str | None
    """The `graph` of a finding or a tensor. Early releases stored none."""
    items: Sequence[int]
    """By position: the nodes, then the inputs and outputs.

    An input for which a node stands (ncnn's Input, a Placeholder) is left out.
    """
    node_count: int
    inputs: Sequence[int]
    outputs: Sequence[int]
    span: range
    """Its items and those of all graphs inside it."""
    path: str = ""
    """Empty for the main graph, `f2` for a function, `7.1` for the second subgraph of node 7. They nest."""
    parent: Scope | None = None
    owner: int | None = None
    """The node that holds it. It then sees the values of its parent, which a function does not."""
    owner_name: str = ""
    number: int = 0
    """Its place in `scopes`."""

    @property
    def title(self) -> str:
        if self.owner is not None:
            return f"{self.owner_name}: {self.name}"
        return self.name if self.parent else "Main graph"

    @property
    def nodes(self) -> Sequence[int]:
        return self.items[: self.node_count]

    @property
    def trail(self) -> list[Scope]:
        return [*(self.parent.trail if self.parent else ()), self]


class Kind(NamedTuple):
    op: str
    """The operator, or `input` or `output`."""
    category: str | None
    """None for an input or an output."""


@dataclass(frozen=True, slots=True)
class Link:
    """A node, an input or an output, as a list shows it."""

    scope: Scope
    position: int
    name: str
    op: str


class GraphIndex:
    """Each node, input and output of any scope is an item, numbered in the order in which their texts end.

    So the items of a node's subgraphs come just before it. An input writes its value, and an output reads it.
    An index does not change once it is made, and threads share it.
    """

    def __init__(self, json_pieces: Iterable[bytes]) -> None:
        self.key = object()
        """For caches, which must not keep the index alive."""
        self.records: Records[Any] = Records()
        """A `NodeEntry` whose `graphs` are left out, or a `Port`."""
        self.words: Records[str] = Records()
        """The item's name, and for a node its operator, its outputs and its weights."""
        self.names, self.reads, self.writes, self.weights, self.after = (Names() for _ in range(5))
        """`names` has only those of nodes."""
        self.shape_numbers = array("i")
        """For each of `reads.keys`, its place in `shapes`."""
        self.kind_numbers, self.parameters = array("i"), array("q")
        self.macs: list[int] = []
        """0 for a node with subgraphs, whose nodes have their own."""
        self.inner: dict[int, list[Scope]] = {}
        """The subgraphs of the nodes that have any."""
        self.functions: list[Scope] = []
        self.docs: dict[str, str] = {}
        self._kinds: dict[tuple[str, str | None], int] = {}
        self._shapes: dict[tuple[int | str | None, ...] | None, int] = {}

        main = self._read_graph(JsonStream(json_pieces))
        columns = (self.records, self.words, self.names, self.reads, self.writes, self.weights, self.after)
        for column in columns:
            column.close()
        self.kinds = [Kind(*kind) for kind in self._kinds]
        self.shapes: list[Dims | None] = [None if shape is None else [*shape] for shape in self._shapes]
        self.scopes = [main, *self.functions]
        """Outer graphs first."""
        self.scope_numbers, self.positions = (array("i", [-1]) * len(self.macs) for _ in range(2))
        """An input that is left out of its scope's `items` has the position -1."""
        self._place_scopes()
        numbers = (self.shape_numbers, self.kind_numbers, self.parameters, self.scope_numbers, self.positions)
        self.nbytes = (
            sum(column.nbytes for column in columns)
            + nbytes_of(*numbers)
            + _MACS_BYTES * len(self.macs)
            + _SCOPE_BYTES * len(self.scopes)
            + _ENTRY_BYTES * (len(self.kinds) + len(self.shapes))
            + sum(map(len, self.docs.values()))
        )

    def _read_graph(self, stream: JsonStream) -> Scope:
        first, fields = len(self.macs), {}
        nodes, inputs, outputs = array("i"), array("i"), array("i")
        for key in stream.keys():  # noqa: SIM118
            if key == "nodes":
                nodes.extend(self._read_node(stream) for _ in stream.items())
            elif key == "inputs":
                inputs.extend(self._add_port(stream.value(), "input") for _ in stream.items())
            elif key == "outputs":
                outputs.extend(self._add_port(stream.value(), "output") for _ in stream.items())
            elif key == "functions":
                self.functions = [self._read_graph(stream) for _ in stream.items()]
            else:
                fields[key] = stream.value()
        self.docs |= fields.get("docs", {})
        shown = {self.writes.of(item)[0]: item for item in inputs}
        for item in nodes if shown else ():
            for value in self.writes.of(item):
                shown.pop(value, None)
        items, span = nodes + array("i", shown.values()) + outputs, range(first, len(self.macs))
        name = sys.intern(fields["name"])
        return Scope(name, fields.get("path"), items, len(nodes), inputs or (), outputs, span)

    def _read_node(self, stream: JsonStream) -> int:
        """A node with subgraphs may hold most of the model, so it is read field by field."""
        with suppress(json.JSONDecodeError):
            if not (node := stream.peek())["graphs"]:
                stream.skip()
                return self._add_node(node, [])
        node, inner = {"graphs": []}, []
        for key in stream.keys():  # noqa: SIM118
            if key == "graphs":
                inner = [self._read_graph(stream) for _ in stream.items()]
            else:
                node[key] = stream.value()
        return self._add_node(cast(NodeEntry, node), inner)

    def _add_node(self, node: NodeEntry, inner: list[Scope]) -> int:
        outputs = [edge["name"] for edge in node["outputs"]]
        weights = [weight["tensor"] for weight in node["weights"]]
        item = self._add(node, (node["op"], node["category"]), node["inputs"], outputs)
        self.words.append(BREAK.join((node["name"], node["op"], *outputs, *weights)))
        self.names.append([node["name"]])
        self.weights.append(weights)
        self.after.append(node["after"])
        self.parameters.append(node["parameters"])
        self.macs.append(0 if inner else node["macs"] or 0)
        for scope in inner:
            scope.owner, scope.owner_name = item, node["name"]
            self.inner[item] = inner
        return item

    def _add_port(self, port: Port, role: str) -> int:
        reads, writes = ([], [port["name"]]) if role == "input" else ([port], [])
        item = self._add(port, (role, None), reads, writes)
        self.words.append(port["name"])
        for column in (self.names, self.weights, self.after):
            column.append(())
        self.parameters.append(0)
        self.macs.append(0)
        return item

    def _add(
        self, record: object, kind: tuple[str, str | None], reads: Sequence[Port], writes: list[str]
    ) -> int:
        self.records.append(record)
        self.kind_numbers.append(self._kinds.setdefault(kind, len(self._kinds)))
        self.reads.append([value["name"] for value in reads])
        for value in reads:
            shape = None if value["shape"] is None else tuple(value["shape"])
            self.shape_numbers.append(self._shapes.setdefault(shape, len(self._shapes)))
        self.writes.append(writes)
        return len(self.kind_numbers) - 1

    def _place_scopes(self) -> None:
        for n, function in enumerate(self.functions):
            function.path, function.parent = f"f{n}", self.scopes[0]
        for number, scope in enumerate(self.scopes):
            scope.number = number
            for item in scope.inputs:
                self.scope_numbers[item] = number
            for position, item in enumerate(scope.items):
                self.scope_numbers[item], self.positions[item] = number, position
                for n, inner in enumerate(self.inner.get(item, ())):
                    inner.path, inner.parent = f"{scope.path}-{position}.{n}".lstrip("-"), scope
                    self.scopes.append(inner)

    def scope_of(self, item: int) -> Scope:
        return self.scopes[self.scope_numbers[item]]

    def kind_of(self, item: int) -> Kind:
        return self.kinds[self.kind_numbers[item]]

    def is_node(self, item: int) -> bool:
        return self.kind_of(item).category is not None

    def is_constant(self, item: int) -> bool:
        return self.kind_of(item).category == "data" and not self.reads.of(item) and item not in self.inner

    def order(self, item: int) -> tuple[int, int]:
        """Sorts the items of outer graphs first."""
        return self.scope_numbers[item], self.positions[item]

    def first_within(self, item: int) -> int:
        """From there up to the node come the items of its subgraphs."""
        return self.inner[item][0].span.start if item in self.inner else item

    def names_of(self, items: Iterable[int]) -> Iterator[str]:
        return (words.partition(BREAK)[0] for words in self.words.of(items))

    def links(self, items: Sequence[int]) -> list[Link]:
        return [
            Link(self.scope_of(item), self.positions[item], name, self.kind_of(item).op)
            for item, name in zip(items, self.names_of(items), strict=True)
        ]
