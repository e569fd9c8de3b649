"""The graphs inside a model, each with a path that a URL can hold."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from audit.report import GraphEntry, GraphView, NodeEntry
from store.errors import NotFound


@dataclass(frozen=True, slots=True)
class Scope:
    path: str
    """Empty for the main graph, `f2` for a function, `7.1` for the second subgraph of node 7. They nest."""
    title: str
    graph: GraphEntry
    parent: Scope | None = None

    @property
    def trail(self) -> list[Scope]:
        return [*(self.parent.trail if self.parent else ()), self]

    def inner(self, position: int) -> list[Scope]:
        node = self.graph["nodes"][position]
        return [
            Scope(f"{self.path}-{position}.{n}".lstrip("-"), f"{node['name']}: {graph['name']}", graph, self)
            for n, graph in enumerate(node["graphs"])
        ]


def all_scopes(view: GraphView) -> Iterator[Scope]:
    """Outer graphs first."""
    main = Scope("", "Main graph", view)
    scopes = [main, *(Scope(f"f{n}", body["name"], body, main) for n, body in enumerate(view["functions"]))]
    for scope in scopes:
        yield scope
        for position, node in enumerate(scope.graph["nodes"]):
            if node["graphs"]:
                scopes.extend(scope.inner(position))


def scope_at(view: GraphView, path: str) -> Scope:
    for scope in all_scopes(view):
        if scope.path == path:
            return scope
    raise NotFound("This model has no such subgraph.")


def all_nodes(view: GraphView) -> Iterator[tuple[Scope, int, NodeEntry]]:
    for scope in all_scopes(view):
        for position, node in enumerate(scope.graph["nodes"]):
            yield scope, position, node


def nested_nodes(node: NodeEntry) -> Iterator[NodeEntry]:
    """The node, and all in its subgraphs."""
    nodes = [node]
    for found in nodes:
        yield found
        nodes.extend(inner for graph in found["graphs"] for inner in graph["nodes"])


def called_by(view: GraphView, node: NodeEntry) -> list[Scope]:
    """The functions that a node names, as its operator or in an attribute."""
    names = {node["op"], *(f"{node['domain']}{joint}{node['op']}" for joint in (".", ":", "::"))}
    names |= {entry["value"] for entry in node["attributes"] if isinstance(entry["value"], str)}
    return [Scope(f"f{n}", f["name"], f) for n, f in enumerate(view["functions"]) if f["name"] in names]
