"""Whether the releases that share a registration can load one node, and if not, what they lack."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from parsers.phrases import count_of
from parsers.runtimes import Refusal
from parsers.runtimes.ort import registry, table
from parsers.runtimes.ort.registry import OPSET, TYPE, Registration, Schema, Trial

Fate = Literal["stored", "kept", "branch", "removed"]
"""What loading does with a node before it seeks kernels.

`stored`: nothing, as in an ORT file. `kept`: it stays, and may get casts. `branch`: it goes if an If is
replaced by one of its branches. `removed`: it may be removed, so only its schema counts.
"""

_FIRST_TO_DROP_BRANCHES = "1.17.0"
_EXPANDED_BY_THE_RUNTIME = {("com.microsoft", "FastGelu"), ("com.microsoft", "QuickGelu")}
_OLDEST_SUPPORTED_OPSET = 7
_FLOATS = ("float32", "float16")
_WIDE_TYPES = ("int32", "int64", "float32")
_QUANTISED = ("Integer", "QLinear", "uantize", "QGemm", "QAttention")


class NodeNeed(NamedTuple):
    """The fields of a need of the kind `node`."""

    domain: str
    op: str
    opset: int
    inputs: tuple[str | None, ...]
    outputs: tuple[str | None, ...]
    attributes: tuple[str, ...] = ()
    fate: Fate = "kept"
    settings: tuple[tuple[str, Any], ...] = ()
    """The values of those attributes on which releases differ."""
    limit: tuple[str, str] | None = None
    """The subject and the fix of a legal setting that no release's kernel takes."""
    body: tuple[tuple[Any, ...], ...] | None = None
    """For an operator that the standard defines as a function: the fields of each of its nodes."""

    def retyped(self, old: str, new: str) -> NodeNeed:
        inputs, outputs = (tuple(new if each == old else each for each in side) for side in self[3:5])
        body = self.body and tuple(NodeNeed(*inner).retyped(old, new) for inner in self.body)
        return self._replace(inputs=inputs, outputs=outputs, body=body)

    def is_quantised(self) -> bool:
        return any(word in self.op for word in _QUANTISED)

    def registrations(self) -> tuple[Registration, ...]:
        return registry.registrations(self.domain, self.op, self.opset)

    def title(self) -> str:
        shadows = self.domain and registry.is_known("", self.op)
        return f"{self.domain}.{self.op}" if shadows else self.op


def _has_kernel(node: NodeNeed, registration: Registration) -> bool:
    if registration.has_kernel(node.inputs, node.outputs):
        return True
    attributes = registration.schema.attributes if registration.schema else {}
    if node.fate == "stored" or any(attribute.kind == "graph" for attribute in attributes.values()):
        return False
    cast = node.retyped("float16", "float32")
    return "float16" in node.inputs and registration.has_kernel(cast.inputs, cast.outputs)


@lru_cache(maxsize=1024)
def _unable(node: NodeNeed) -> frozenset[str]:
    """The releases that have the operator, and neither a kernel for the node nor a body that they can run."""
    if node.fate != "stored" and (node.domain, node.op) in _EXPANDED_BY_THE_RUNTIME:
        return frozenset()
    lacking = (each for each in node.registrations() if each.schema and not _has_kernel(node, each))
    releases = frozenset(release for each in lacking for release in each.releases)
    if node.body is None or not releases:
        return releases
    return releases & frozenset().union(*(_unable(NodeNeed(*inner)) for inner in node.body))


def _needs_kernel(node: NodeNeed, release: str) -> bool:
    if node.fate == "branch":
        return table.releases().index(release) < table.releases().index(_FIRST_TO_DROP_BRANCHES)
    return node.fate != "removed"


def _unusual_types(node: NodeNeed) -> list[str]:
    """Those of the node's types that the schema or the kernels of some release do not take."""
    found = []
    for each in reversed(node.registrations()):
        if not (schema := each.schema):
            continue
        for parameter, type_ in schema.arguments(node.inputs, node.outputs):
            lists = [k.types[parameter.type] for k in each.kernels if parameter.type in k.types]
            unlisted = lists and not any(type_ in types for types in lists)
            if unlisted or type_ not in schema.allowed(parameter):
                found.append(type_)
    return list(dict.fromkeys(filter(None, found if any(found) else node.inputs or node.outputs)))[:3]


def _other_opset(node: NodeNeed, release: str) -> str | None:
    opsets = range(_OLDEST_SUPPORTED_OPSET, (table.max_opset(node.domain, release) or 0) + 1)
    for opset in sorted(opsets, key=lambda opset: abs(opset - node.opset)):
        for each in node._replace(opset=opset).registrations():
            if release in each.releases and _fits(node, each) and _has_kernel(node, each):
                return f"Export the model with opset {opset}, in which that release can run it."
    return None


def _fits(node: NodeNeed, registration: Registration) -> bool:
    schema = registration.schema
    return bool(schema and not schema.deprecated and _takes_types(node, schema))


def _substitutes(node: NodeNeed, old: str) -> tuple[str, ...]:
    """The types that can stand for another, the nearest first."""
    if "float" in old:
        return _FLOATS
    if node.is_quantised() and old != "int32":
        return ("uint8", "int8") if old.startswith("u") else ("int8", "uint8")
    return () if node.is_quantised() else _WIDE_TYPES


def _other_type(node: NodeNeed, registration: Registration, types: list[str]) -> str | None:
    for old in types:
        for new in _substitutes(node, old):
            other = node.retyped(old, new)
            if new != old and _fits(other, registration) and registration.releases[0] not in _unable(other):
                if node.is_quantised():
                    return f"Quantise the model so that the node has {new} in place of {old}."
                around = "" if node.op == "Cast" else f", or cast to {new} before it and back after it"
                return f"Export the model so that the node has {new} in place of {old}{around}."
    return None


def _without(node: NodeNeed) -> str:
    if node.domain.startswith("com.m") or node.is_quantised():
        return (
            "Start from the model as it was exported, and optimise or quantise it with that release's tools."
        )
    return f"Export the model without {node.op}, by writing that step with other operators."


def _kernel_refusal(node: NodeNeed, registration: Registration) -> Refusal:
    release, types = registration.releases[0], _unusual_types(node)
    subject = f"{node.title()} on {' and '.join(types)}" if types else node.title()
    if node.op == "Cast" and all(node.inputs + node.outputs):
        subject = f"Cast from {node.inputs[0]} to {node.outputs[0]}"
    fix = _other_type(node, registration, types) or _other_opset(node, release)
    if not registration.kernels and node.body is None:
        subject = node.title() if node.domain.startswith("com.m") else f"{node.op} in opset {node.opset}"
    return Refusal(subject, fix or _without(node))


def _takes_types(node: NodeNeed, schema: Schema) -> bool:
    arguments = schema.arguments(node.inputs, node.outputs)
    return all(type_ is None or type_ in schema.allowed(parameter) for parameter, type_ in arguments)


def _schema_refusals(node: NodeNeed, registration: Registration) -> Iterator[Refusal]:
    title, schema = node.title(), registration.schema
    if schema is None or schema.deprecated:
        fix = _other_opset(node, registration.releases[0])
        yield Refusal(f"{title} in opset {node.opset}" if fix else title, fix or _without(node))
        return
    for noun, types, counts, parameters in (
        ("input", node.inputs, schema.input_counts, schema.inputs),
        ("output", node.outputs, schema.output_counts, schema.outputs),
    ):
        if len(types) not in counts:
            spare = len(types) >= counts.stop and set(types[counts.stop - 1 :]) == {""}
            fix = f"Remove the empty {noun}s at the end of the node's list." if spare else _without(node)
            yield Refusal(f"{title} with {count_of(len(types), noun)}", fix)
        for type_, parameter in zip(types, parameters, strict=False):
            if type_ == "" and not (parameter.optional or parameter.variadic):
                yield Refusal(f"{title} without the {noun} {parameter.name}", _without(node))
    for name in () if schema.takes_any_attribute else node.attributes:
        if name not in schema.attributes:
            fix = f"{_without(node)} If {name} has its default value, you can remove it instead."
            yield Refusal(f"{title} with the attribute {name}", fix)
    for name, attribute in schema.attributes.items():
        if attribute.required and name not in node.attributes:
            yield Refusal(f"{title} without the attribute {name}", f"Set {name} on the node.")
    if not _takes_types(node, schema):
        yield _kernel_refusal(node, registration)


def _spelt(trial: Trial) -> str:
    return " and ".join(f"{name}={value}" for name, value in trial.settings.items())


def _trial_refusal(node: NodeNeed, registration: Registration, trial: Trial) -> Refusal:
    if type_ := trial.settings.get(TYPE):
        where = f" in opset {node.opset}" if OPSET in trial.settings else ""
        fix = _other_type(node, registration, [type_])
        return Refusal(f"{node.title()} on {type_}{where}", fix or _without(node))
    running = (each for each in registration.trials if each.outcome == "runs")
    others = ", or ".join(_spelt(each) for each in running if each.settings.keys() >= trial.settings.keys())
    fix = f"Make the model again with {others}." if others else _without(node)
    return Refusal(f"{node.title()} with {_spelt(trial)}", fix)


def _setting_refusals(node: NodeNeed, registration: Registration) -> Iterator[Refusal]:
    if node.limit:
        yield Refusal(*node.limit)
    settings = {*node.settings, (OPSET, node.opset), *((TYPE, type_) for type_ in node.inputs[:1])}
    fitting = [trial for trial in registration.trials if trial.settings.items() <= settings]
    for trial in sorted(fitting, key=lambda trial: len(trial.settings)):
        fuller = (other for other in fitting if trial.settings.items() <= other.settings.items())
        outcome = max(fuller, key=lambda other: len(other.settings)).outcome
        if "runs" not in (trial.outcome, outcome):
            yield _trial_refusal(node, registration, trial)._replace(silent=outcome == "fails")


def refusals(node: NodeNeed) -> Iterator[tuple[str, Refusal]]:
    """Of the releases that load the node's opset."""
    for each in node.registrations():
        refusal = next(_schema_refusals(node, each), None)
        releases = [release for release in each.releases if refusal or _needs_kernel(node, release)]
        if releases and not refusal:
            if _has_kernel(node, each):
                refusal = next(_setting_refusals(node, each), None)
            elif releases := [release for release in releases if release in _unable(node)]:
                refusal = _kernel_refusal(node, each)
        if refusal:
            yield from ((release, refusal) for release in releases)


def lacks_kernel(node: NodeNeed) -> bool:
    """Whether some release would have to expand the node's function body."""
    return any(each.schema and not _has_kernel(node, each) for each in node.registrations())


def missing_kernel(node: NodeNeed) -> Refusal | None:
    """If no release that has the operator can run the node: what the newest one lacks."""
    having = [each for each in node.registrations() if each.schema]
    releases = [release for each in having for release in each.releases]
    if releases and _unable(node).issuperset(releases) and _needs_kernel(node, releases[-1]):
        return _kernel_refusal(node, having[-1])
    return None
