"""A model's own functions: which are called, whether any calls itself, and what a call binds."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import AttributeProto, FunctionProto, NodeProto

from parsers.model import Graph, Node, Type
from parsers.onnx.elements import DTYPE_OF
from parsers.onnx.folding import NOTHING, Fact
from parsers.onnx.graphs import subgraphs
from parsers.onnx.schemas import Form, Forms, FunctionKey, domain_of
from parsers.onnx.values import text
from parsers.operators.dims import typed
from parsers.problems import Problem, RuleId


class Function(NamedTuple):
    graph: Graph
    forms: Forms
    defaults: dict[str, AttributeProto]


def _callees(
    nodes: Iterable[NodeProto], functions: Mapping[FunctionKey, FunctionProto]
) -> Iterator[FunctionKey]:
    for node in nodes:
        key = (domain_of(node.domain), text(node.op_type), text(node.overload))
        if key in functions:
            yield key
        for _, graph in subgraphs(node):
            yield from _callees(graph.node, functions)


def called(
    nodes: Iterable[NodeProto], functions: Mapping[FunctionKey, FunctionProto]
) -> tuple[set[FunctionKey], list[Problem]]:
    """The functions that the nodes can reach, and the problem if any function leads back to itself."""
    if not functions:
        return set(), []
    callees = {key: sorted(set(_callees(function.node, functions))) for key, function in functions.items()}
    reached = set(_callees(nodes, functions))
    pending = list(reached)
    while pending:
        fresh = set(callees[pending.pop()]) - reached
        reached |= fresh
        pending.extend(fresh)
    try:
        graphlib.TopologicalSorter(callees).prepare()
    except graphlib.CycleError as error:
        names = [name for _, name, _ in reversed(error.args[1])]
        path = " -> ".join(names if len(names) < 10 else [*names[:8], "...", names[0]])
        message = f"The function {names[0]} calls itself: {path}."
        return reached, [Problem(RuleId.CYCLE, message, node=names[0])]
    return reached, []


def bound_node(
    node: Node,
    proto: NodeProto,
    forms: Forms,
    arguments: Mapping[str, AttributeProto],
    omitted: frozenset[str],
) -> tuple[Node, NodeProto, Form]:
    """A node of a function's body with the attributes of one call, and without the inputs that it omits."""
    inputs = tuple("" if name in omitted else name for name in node.inputs)
    bound = NodeProto()
    bound.CopyFrom(proto)
    for slot, name in enumerate(inputs):
        if not name:
            bound.input[slot] = ""
    del bound.attribute[:]
    for attribute in proto.attribute:
        if not attribute.ref_attr_name:
            bound.attribute.append(attribute)
        elif argument := arguments.get(text(attribute.ref_attr_name)):
            bound.attribute.append(argument)
            bound.attribute[-1].name = text(attribute.name)
    form = forms.of(bound, inputs, node.outputs)
    return replace(node, inputs=inputs, attributes=form.attributes), bound, form


def caller_constant(proto: NodeProto, arguments: Mapping[str, AttributeProto]) -> Fact:
    """The value of a Constant node that takes it from the caller."""
    value = arguments.get(text(proto.attribute[0].ref_attr_name)) if proto.attribute else None
    if value is None:
        return NOTHING
    match value.type:
        case AttributeProto.INT:
            return Fact(Type("int64", (), (value.i,)))
        case AttributeProto.INTS:
            return Fact(typed("int64", (len(value.ints),), value.ints))
        case AttributeProto.FLOAT:
            return Fact(Type("float32", ()), np.float32(value.f).tobytes())
        case AttributeProto.FLOATS:
            return Fact(Type("float32", (len(value.floats),)))
        case AttributeProto.TENSOR if min(value.t.dims, default=0) >= 0:
            return Fact(Type(DTYPE_OF.get(value.t.data_type), tuple(value.t.dims)))
    return NOTHING
