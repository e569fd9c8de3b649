"""The schemas and CPU kernels that each release registers for an operator.

A type is text: `float32`, `seq(int64)`, `optional(seq(bool))`, `map(string,float32)`.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

from parsers.runtimes.ort import table

Types = Sequence[str | None]
"""Of a node's inputs or outputs: empty text for a slot that is left out, and None for an unknown type."""

UNBOUNDED = 2**31 - 1
TYPE, OPSET = ".type", ".opset"
"""Beside attributes, a trial's settings can name the type of the node's first input, and its opset."""


class Parameter(NamedTuple):
    name: str
    type: str
    """A type variable of its schema, or else a type."""
    optional: bool = False
    variadic: bool = False
    mixed: bool = False
    """Its arguments may differ in type."""


class Attribute(NamedTuple):
    kind: str
    """`int`, `floats`, `graph`: AttributeProto's name for it, in lower case."""
    required: bool = False
    default: Any = None
    """Only of a single number or text."""


class Schema(NamedTuple):
    since: int
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    input_counts: range
    output_counts: range
    attributes: Mapping[str, Attribute]
    types: Mapping[str, frozenset[str]]
    """What each type variable allows."""
    deprecated: bool
    takes_any_attribute: bool

    def allowed(self, parameter: Parameter) -> frozenset[str]:
        return self.types.get(parameter.type) or frozenset((parameter.type,))

    def arguments(self, inputs: Types, outputs: Types) -> Iterator[tuple[Parameter, str | None]]:
        """Each argument that is present, inputs first, with its parameter."""
        for parameters, types in ((self.inputs, inputs), (self.outputs, outputs)):
            for slot, type_ in enumerate(types):
                if type_ != "" and parameters and (slot < len(parameters) or parameters[-1].variadic):
                    yield parameters[min(slot, len(parameters) - 1)], type_


class Kernel(NamedTuple):
    first: int
    last: int | None
    types: Mapping[str, frozenset[str]]
    """By type variable, or by the name of a parameter."""

    def serves(self, schema: Schema) -> bool:
        """An open range serves only the version at which it starts."""
        return self.first == schema.since or (
            self.last is not None and self.first < schema.since <= self.last
        )


class Trial(NamedTuple):
    """What a release did with some settings. Of the trials that fit a node, the fullest counts."""

    settings: Mapping[str, Any]
    outcome: str
    """`refused` on loading, `fails` when run, or `runs`."""


@cache
def _types(text: str) -> frozenset[str]:
    """`bool|int8;seq(bool|int8)` is four types."""
    found = []
    for group in text.split(";"):
        start, stop = max(group.rfind("("), group.rfind(",")) + 1, len(group.rstrip(")"))
        found += [group[:start] + name + group[stop:] for name in group[start:stop].split("|")]
    return frozenset(found)


def _pairs(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    return ((name, value) for name, _, value in (word.partition("=") for word in words))


def _parameters(words: Sequence[str]) -> tuple[tuple[Parameter, ...], range]:
    """`1-3 A=T B=T? C=T*`: the counts, then each parameter. `?` is optional, `*` variadic, `**` mixed too."""
    least, most = words[0].split("-")
    parameters = tuple(
        Parameter(name, type_.rstrip("?*"), type_.endswith("?"), type_.endswith("*"), type_.endswith("**"))
        for name, type_ in _pairs(words[1:])
    )
    return parameters, range(int(least), int(most or UNBOUNDED) + 1)


def _attribute(text: str) -> Attribute:
    """`int!` is required, and `int:4` has a default."""
    kind, _, default = text.partition(":")
    return Attribute(kind.rstrip("!"), kind.endswith("!"), json.loads(default) if default else None)


@cache
def _schema(since: int, facts: tuple[str, ...]) -> Schema:
    parts = {words[2]: words[3:] for words in map(str.split, facts)}
    inputs, input_counts = _parameters(parts["inputs"])
    outputs, output_counts = _parameters(parts["outputs"])
    return Schema(
        since,
        inputs,
        outputs,
        input_counts,
        output_counts,
        {name: _attribute(text) for name, text in _pairs(parts.get("attributes", ()))},
        {name: _types(text) for name, text in _pairs(parts.get("types", ()))},
        "deprecated" in parts,
        "any-attribute" in parts,
    )


@cache
def _kernel(fact: str) -> Kernel:
    _, versions, *words = fact.split()
    first, last = versions.split("-")
    return Kernel(
        int(first), int(last) if last else None, {name: _types(text) for name, text in _pairs(words)}
    )


def _trial(fact: str) -> Trial:
    _, *words, outcome = fact.split()
    return Trial({name: json.loads(value) for name, value in _pairs(words)}, outcome)


@dataclass(frozen=True, slots=True, eq=False)
class Registration:
    """An operator at one opset, as some releases have it."""

    releases: tuple[str, ...]
    schema: Schema | None
    kernels: tuple[Kernel, ...] = ()
    """Those that serve the schema."""
    trials: tuple[Trial, ...] = ()

    def has_kernel(self, inputs: Types, outputs: Types) -> bool:
        """For each of a kernel's type variables, the first argument that is present decides."""
        deciding = self.deciding_types(inputs, outputs)
        return any(
            all(deciding[name] in allowed for name, allowed in kernel.types.items() if name in deciding)
            for kernel in self.kernels
        )

    def deciding_types(self, inputs: Types, outputs: Types) -> dict[str, str]:
        """By type variable and by parameter, the known types that choose a kernel."""
        first: dict[str, str | None] = {}
        for parameter, type_ in self.schema.arguments(inputs, outputs) if self.schema else ():
            first.setdefault(parameter.type, type_)
            first.setdefault(parameter.name, type_)
        return {name: type_ for name, type_ in first.items() if type_}


def _facts(domain: str, op: str) -> Sequence[tuple[str, frozenset[str]]]:
    return () if " " in domain + op else table.TABLE.facts(f"op {domain or table.STANDARD} {op} ")


def is_known(domain: str, op: str) -> bool:
    """Whether any release has the operator, at any opset."""
    return bool(_facts(domain, op))


def _registration(facts: Sequence[str], opset: int, releases: Sequence[str]) -> Registration:
    versions = {fact: int(fact.split(maxsplit=2)[1]) for fact in facts if fact.startswith("schema ")}
    since = max((version for version in versions.values() if version <= opset), default=None)
    if since is None:
        return Registration(tuple(releases), None)
    schema = _schema(since, tuple(fact for fact, version in versions.items() if version == since))
    kernels = (_kernel(fact) for fact in facts if fact.startswith("kernel "))
    trials = tuple(_trial(fact) for fact in facts if fact.startswith("trial "))
    return Registration(tuple(releases), schema, tuple(k for k in kernels if k.serves(schema)), trials)


@lru_cache(maxsize=4096)
def registrations(domain: str, op: str, opset: int) -> tuple[Registration, ...]:
    """For the releases that load the opset, oldest first. Neighbours that agree share one."""
    facts = _facts(domain, op)
    runs: list[tuple[list[str], list[str]]] = []
    for release in table.releases():
        limit = table.max_opset(domain, release)
        if limit is None or opset <= limit:
            holding = [fact for fact, releases in facts if release in releases]
            if not runs or runs[-1][0] != holding:
                runs.append((holding, []))
            runs[-1][1].append(release)
    return tuple(_registration(holding, opset, releases) for holding, releases in runs)


def schemas(domain: str, op: str, opset: int) -> list[Schema]:
    """The operator's schema at this opset in each release that has one, oldest first."""
    return [each.schema for each in registrations(domain, op, opset) if each.schema]


@lru_cache(maxsize=1024)
def tried_attributes(domain: str, op: str) -> frozenset[str]:
    trials = (_trial(fact) for fact, _ in _facts(domain, op) if fact.startswith("trial "))
    return frozenset(name for trial in trials for name in trial.settings) - {TYPE, OPSET}
