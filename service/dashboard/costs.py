"""Where a model's bytes and multiply-accumulates go."""

import heapq
from array import array
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from audit.report import TensorEntry
from service.dashboard.graphs.index import GraphIndex

_TOP = 8


class Layer(NamedTuple):
    """A node, or a tensor that belongs to none."""

    name: str
    is_node: bool
    graph: str | None = None


class Ranking(NamedTuple):
    top: list[tuple[Layer, int]]
    total: int
    """Of all layers."""


@dataclass(frozen=True, slots=True)
class Costs:
    bytes_by_layer: Ranking
    bytes_by_dtype: Counter[str]
    macs_by_layer: Ranking
    categories: dict[str, str | None]
    """Of each operator."""
    nodes: Container[str | None]
    """The names that a link to the graph can lead to."""


def costs_of(tensors: Iterable[TensorEntry], graph: GraphIndex | None) -> Costs:
    nodes: Container[str | None] = graph.names if graph else ()
    macs, categories = _node_costs(graph) if graph else (Ranking([], 0), {})
    by_layer, by_dtype = Counter[Layer](), Counter[str]()
    for tensor in tensors:
        owner = tensor["node"] if tensor["node"] in nodes else None
        layer = Layer(owner, True, tensor.get("graph")) if owner else Layer(tensor["name"], False)
        by_layer[layer] += tensor["bytes"]
        by_dtype[tensor["dtype"]] += tensor["bytes"]
    return Costs(Ranking(by_layer.most_common(_TOP), by_layer.total()), by_dtype, macs, categories, nodes)


def _node_costs(graph: GraphIndex) -> tuple[Ranking, dict[str, str | None]]:
    """The MACs, and each operator's category. Nodes of one name in one graph count as the first of them."""
    categories, macs, firsts = {}, list(graph.macs), array("i")
    repeated: dict[tuple[int, str | None], int] = {}
    for scope in graph.scopes:
        for node in scope.nodes:
            op, category = graph.kind_of(node)
            categories[op] = category
            if not macs[node]:
                continue
            (name,) = graph.names.of(node)
            is_repeated = len(graph.names.holders(name)) > 1
            if is_repeated and (first := repeated.setdefault((name, scope.graph_path), node)) != node:
                macs[first] += macs[node]
            else:
                firsts.append(node)
    nodes = heapq.nlargest(_TOP, firsts, key=macs.__getitem__)
    layers = (Layer(link.name, True, link.scope.graph_path) for link in graph.links(nodes))
    top = [(layer, macs[node]) for layer, node in zip(layers, nodes, strict=True)]
    return Ranking(top, sum(graph.macs)), categories
