"""Checks a node against its operator's schema. Nodes that differ only in their names share one result."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from onnx import AttributeProto, FunctionProto, NodeProto, defs

from parsers.model import COSTLY, PLAIN, Attribute, Node, Operator, Result, Role, Trait, Type
from parsers.onnx import contrib, operators
from parsers.onnx.attributes import attributes_of, kind_of
from parsers.onnx.rules.call import OnnxCall, Rule, cost_only
from parsers.onnx.settings import Limit, check_settings
from parsers.onnx.signatures import standard_error
from parsers.onnx.values import text
from parsers.operators.call import operator
from parsers.phrases import count_of
from parsers.runtimes.ort.registry import UNBOUNDED, Schema

FunctionKey = tuple[str, str, str]
"""Domain, name and overload."""
Costs = dict[tuple[str, int | None], int | None]
"""By a node's name and offset: what an If or a call of a function costs, as the latest inference found it."""

_TRAINING_DOMAINS = ("ai.onnx.training", "ai.onnx.preview.training")
_HOLDERS = (AttributeProto.TENSOR, AttributeProto.TENSORS, AttributeProto.GRAPH, AttributeProto.GRAPHS)
_OWN_OPERATOR = "An operator that ONNX Runtime adds to the standard."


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
    own_schemas: tuple[Schema, ...] = ()
    """For one of the runtime's own operators, those of its releases' schemas that the node fits."""
    call: FunctionKey | None = None
    error: str | None = None
    """Why the runtime refuses the node, as words that follow its name."""
    limit: Limit | None = None
    warning: str | None = None
    """Its limit, or an attribute that only a later release could have, as words that follow its name."""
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
        return defs.get_schema(op, max(min(opset, UNBOUNDED), 0), domain)
    except defs.SchemaError:
        return None


def _summary(doc: str | None) -> str:
    """The first paragraph, on one line."""
    return " ".join(re.split(r"\n\s*\n", (doc or "").strip(), maxsplit=1)[0].split())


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

    def of(self, proto: NodeProto, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Form:
        op, domain, attributes = proto.op_type, proto.domain, proto.attribute
        settings: tuple[object, ...] = ()
        # The runtime makes an initializer of a Constant, with no look at the schema.
        if attributes and (op != "Constant" or domain_of(domain)):
            settings = tuple([a.name if a.HasField("g") else a.SerializeToString() for a in attributes[:]])
        names = inputs + outputs
        filled = tuple(map(bool, names)) if "" in names else len(names)
        key = (op, domain, proto.overload if self.functions else "", settings, len(inputs), filled)
        form = self._forms.get(key)
        if form is None:
            form = self._forms[key] = self._form(proto, text(op), domain_of(domain))
        return form

    def _operator(
        self, domain: str, op: str, schema: defs.OpSchema | Schema | None, rule: Rule | None
    ) -> tuple[Operator, Operator]:
        """With its checks, and without."""
        if (domain, op) not in self._operators:
            names = " ".join(i.name for i in schema.inputs) if schema else ""
            doc = _summary(schema.doc) if isinstance(schema, defs.OpSchema) else _OWN_OPERATOR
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
        # The runtime drops such a node before it looks for its operator.
        if not proto.input and not proto.output:
            return form
        key = (domain, op, text(proto.overload))
        if schema or contrib.schemas(domain, op, opset or 0):
            form = self._known(form, proto, schema, opset or 0)
        elif function := self.functions.get(key):
            called = operator("other", self._call_cost, OnnxCall, doc="A function of this model.")
            called = replace(called, inputs=tuple(map(text, function.input)), opaque=True)
            form = replace(
                form, operator=called, unchecked=called, call=key, error=_call_error(proto, function)
            )
        elif self.judge:
            traits = Trait.NONE if _schema(domain, op, UNBOUNDED) else Trait.UNKNOWN
            form = replace(form, traits=traits, error=self._unknown_error(op, domain, opset))
        if opset is None:
            importer = "its function" if self.in_function else "the model"
            error = f"uses {op} of the domain {domain or 'ai.onnx'}, which {importer} does not import"
            form = replace(form, error=error)
        if self.judge:
            return form
        return replace(form, error=None, limit=None, warning=None, schema=None, own_schemas=())

    def _known(self, form: Form, proto: NodeProto, schema: defs.OpSchema | None, opset: int) -> Form:
        entry = operators.entry(form.domain, form.op, opset)
        own = () if schema else contrib.schemas(form.domain, form.op, opset)
        if schema:
            error = standard_error(proto, schema, opset, self.ir_version > 1)
        else:
            own_schemas, error, warning = contrib.fit(proto, form.op, own, self.ir_version > 1)
            form = replace(form, own_schemas=own_schemas, warning=warning)
        if not error and not form.refers:
            error, limit = check_settings(form.domain, form.op, opset, form.attributes)
            form = replace(form, limit=limit, warning=limit.words if limit else form.warning)
        rule = self._call_cost if form.op == "If" else entry.rule
        checked, unchecked = self._operator(form.domain, form.op, schema or own[-1], rule)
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
        if _schema(domain, op, UNBOUNDED):
            since = next(version for version in range(1, 1000) if _schema(domain, op, version))
            return f"uses {op}, which was added in opset {since}; the model imports {opset}"
        return f"uses {op}, which is not an operator of {domain or 'ai.onnx'}"
