"""What a node reads, its subgraphs included, and an order in which a graph can run."""

from __future__ import annotations

from collections.abc import Sequence

from parsers.model import Graph, Node


def defined(graph: Graph) -> set[str]:
    names = {value.name for value in (*graph.inputs, *graph.initializers)}
    return names.union(*(node.outputs for node in graph.nodes))


def captured(node: Node) -> set[str]:
    """The outer names that a node's subgraphs read."""
    names: set[str] = set()
    for graph in node.graphs:
        read = {value.name for value in graph.outputs}
        for inner in graph.nodes:
            read.update(inner.inputs, captured(inner) if inner.graphs else ())
        names |= read - defined(graph)
    return names - {""}


def _is_sorted(nodes: Sequence[Node]) -> bool:
    """Whether no node makes a value that it or an earlier node reads."""
    read: set[str] = set()
    for node in nodes:
        read.update(node.inputs)
        if node.graphs:
            read |= captured(node)
        if not read.isdisjoint(node.outputs) and not read.isdisjoint(filter(None, node.outputs)):
            return False
    return True


def running_order(graph: Graph) -> Sequence[Node]:
    """Each node after those that it needs. A cycle is entered at some node, whose input is then unknown."""
    nodes = graph.nodes
    if _is_sorted(nodes):
        return nodes
    producers = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    reads = [(*node.inputs, *sorted(captured(node))) if node.graphs else node.inputs for node in nodes]
    order: list[Node] = []
    entered = [False] * len(nodes)
    pending = [(index, False) for index in reversed(range(len(nodes)))]
    while pending:
        index, ready = pending.pop()
        if ready:
            order.append(nodes[index])
        elif not entered[index]:
            entered[index] = True
            pending.append((index, True))
            pending.extend((producers[name], False) for name in reads[index] if name in producers)
    return order
