"""Checks a node's slots and attributes against a schema: the standard's, or one of ONNX Runtime's own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from onnx import AttributeProto, NodeProto, defs

from parsers.onnx.attributes import held_kinds, kind_of
from parsers.onnx.values import text
from parsers.phrases import count_of
from parsers.runtimes.ort.registry import UNBOUNDED, Attribute, Parameter, Schema

_SINGLE = defs.OpSchema.FormalParameterOption.Single
_KINDS = {
    getattr(defs.OpSchema.AttrType, name): name.lower()
    for name, kind in AttributeProto.AttributeType.items()
    if kind
}
_TAKES_ANY_ATTRIBUTE = ("LayerNormalization",)
_DEPRECATED_BUT_RUN = ("GroupNormalization",)


class Mismatch(NamedTuple):
    words: str
    """They follow the node's name."""
    attribute: str | None = None
    """One that the schema does not have."""
    surplus: bool = False
    """The node has more than the schema, as it would if it was written for a later one."""


@cache
def standard_schema(domain: str, op: str, since: int) -> Schema:
    """In the profiles' terms. It has no types, since onnx's inference checks those."""
    schema = defs.get_schema(op, since, domain)
    inputs, outputs = (
        tuple(Parameter(formal.name, formal.type_str, formal.option != _SINGLE) for formal in side)
        for side in (schema.inputs, schema.outputs)
    )
    return Schema(
        since,
        inputs,
        outputs,
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        {name: Attribute(_KINDS[a.type], a.required) for name, a in schema.attributes.items()},
        {},
        deprecated=schema.deprecated and op not in _DEPRECATED_BUT_RUN,
        takes_any_attribute=op in _TAKES_ANY_ATTRIBUTE,
    )


def _allowed(counts: range, noun: str) -> str:
    low, high = counts[0], counts[-1]
    if high >= UNBOUNDED:
        return f"at least {count_of(low, noun)}"
    return count_of(low, noun) if low == high else f"{low} to {count_of(high, noun)}"


def _slot_mismatches(
    noun: str, names: Sequence[str], parameters: Sequence[Parameter], counts: range, op: str
) -> Iterator[Mismatch]:
    if len(names) not in counts:
        words = f"has {count_of(len(names), noun)}, but {op} has {_allowed(counts, noun)}"
        yield Mismatch(words, surplus=len(names) >= counts.stop)
    for name, parameter in zip(names, parameters, strict=False):
        if not (name or parameter.optional or parameter.variadic):
            yield Mismatch(f"leaves its {noun} {parameter.name} empty, but {op} needs it")


def mismatches(proto: NodeProto, schema: Schema, op: str, typed: bool) -> Iterator[Mismatch]:
    """`op` names the schema in messages. `typed` is false for the first IR version."""
    yield from _slot_mismatches("input", proto.input, schema.inputs, schema.input_counts, op)
    yield from _slot_mismatches("output", proto.output, schema.outputs, schema.output_counts, op)
    seen = set()
    for attribute in proto.attribute:
        name = text(attribute.name)
        if name in seen:
            yield Mismatch(f"has the attribute {name} twice")
        seen.add(name)
        if name not in schema.attributes:
            if not name.startswith("__") and not schema.takes_any_attribute:
                yield Mismatch(f"has the attribute {name}, which {op} does not have", name, surplus=True)
            continue
        wanted = schema.attributes[name].kind
        if typed and not attribute.type:
            yield Mismatch(f"gives no type for its attribute {name}")
        for kind in (kind_of(attribute), *held_kinds(attribute)):
            if (given := AttributeProto.AttributeType.Name(kind).lower()) != wanted:
                yield Mismatch(f"has its attribute {name} as {given}, but {op} needs {wanted}")
    for name, formal in sorted(schema.attributes.items()):
        if formal.required and name not in seen:
            yield Mismatch(f"is missing the attribute {name}, which {op} needs")


def standard_error(proto: NodeProto, onnx_schema: defs.OpSchema, opset: int, typed: bool) -> str | None:
    """Words that follow the node's name."""
    op = onnx_schema.name
    schema = standard_schema(onnx_schema.domain, op, onnx_schema.since_version)
    if schema.deprecated:
        return f"uses {op}, removed in opset {schema.since}; the model imports {opset}"
    return next((found.words for found in mismatches(proto, schema, f"{op} in opset {opset}", typed)), None)
