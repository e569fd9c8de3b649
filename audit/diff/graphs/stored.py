"""A stored graph view in the graph form again, as far as a comparison needs it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from audit.report import Description, GraphEntry, GraphView, NodeEntry
from parsers.model import Attribute, Graph, Model, Node, Operator, Setting, Tensor, Value

_Kinds = dict[tuple[str, ...], tuple[str, str, Operator, tuple[str, ...]]]
"""What many nodes have in common, held once."""


def _setting(value: Any) -> Setting:
    setting: Setting = tuple(map(_setting, value)) if isinstance(value, list) else value
    return setting


def _node(node: NodeEntry, tensors: Mapping[str, Tensor], kinds: _Kinds) -> Node:
    key = node["op"], node["domain"], node["category"], *[edge["argument"] or "" for edge in node["inputs"]]
    if key not in kinds:
        kinds[key] = key[0], key[1], Operator(key[2]), key[3:]
    op, domain, operator, arguments = kinds[key]
    return Node(
        node["name"],
        op,
        inputs=tuple(edge["name"] for edge in node["inputs"]),
        outputs=tuple(edge["name"] for edge in node["outputs"]),
        attributes=tuple(
            Attribute(a["name"], _setting(a["value"]), a["default"], a["label"]) for a in node["attributes"]
        ),
        weights=tuple(Value(w["argument"] or "", tensor=tensors.get(w["tensor"])) for w in node["weights"]),
        graphs=tuple(_graph(graph, tensors, kinds) for graph in node["graphs"]),
        after=tuple(node["after"]),
        operator=operator,
        domain=domain,
        input_names=arguments,
        fused=tuple(node["fused"]),
    )


def _graph(graph: GraphEntry, tensors: Mapping[str, Tensor], kinds: _Kinds) -> Graph:
    return Graph(
        graph["name"],
        tuple(_node(node, tensors, kinds) for node in graph["nodes"]),
        tuple(Value(port["name"]) for port in graph["inputs"]),
        tuple(Value(port["name"]) for port in graph["outputs"]),
    )


def stored_model(view_of: Callable[[str], GraphView | None], description: Description) -> Model | None:
    """It has no files, and its tensors have no data."""
    if not (view := view_of(description["entry"] or "")):
        return None
    tensors = {
        t["name"]: Tensor(t["name"], t["dtype"], tuple(t["shape"]), t["bytes"], None)
        for t in description["tensors"]
    }
    kinds: _Kinds = {}
    graph, *functions = (_graph(entry, tensors, kinds) for entry in (view, *view["functions"]))
    return Model(description["format"], (), graph, tuple(tensors.values()), functions=tuple(functions))
