"""Writes graphs, summaries and tensors as the plain data of a report."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from audit.findings import empty_summary
from audit.places import graph_paths
from audit.report import (
    ArchitectureEntry,
    AttributeEntry,
    Edge,
    GraphEntry,
    GraphView,
    NodeEntry,
    Port,
    Summary,
    TensorEntry,
    WeightLink,
)
from audit.shapes import Shapes
from audit.statistics.figures import Figures
from parsers.limits import MAX_SIZE
from parsers.model import UNKNOWN, Graph, Model, Node, Setting, Tensor, Trait, Type, Value
from parsers.operators.dims import merge
from parsers.phrases import clipped

_NAME_LENGTH = 200
_SETTING_ITEMS = 256
_SETTING_LENGTH = 2000


def tensor_entry(tensor: Tensor, figures: Figures, graph: str | None) -> TensorEntry:
    return {
        "name": tensor.name,
        "dtype": tensor.dtype,
        "shape": list(map(int, tensor.shape)),
        "count": min(max(tensor.count, 0), MAX_SIZE),
        "bytes": min(max(tensor.nbytes, 0), MAX_SIZE),
        "min": figures.min,
        "max": figures.max,
        "mean": figures.mean,
        "std": figures.std,
        "zeros": figures.zeros,
        "nan": figures.nan,
        "inf": figures.inf,
        "histogram": figures.histogram,
        "fingerprint": figures.fingerprint,
        "role": tensor.role,
        "encoding": tensor.encoding.name if tensor.encoding else None,
        "node": tensor.node,
        "graph": graph,
        "file": tensor.file,
        "offset": tensor.offset if tensor.offset is not None and abs(tensor.offset) <= MAX_SIZE else None,
    }


def _port(name: str, found: Type) -> Port:
    shape = found.reported_shape()
    return Port(name=name, dtype=found.dtype, shape=None if shape is None else list(shape))


def _ports(values: Iterable[Value], types: Mapping[str, Type]) -> list[Port]:
    """The declared name of a dynamic size is kept; a declared size gives way to a computed one."""
    ports = []
    for value in values:
        found = types.get(value.name, UNKNOWN)
        ports.append(_port(value.name, merge(found, value.type)))
    return ports


def _counted(graphs: Iterable[Graph]) -> Counter[str]:
    return Counter(
        [n.op for graph in graphs for n in graph.nodes if not (n.traits and Trait.UNCOUNTED in n.traits)]
    )


def summarise(model: Model, shapes: Shapes, tensors: list[TensorEntry]) -> Summary:
    summary = empty_summary()
    summary["opsets"], summary["ir_version"] = dict(model.opsets), model.ir_version
    graph = model.graph
    if graph or tensors or not model.problems:
        summary["parameters"] = min(sum(tensor["count"] for tensor in tensors), MAX_SIZE)
        summary["weight_bytes"] = min(sum(tensor["bytes"] for tensor in tensors), MAX_SIZE)
    if graph:
        own = _counted([graph])
        summary["nodes"] = own.total()
        summary["ops"] = dict((own + _counted(islice(graph.walk(), 1, None))).most_common())
        summary["macs"] = shapes.total(graph)
        summary["inputs"] = _ports(graph.inputs, shapes.types[graph])
        summary["outputs"] = _ports(graph.outputs, shapes.types[graph])
    bodies = (inner for function in model.functions for inner in function.walk())
    nested = Counter(n.op for n in (graph.nodes if graph else ()) if n.traits and Trait.NESTED in n.traits)
    summary["function_ops"] = dict((_counted(bodies) + nested).most_common())
    if model.runtime_graph:
        summary["runtime_ops"] = dict(_counted([model.runtime_graph]).most_common())
    return summary


def _setting(value: Setting) -> Any:
    """JSON has no NaN or infinity, and a long list belongs in a tensor."""
    if isinstance(value, tuple):
        rest = [f"{len(value) - _SETTING_ITEMS:,} more"] if len(value) > _SETTING_ITEMS else []
        return [*map(_setting, value[:_SETTING_ITEMS]), *rest]
    if isinstance(value, str) and len(value) > _SETTING_LENGTH:
        return value[:_SETTING_LENGTH] + "..."
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _node(
    node: Node,
    shapes: Shapes,
    types: Mapping[str, Type],
    stored: Mapping[str, Tensor],
    paths: Mapping[Graph, str],
) -> NodeEntry:
    arguments = node.input_names or node.operator.inputs
    inputs = []
    weights = [(weight.name or None, weight.tensor) for weight in node.weights if weight.tensor]
    for position, name in enumerate(node.inputs):
        argument = arguments[min(position, len(arguments) - 1)] or None if arguments else None
        if name in stored:
            weights.append((argument, stored[name]))
        elif name:
            inputs.append(Edge(**_port(name, types.get(name, UNKNOWN)), argument=argument))
    return NodeEntry(
        name=node.name,
        op=node.op,
        domain=node.domain,
        category=node.operator.category,
        inputs=inputs,
        outputs=[
            Edge(**_port(name, types.get(name, UNKNOWN)), argument=None) for name in node.outputs if name
        ],
        after=list(node.after),
        weights=[WeightLink(argument=argument, tensor=tensor.name) for argument, tensor in weights],
        attributes=[
            AttributeEntry(name=a.name, value=_setting(a.value), default=a.default, label=a.label)
            for a in node.attributes
        ],
        fused=list(node.fused),
        parameters=min(sum(max(tensor.count, 0) for tensor in {tensor for _, tensor in weights}), MAX_SIZE),
        macs=shapes.macs.get(node, 0),
        graphs=[_graph(graph, shapes, stored, paths) for graph in node.graphs],
    )


def _graph(
    graph: Graph, shapes: Shapes, outer: Mapping[str, Tensor], paths: Mapping[Graph, str]
) -> GraphEntry:
    types = shapes.types.get(graph, {})
    read = (
        {name for inner in graph.walk() for node in inner.nodes for name in node.inputs} if outer else set()
    )
    own = {value.name for value in graph.inputs} | {name for node in graph.nodes for name in node.outputs}
    stored = {name: outer[name] for name in read - own if name in outer}
    stored |= {value.name: value.tensor for value in graph.initializers if value.tensor}
    return GraphEntry(
        name=graph.name,
        path=paths[graph],
        inputs=_ports(graph.inputs, types),
        outputs=_ports(graph.outputs, types),
        nodes=[_node(node, shapes, types, stored, paths) for node in graph.nodes],
    )


def graph_view(graph: Graph, model: Model, shapes: Shapes) -> GraphView:
    graphs = (inner for root in (graph, *model.functions) for inner in root.walk())
    paths = graph_paths(graph, model.functions)
    return GraphView(
        **_graph(graph, shapes, {}, paths),
        functions=[_graph(function, shapes, {}, paths) for function in model.functions],
        docs={node.op: node.operator.doc for inner in graphs for node in inner.nodes if node.operator.doc},
    )


def architecture_entry(model: Model) -> ArchitectureEntry | None:
    if (known := model.architecture) is None:
        return None
    return ArchitectureEntry(
        name=clipped(known.name, _NAME_LENGTH),
        model_type=known.model_type and clipped(known.model_type, _NAME_LENGTH),
        checked=known.checked,
        reason=known.reason,
    )


def template_digests(model: Model) -> dict[str, str]:
    return {
        clipped(name, _NAME_LENGTH): hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
        for name, text in model.chat_templates.items()
    }
