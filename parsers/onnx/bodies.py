"""The nodes into which a runtime expands a standard operator for which it has no kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from onnx import FunctionProto, NodeProto, TypeProto, checker, defs, helper, shape_inference

from parsers.model import UNKNOWN, Type
from parsers.onnx.removals import ALWAYS_REMOVED
from parsers.onnx.values import proto_of, type_of

_LAST_OPSET_WITH_STALE_BODIES = 19
"""The newest that onnxruntime 1.16 loads, which takes the body that came with the operator's version.

Later releases take no body whose operators have changed since it was written.
"""
_GIVING_UP = (RuntimeError, ValueError, IndexError, checker.ValidationError, shape_inference.InferenceError)


class BodyNode(NamedTuple):
    proto: NodeProto
    inputs: Sequence[Type | None]
    """None for a slot that is left out."""
    outputs: Sequence[Type | None]


@cache
def function_schema(op: str, opset: int) -> Any:
    """The operator's schema, if it defines the operator as a function in this opset."""
    if not (0 < opset <= defs.onnx_opset_version() and defs.has(op, opset)):
        return None
    schema: Any = defs.get_schema(op, opset)
    if any(version <= opset for version in schema.context_dependent_function_opset_versions):
        return schema
    version = max((each for each in schema.function_opset_versions if each <= opset), default=None)
    if version is None:
        return None
    used = FunctionProto.FromString(schema.get_function_with_opset_version(version)).node
    changed = (defs.get_schema(node.op_type, opset).since_version > version for node in used)
    excused = opset <= _LAST_OPSET_WITH_STALE_BODIES and version == schema.since_version
    return None if not excused and any(changed) else schema


def _function(schema: Any, opset: int, call: NodeProto, types: Sequence[TypeProto]) -> FunctionProto:
    """onnx's type stubs lack the methods of a schema that give its body."""
    if versions := [v for v in schema.context_dependent_function_opset_versions if v <= opset]:
        inputs = [type_.SerializeToString() for type_ in types]
        stored = schema.get_context_dependent_function_with_opset_version(
            max(versions), call.SerializeToString(), inputs
        )
    else:
        stored = schema.get_function_with_opset_version(opset)
    return FunctionProto.FromString(stored)


def _bind(function: FunctionProto, call: NodeProto, schema: defs.OpSchema) -> None:
    """Puts the call's attributes into the body, and takes out the inputs that the call omits."""
    values = {name: formal.default_value for name, formal in schema.attributes.items()}
    values |= {attribute.name: attribute for attribute in call.attribute}
    omitted = set(function.input) - {
        name for name, given in zip(function.input, call.input, strict=False) if given
    }
    for node in function.node:
        node.input[:] = ["" if name in omitted else name for name in node.input]
        for attribute in [each for each in node.attribute if each.ref_attr_name]:
            name, value = attribute.name, values.get(attribute.ref_attr_name)
            if value is not None and value.type:
                attribute.CopyFrom(value)
                attribute.name = name
            else:
                node.attribute.remove(attribute)


def _typed_nodes(function: FunctionProto, types: Sequence[TypeProto], opset: int) -> Iterator[BodyNode]:
    pairs = zip(function.input, types, strict=False)
    inputs = [helper.make_value_info(name, type_) for name, type_ in pairs if type_.ByteSize()]
    graph = helper.make_graph(function.node, "body", inputs, [])
    graph = shape_inference.infer_shapes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    ).graph
    found = {info.name: type_of(info.type) for info in (*graph.input, *graph.value_info)}
    for node in graph.node:
        if node.op_type not in ALWAYS_REMOVED:
            sides = (
                [found.get(name, UNKNOWN) if name else None for name in side]
                for side in (node.input, node.output)
            )
            yield BodyNode(node, *sides)


def expanded(
    schema: defs.OpSchema, opset: int, proto: NodeProto, inputs: Sequence[Type | None]
) -> list[BodyNode]:
    """Empty where the body cannot be told. No shape is passed on, since onnx would trust a file's sizes."""
    types = [proto_of(Type(each.dtype)) if each else TypeProto() for each in inputs]
    known = [each for each in types if each is not None]
    if len(known) < len(types):
        return []
    call = NodeProto(op_type=schema.name)
    call.input.extend(name and f"input{slot}" for slot, name in enumerate(proto.input))
    call.output.extend(name and f"output{slot}" for slot, name in enumerate(proto.output))
    call.attribute.extend(proto.attribute)
    try:
        function = _function(schema, opset, call, known)
        _bind(function, call, schema)
        return list(_typed_nodes(function, known, opset))
    except _GIVING_UP:
        return []
