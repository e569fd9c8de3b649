"""Checks a node against its operator's schema. Nodes that differ only in their names share one result."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from onnx import AttributeProto, FunctionProto, NodeProto, defs

from parsers.model import COSTLY, PLAIN, Attribute, Node, Operator, Result, Role, Trait, Type
from parsers.onnx import contrib, operators
from parsers.onnx.attributes import attributes_of, held_kinds, kind_of
from parsers.onnx.rules.call import OnnxCall, Rule, cost_only
from parsers.onnx.settings import Limit, check_settings
from parsers.onnx.values import text
from parsers.operators.call import operator
from parsers.phrases import count_of

FunctionKey = tuple[str, str, str]
"""Domain, name and overload."""
Costs = dict[tuple[str, int | None], int | None]
"""By a node's name and offset: what an If or a call of a function costs, as the latest inference found it."""

_SINGLE = defs.OpSchema.FormalParameterOption.Single
_TRAINING_DOMAINS = ("ai.onnx.training", "ai.onnx.preview.training")
_TAKES_ANY_ATTRIBUTE = ("LayerNormalization",)
_DEPRECATED_BUT_RUN = ("GroupNormalization",)
_HOLDERS = (AttributeProto.TENSOR, AttributeProto.TENSORS, AttributeProto.GRAPH, AttributeProto.GRAPHS)
_UNBOUNDED = 2**31 - 1
_ATTRIBUTE_KINDS = {
    getattr(defs.OpSchema.AttrType, name): kind for name, kind in AttributeProto.AttributeType.items() if kind
}


def domain_of(name: str | bytes) -> str:
    return "" if name == "ai.onnx" else text(name)


def function_key(function: FunctionProto) -> FunctionKey:
    return domain_of(function.domain), text(function.name), text(function.overload)


@dataclass(frozen=True, slots=True, eq=False)
class Form:
    """All that follows from a node's operator, its attributes, and which of its slots are filled."""

    op: str
    domain: str
    attributes: tuple[Attribute, ...] = ()
    operator: Operator = PLAIN
    unchecked: Operator = PLAIN
    """The operator with only its cost, for a node whose shapes must not be checked."""
    traits: Trait = Trait.NONE
    roles: Mapping[int, Role] = field(default_factory=dict)
    schema: defs.OpSchema | None = None
    """Only where the node fits it."""
    call: FunctionKey | None = None
    error: str | None = None
    """Why the runtime refuses the node, as words that follow its name."""
    limit: Limit | None = None
    holder: bool = False
    """It has tensors or graphs among its attributes."""
    refers: bool = False
    """It takes attributes from the caller of its function."""

    @property
    def is_constant(self) -> bool:
        return self.op == "Constant" and not self.domain


@cache
def _schema(domain: str, op: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op, max(min(opset, _UNBOUNDED), 0), domain)
    except defs.SchemaError:
        return None


def _summary(doc: str | None) -> str:
    """The first paragraph, on one line."""
    return " ".join(re.split(r"\n\s*\n", (doc or "").strip(), maxsplit=1)[0].split())


def _allowed(low: int, high: int, noun: str) -> str:
    if high >= _UNBOUNDED:
        return f"at least {count_of(low, noun)}"
    return count_of(low, noun) if low == high else f"{low} to {count_of(high, noun)}"


def _kind_name(kind: int) -> str:
    return str(AttributeProto.AttributeType.Name(kind)).lower()


def _schema_errors(proto: NodeProto, schema: defs.OpSchema, opset: int, typed: bool) -> Iterator[str]:
    op = f"{schema.name} in opset {opset}"
    if schema.deprecated and schema.name not in _DEPRECATED_BUT_RUN:
        yield f"uses {schema.name}, removed in opset {schema.since_version}; the model imports {opset}"
    for noun, names, formals, low, high in (
        ("input", proto.input, schema.inputs, schema.min_input, schema.max_input),
        ("output", proto.output, schema.outputs, schema.min_output, schema.max_output),
    ):
        if not low <= len(names) <= high:
            yield f"has {count_of(len(names), noun)}, but {op} has {_allowed(low, high, noun)}"
        for name, formal in zip(names, formals, strict=False):
            if not name and formal.option == _SINGLE:
                yield f"leaves its {noun} {formal.name} empty, but {op} needs it"
    formal_attributes, seen = schema.attributes, set()
    for attribute in proto.attribute:
        name = text(attribute.name)
        if name in seen:
            yield f"has the attribute {name} twice"
        seen.add(name)
        if name not in formal_attributes:
            if not name.startswith("__") and schema.name not in _TAKES_ANY_ATTRIBUTE:
                yield f"has the attribute {name}, which {op} does not have"
            continue
        wanted = _ATTRIBUTE_KINDS[formal_attributes[name].type]
        if typed and not attribute.type:
            yield f"gives no type for its attribute {name}"
        for kind in (kind_of(attribute), *held_kinds(attribute)):
            if kind != wanted:
                yield f"has its attribute {name} as {_kind_name(kind)}, but {op} needs {_kind_name(wanted)}"
    for name, formal_attribute in sorted(formal_attributes.items()):
        if formal_attribute.required and name not in seen:
            yield f"is missing the attribute {name}, which {op} needs"


def _call_error(proto: NodeProto, function: FunctionProto) -> str | None:
    for noun, actual, formal in (
        ("input", proto.input, function.input),
        ("output", proto.output, function.output),
    ):
        if len(actual) > len(formal):
            has = count_of(len(actual), noun)
            return f"has {has}, but the function {text(function.name)} has {len(formal):,}"
    return None


def _remembered(entry: Operator) -> Operator:
    """For one form. Its nodes differ only in their names, which only errors mention."""
    if (rule := entry.rule) is None:
        return entry
    results: dict[tuple[Type, ...], Result] = {}

    def apply(node: Node, inputs: Sequence[Type], declared: Sequence[Type]) -> Result:
        key = (*inputs, *declared)
        return results.get(key) or results.setdefault(key, rule(node, inputs, declared))

    return replace(entry, rule=apply)


@dataclass(slots=True)
class Forms:
    """The forms of nodes under one set of opset imports."""

    opsets: Mapping[str, int]
    functions: Mapping[FunctionKey, FunctionProto]
    costs: Costs
    ir_version: int
    judge: bool
    """False where the imports are lost or refused, so that no node can be checked against them."""
    in_function: bool = False
    """A function must import every domain that it uses, the runtime's own too."""
    _forms: dict[tuple[object, ...], Form] = field(default_factory=dict)
    _operators: dict[tuple[str, str], tuple[Operator, Operator]] = field(default_factory=dict)

    def _call_cost(self, call: OnnxCall) -> Result:
        return Result(macs=self.costs.get((call.node.name, call.node.offset)))

    def opset(self, domain: str) -> int | None:
        return self.opsets.get(domain, None if self.in_function else contrib.MAX_OPSETS.get(domain))

    def of(self, proto: NodeProto, inputs: Sequence[str], outputs: Sequence[str]) -> Form:
        op, domain = text(proto.op_type), domain_of(proto.domain)
        attributes = proto.attribute
        settings: tuple[object, ...] = ()
        # The runtime makes an initializer of a Constant, with no look at the schema.
        if attributes and (op != "Constant" or domain):
            settings = tuple(a.name if a.HasField("g") else a.SerializeToString() for a in attributes)
        key = (op, domain, proto.overload, settings, *map(bool, inputs), None, *map(bool, outputs))
        form = self._forms.get(key)
        if form is None:
            form = self._forms[key] = self._form(proto, op, domain)
        return form

    def _operator(
        self, domain: str, op: str, schema: defs.OpSchema | None, rule: Rule | None
    ) -> tuple[Operator, Operator]:
        """With its checks, and without."""
        if (domain, op) not in self._operators:
            names = " ".join(i.name for i in schema.inputs) if schema else contrib.ARGUMENTS.get(op, "")
            doc = _summary(schema.doc) if schema else "An operator that ONNX Runtime adds to the standard."
            category = operators.category(op)
            costly = category in COSTLY or op == "If"
            checked, unchecked = (
                replace(operator(category, each, OnnxCall, names, doc), opaque=costly)
                for each in (rule, cost_only(rule) if rule and costly else None)
            )
            self._operators[domain, op] = checked, unchecked
        return self._operators[domain, op]

    def _form(self, proto: NodeProto, op: str, domain: str) -> Form:
        opset = self.opset(domain)
        schema = _schema(domain, op, opset or 0)
        if op == "Constant" and not domain:
            return Form(op, domain, (), *self._operator(domain, op, schema, None), traits=Trait.SHARED_NAME)
        form = Form(
            op,
            domain,
            tuple(attributes_of(proto.attribute, schema)),
            holder=any(kind_of(attribute) in _HOLDERS for attribute in proto.attribute),
            refers=any(attribute.ref_attr_name for attribute in proto.attribute),
        )
        key = (domain, op, text(proto.overload))
        if schema or contrib.is_shipped(domain, op, opset or 0):
            form = self._known(form, proto, schema, opset or 0)
        elif function := self.functions.get(key):
            called = operator("other", self._call_cost, OnnxCall, doc="A function of this model.")
            called = replace(called, inputs=tuple(map(text, function.input)), opaque=True)
            form = replace(
                form, operator=called, unchecked=called, call=key, error=_call_error(proto, function)
            )
        elif self.judge:
            traits = Trait.NONE if _schema(domain, op, _UNBOUNDED) else Trait.UNKNOWN
            form = replace(form, traits=traits, error=self._unknown_error(op, domain, opset))
        if opset is None:
            importer = "its function" if self.in_function else "the model"
            error = f"uses {op} of the domain {domain or 'ai.onnx'}, which {importer} does not import"
            form = replace(form, error=error)
        return form if self.judge else replace(form, error=None, limit=None, schema=None)

    def _known(self, form: Form, proto: NodeProto, schema: defs.OpSchema | None, opset: int) -> Form:
        entry = operators.entry(form.domain, form.op, opset)
        error = next(_schema_errors(proto, schema, opset, self.ir_version > 1), None) if schema else None
        if schema and not error and not form.refers:
            error, limit = check_settings(form.op, opset, form.attributes)
            form = replace(form, limit=limit)
        rule = self._call_cost if form.op == "If" else entry.rule
        checked, unchecked = self._operator(form.domain, form.op, schema, rule)
        trusted = not (error or form.refers or form.op == "If") and self.judge
        form = replace(form, operator=_remembered(checked) if trusted else unchecked)
        traits = Trait.TRAINING if form.domain in _TRAINING_DOMAINS else Trait.NONE
        if any(a.name == "training_mode" and a.value == 1 for a in form.attributes):
            traits = Trait.TRAINING
        if form.domain not in contrib.MAX_OPSETS:
            traits |= Trait.UNKNOWN
        fitting = None if error else schema
        return replace(
            form, unchecked=unchecked, traits=traits, roles=entry.roles, schema=fitting, error=error
        )

    def _unknown_error(self, op: str, domain: str, opset: int | None) -> str | None:
        if not op:
            return "names no operator"
        if domain not in ("", "ai.onnx.ml"):
            return None
        if _schema(domain, op, _UNBOUNDED):
            since = next(version for version in range(1, 1000) if _schema(domain, op, version))
            return f"uses {op}, which was added in opset {since}; the model imports {opset}"
        return f"uses {op}, which is not an operator of {domain or 'ai.onnx'}"
