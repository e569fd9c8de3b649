"""The operators that ONNX Runtime adds to the standard, and the newest versions that it loads.

Such an operator stays at version 1 while releases change its inputs, attributes and types. So a node is
invalid only if no release's schema takes it. Which releases do is a matter for targets.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from onnx import NodeProto

from parsers.model import UNKNOWN, Node, Type
from parsers.onnx.elements import CODE_OF
from parsers.onnx.settings import one_of
from parsers.onnx.signatures import mismatches
from parsers.onnx.values import runtime_type
from parsers.runtimes.ort import registry, table
from parsers.runtimes.ort.registry import Schema

MICROSOFT = "com.microsoft"
NCHWC = "com.microsoft.nchwc"
NHWC = "com.ms.internal.nhwc"

_NEWEST = table.releases()[-1]
RUNTIME = f"ONNX Runtime {_NEWEST.rpartition('.')[0]}"
MAX_IR_VERSION = table.max_ir_version(_NEWEST)
MAX_OPSETS = {
    domain: table.max_opset(domain, _NEWEST) or 1 for domain in ("", "ai.onnx.ml", MICROSOFT, NCHWC, NHWC)
}
"""Nodes may use these domains without importing them."""


class Fit(NamedTuple):
    schemas: tuple[Schema, ...] = ()
    """Those that take the node's slots and attributes, oldest first."""
    error: str | None = None
    warning: str | None = None
    """Both are words that follow the node's name."""


@lru_cache(maxsize=1024)
def schemas(domain: str, op: str, opset: int) -> tuple[Schema, ...]:
    """Oldest first. There are none for an operator that no release has at this opset."""
    found = registry.schemas(domain, op, min(opset, MAX_OPSETS[domain])) if domain in MAX_OPSETS else ()
    return tuple({id(schema): schema for schema in found if not schema.deprecated}.values())


def fit(proto: NodeProto, op: str, known: Sequence[Schema], typed: bool) -> Fit:
    found = [list(mismatches(proto, schema, f"{op} in {RUNTIME}", typed)) for schema in known]
    if fitting := tuple(schema for schema, wrong in zip(known, found, strict=True) if not wrong):
        return Fit(fitting)
    # An unknown attribute may be of a later release, which may then have more inputs and outputs too.
    newer = next((wrong for wrong in found[-1] if wrong.attribute), None)
    error = next((wrong for wrong in found[-1] if not (newer and wrong.surplus)), None)
    if newer and not error:
        return Fit((known[-1],), warning=f"{newer.words}. Only a newer release could load it")
    return Fit(error=(error or found[-1][0]).words)


def _type_error(node: Node, schema: Schema, types: Sequence[str | None]) -> str | None:
    bound: dict[str, tuple[str, str]] = {}
    names = filter(None, node.inputs)
    for name, (parameter, type_) in zip(names, schema.arguments(types, ()), strict=False):
        if type_ is None:
            continue
        if type_ not in (allowed := schema.allowed(parameter)):
            choices = one_of(sorted(allowed))
            return f"needs {choices} as its input {parameter.name}, but {name} is {type_}"
        first, first_type = (
            (name, type_) if parameter.mixed else bound.setdefault(parameter.type, (name, type_))
        )
        if type_ != first_type:
            return f"needs one type for {first} and {name}, but they are {first_type} and {type_}"
    return None


def _results(node: Node, schema: Schema, inputs: Sequence[Type], types: Sequence[str | None]) -> list[Type]:
    present = (value for name, value in zip(node.inputs, inputs, strict=True) if name)
    bound = {
        parameter.type: Type(value.dtype, items=value.items)
        for value, (parameter, type_) in zip(present, schema.arguments(types, ()), strict=False)
        if type_ and not parameter.mixed
    }
    results = []
    for parameter, _ in schema.arguments((), [None] * len(node.outputs)):
        only, *others = schema.allowed(parameter)
        fixed = Type(only) if only in CODE_OF and not others else UNKNOWN
        results.append(fixed if parameter.mixed else bound.get(parameter.type, fixed))
    return results


def carry_types(
    node: Node, fitting: Sequence[Schema], inputs: Sequence[Type]
) -> tuple[list[Type], str | None]:
    """The types of the outputs without their shapes, or else an error that follows the node's name.

    As in the runtime, an output has the type of an input with its type variable, or the one type it allows.
    """
    types = [runtime_type(value) if name else "" for name, value in zip(node.inputs, inputs, strict=True)]
    errors = []
    for schema in reversed(fitting):
        if (error := _type_error(node, schema, types)) is None:
            return _results(node, schema, inputs, types), None
        errors.append(error)
    return [], errors[0]
