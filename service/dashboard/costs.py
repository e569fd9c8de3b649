"""Where a model's bytes and multiply-accumulates go."""

from collections import Counter
from dataclasses import dataclass

from audit.report import Description, GraphView
from service.dashboard.graphs.scopes import all_scopes


@dataclass(frozen=True, slots=True)
class Costs:
    bytes_by_layer: Counter[tuple[str, bool]]
    """By name, and whether that is a node's rather than a tensor's."""
    bytes_by_dtype: Counter[str]
    macs_by_layer: Counter[tuple[str, bool]]
    categories: dict[str, str]
    """Of each operator."""
    nodes: set[str]
    """The names that a link to the graph can lead to."""


def costs_of(report: Description, graph: GraphView | None) -> Costs:
    nodes = [node for scope in all_scopes(graph) for node in scope.graph["nodes"]] if graph else []
    costs = Costs(Counter(), Counter(), Counter(), {}, {node["name"] for node in nodes})
    for tensor in report["tensors"]:
        owner = tensor["node"] if tensor["node"] in costs.nodes else None
        costs.bytes_by_layer[owner or tensor["name"], bool(owner)] += tensor["bytes"]
        costs.bytes_by_dtype[tensor["dtype"]] += tensor["bytes"]
    for node in nodes:
        costs.categories[node["op"]] = node["category"]
        if node["macs"] and not node["graphs"]:
            costs.macs_by_layer[node["name"], True] += node["macs"]
    return costs
