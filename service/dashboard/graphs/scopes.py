"""Follows values and calls through the graphs inside a model."""

from collections.abc import Iterable

from audit.report import NodeEntry
from service.dashboard.graphs.columns import key_of
from service.dashboard.graphs.index import GraphIndex, Scope
from store.errors import NotFound


def scope_at(index: GraphIndex, path: str) -> Scope:
    for scope in index.scopes:
        if scope.path == path:
            return scope
    raise NotFound("This model has no such subgraph.")


def maker_of(index: GraphIndex, scope: Scope, value: str, reader: int | None = None) -> int | None:
    """The node or input that gives the value, here or in a graph around.

    Where a name is written twice, it is the last before the node `reader`, or else the first.
    """
    writers = index.writes.holders(key_of(value), scope.span)
    own = [item for item in writers if index.scope_of(item) is scope and index.positions[item] >= 0]
    if own:
        return max((item for item in own if reader is None or item < reader), default=own[0])
    return maker_of(index, scope.parent, value) if scope.parent and scope.owner is not None else None


def readers_of(index: GraphIndex, scope: Scope, values: Iterable[str]) -> list[int]:
    """The nodes that read any of the values, in subgraphs too unless those have their own of that name."""
    readers: set[int] = set()
    for key in set(map(key_of, values)):
        owners = {index.scope_of(item) for item in index.writes.holders(key, scope.span)}
        for item in filter(index.is_node, index.reads.holders(key, scope.span)):
            seen = index.scope_of(item)
            while seen is not scope and seen not in owners and seen.parent and seen.owner is not None:
                seen = seen.parent
            if seen is scope:
                readers.add(item)
    # A node comes before those inside it.
    return sorted(readers, key=lambda item: (index.first_within(item), -item))


def nodes_within(index: GraphIndex, node: int) -> list[int]:
    """Those of its subgraphs, outer ones first."""
    nodes = [node]
    for found in nodes:
        for scope in index.inner.get(found, ()):
            nodes.extend(scope.nodes)
    return nodes[1:]


def called_by(index: GraphIndex, node: NodeEntry) -> list[Scope]:
    """The functions that a node names, as its operator or in an attribute."""
    names = {node["op"], *(f"{node['domain']}{joint}{node['op']}" for joint in (".", ":", "::"))}
    names |= {entry["value"] for entry in node["attributes"] if isinstance(entry["value"], str)}
    return [function for function in index.functions if function.name in names]
