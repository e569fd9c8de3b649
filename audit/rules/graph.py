"""Rules on data flow: whether the graph can run as stored, and whether all of it is needed."""

from __future__ import annotations

import difflib
import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from operator import eq
from typing import NamedTuple

from audit.flow import Flow
from audit.phrases import size_text
from parsers.model import Graph, Model, Node, Runtime, Tensor, Trait
from parsers.phrases import count_of, listed
from parsers.problems import Problem, RuleId, Severity

_CYCLE_NAMES = 8
_SUGGESTIONS = 20
_CANDIDATES = 2000
_FINALISTS = 5
_NAME_LENGTH = 256
_LEFTOVER_ELEMENTS = 16
"""Exporters leave small constant nodes behind, which cost nothing."""


class _Scope(NamedTuple):
    """A graph, and where it sits in the graphs around it."""

    flow: Flow
    place: str = ""
    outer: _Scope | None = None
    owner: int = 0
    """The node of the outer graph that holds this one."""

    def sees(self, name: str) -> bool:
        return (
            self.flow.defines(name) or self.flow.graph.partial or bool(self.outer and self.outer.sees(name))
        )

    def inherits(self, name: str) -> bool:
        """Whether an outer graph defines the name before this graph runs."""
        if self.outer is None:
            return False
        around = self.outer.flow
        earlier = around.producers.get(name, self.owner) < self.owner
        return earlier or name in around.given or self.outer.inherits(name)

    def walk(self) -> Iterator[_Scope]:
        yield self
        for index, flows in self.flow.children.items():
            for flow in flows:
                place = f" in the {flow.graph.name} of {self.flow.graph.nodes[index].name}"
                yield from _Scope(flow, place, self, index).walk()


def _suggestion(name: str, flow: Flow) -> str | None:
    """A near miss among the values that nothing reads, as a rename leaves behind."""
    name = name[:_NAME_LENGTH]
    unread = (
        n for n in (*flow.producers, *sorted(flow.given)) if n not in flow.read and len(n) < _NAME_LENGTH
    )

    def common_ends(other: str) -> int:
        return sum(map(eq, name, other)) + sum(map(eq, reversed(name), reversed(other)))

    # difflib is too slow to try them all.
    candidates = heapq.nlargest(_FINALISTS, islice(unread, _CANDIDATES), key=common_ends)
    close = difflib.get_close_matches(name, candidates, 1, 0.6)
    return f"Nothing reads {close[0]}: perhaps it was renamed." if close else None


def _cycles(scope: _Scope, runtime: Runtime) -> Iterator[Problem]:
    flow = scope.flow
    live = flow.live() if flow.cycles and runtime.lazy and flow.graph.outputs else None
    for cycle in flow.cycles:
        names = [flow.graph.nodes[index].name for index in cycle]
        steps = [*names[:_CYCLE_NAMES], *(["..."] if len(names) > _CYCLE_NAMES else []), names[0]]
        idle = live is not None and cycle[0] not in live
        yield Problem(
            RuleId.CYCLE,
            f"There is a cycle of {count_of(len(names), 'node')}{scope.place}: {' -> '.join(steps)}.",
            "No output depends on it, so the runtime never runs it." if idle else None,
            node=names[0],
            severity="warning" if idle else None,
        )


def _undefined(scope: _Scope) -> Iterator[Problem]:
    flow, graph = scope.flow, scope.flow.graph
    waits = any(node.after for node in graph.nodes)
    if not (waits or graph.ordered) and flow.given.issuperset(flow.read.difference(flow.producers)):
        return
    readers: dict[str, list[Node]] = {}
    node_names = {node.name for node in graph.nodes} if waits else set()
    for index, node in enumerate(graph.nodes):
        for name in node.inputs:
            producer = flow.producers.get(name)
            if producer is None:
                if name and not scope.sees(name):
                    readers.setdefault(name, []).append(node)
            elif producer > index and graph.ordered and not flow.cycles and name not in flow.given:
                later = graph.nodes[producer].name
                message = (
                    f"{node.name}{scope.place} reads {name}, which only the later node {later} produces."
                )
                hint = "The runtime runs these nodes in stored order. Sort them."
                yield Problem(RuleId.UNDEFINED_INPUT, message, hint, node=node.name, tensor=name)
        for name in node.after:
            if name not in node_names and not graph.partial:
                message = f"{node.name}{scope.place} must run after {name}, and there is no such node."
                yield Problem(RuleId.UNDEFINED_INPUT, message, node=node.name, tensor=name)
    for count, (name, nodes) in enumerate(readers.items()):
        names = list(dict.fromkeys(node.name for node in nodes))
        verb = "reads" if len(names) == 1 else "read"
        message = f"{listed(names)}{scope.place} {verb} {name}, which no node, input or weight provides."
        suggestion = _suggestion(name, flow) if count < _SUGGESTIONS else None
        yield Problem(RuleId.UNDEFINED_INPUT, message, suggestion, node=names[0], tensor=name)


def _outputs(scope: _Scope, runtime: Runtime) -> Iterator[Problem]:
    flow = scope.flow
    for count, name in enumerate(dict.fromkeys(value.name for value in flow.graph.outputs)):
        if not scope.sees(name):
            suggestion = _suggestion(name, flow) if count < _SUGGESTIONS else None
            message = f"No node produces the output {name}{scope.place}."
            yield Problem(RuleId.MISSING_OUTPUT, message, suggestion, tensor=name)
        elif runtime.strict and not flow.defines(name) and not flow.graph.partial:
            message = f"The output {name}{scope.place} is a value of an outer graph, returned directly."
            yield Problem(RuleId.MISSING_OUTPUT, message, "Pass it through an Identity node.", tensor=name)


def _duplicate_values(scope: _Scope, runtime: Runtime) -> Iterator[Problem]:
    flow, graph, rule = scope.flow, scope.flow.graph, RuleId.DUPLICATE_VALUE
    for name, count in Counter(value.name for value in graph.inputs).items():
        if count > 1 and runtime.strict:
            yield Problem(rule, f"The input {name}{scope.place} is declared {count:,} times.", tensor=name)
    stored = Counter(value.name for value in graph.initializers)
    for name, count in stored.items():
        if count > 1:
            message = f"{count:,} weights{scope.place} are named {name}. The runtime uses the last."
            yield Problem(rule, message, tensor=name, severity="warning")
    shadows = (graph.ordered and scope.outer) or any(name in flow.producers for name in flow.given)
    if flow.makes_each_once and not shadows:
        return
    for index, node in enumerate(graph.nodes):
        made: set[str] = set()
        for name in filter(None, node.outputs):
            repeated = name in made
            made.add(name)
            first = flow.producers.get(name, index)
            severity: Severity | None = None
            if first != index:
                if runtime.lazy and graph.nodes[first].name == node.name:
                    continue
                rival = f"{graph.nodes[first].name} also produces"
            elif repeated:
                rival = "is another of its own outputs"
            elif runtime.strict and name in flow.given:
                rival = "is also a weight" if name in stored else "is also an input"
                severity = "warning" if name in stored and node.weights else None
            elif runtime.strict and graph.ordered and scope.inherits(name):
                rival = "an outer graph has already defined"
            else:
                continue
            message = f"{node.name}{scope.place} produces {name}, which {rival}."
            yield Problem(rule, message, node=node.name, tensor=name, severity=severity)


def _duplicate_nodes(scope: _Scope, runtime: Runtime) -> Iterator[Problem]:
    nodes = scope.flow.graph.nodes
    names = [node.name for node in nodes if not (node.traits and Trait.SHARED_NAME in node.traits)]
    if len(set(names)) == len(names):
        return
    for name, count in Counter(names).items():
        if count > 1:
            message = f"{count:,} nodes{scope.place} are named {name}."
            yield Problem(RuleId.DUPLICATE_NODE, message, node=name, severity=runtime.duplicate_node)


def _unused(tensor: Tensor, place: str) -> Problem:
    message = f"Nothing{place} reads {tensor.name}, which takes {size_text(tensor.nbytes)}."
    return Problem(RuleId.UNUSED_WEIGHT, message, None, tensor.file, tensor.offset, tensor.node, tensor.name)


def _leftovers(scope: _Scope) -> Iterator[Problem]:
    flow, graph = scope.flow, scope.flow.graph
    for value in graph.initializers:
        # Exporters leave scalars behind, such as the step counter of each batch normalisation.
        if value.name not in flow.read and value.tensor and value.tensor.count > 1:
            yield _unused(value.tensor, scope.place)
    if not graph.outputs:
        return
    live = flow.live()
    dead = {index for index in range(len(graph.nodes)) if index not in live}
    needed = {index for reader in dead for index in flow.needs[reader]}
    for index in sorted(dead - needed):
        node = graph.nodes[index]
        if not flow.given.isdisjoint(node.outputs) and not node.weights:
            continue
        if any(node.inputs) or node.graphs:
            message = f"Nothing{scope.place} reads the result of the {node.op} node {node.name}."
            if len(dead) > 1 and any(other in dead for other in flow.needs[index]):
                message += f" In all, no output depends on {count_of(len(dead), 'node')}."
            yield Problem(RuleId.DEAD_NODE, message, node=node.name)
        else:
            tensors = (weight.tensor for weight in node.weights if weight.tensor)
            yield from (_unused(t, scope.place) for t in tensors if t.count > _LEFTOVER_ELEMENTS)


_TRAIT_RULES = {
    Trait.UNKNOWN: (RuleId.UNKNOWN_OP, "is not an operator of the standard runtime"),
    Trait.DEBUG: (RuleId.DEBUG_OP, "is for debugging"),
    Trait.TRAINING: (RuleId.TRAINING_OP, "was saved in its training form"),
}


def _operators(model: Model) -> Iterator[Problem]:
    groups: dict[tuple[Trait, str, str], list[str]] = {}
    first_graphs: dict[tuple[Trait, str, str], Graph] = {}
    usual = (Trait.NONE, Trait.SHARED_NAME)
    for graph, node in ((g, node) for g in model.graphs() for node in g.nodes if node.traits not in usual):
        for trait in _TRAIT_RULES:
            if trait in node.traits:
                groups.setdefault((trait, node.domain, node.op), []).append(node.name)
                first_graphs.setdefault((trait, node.domain, node.op), graph)
    for (trait, domain, op), names in groups.items():
        rule, remark = _TRAIT_RULES[trait]
        operator = f"{op} of {domain}" if domain else op
        message = f"{operator} {remark}. It is used by {listed(names)}."
        yield Problem(rule, message, node=names[0], graph=first_graphs[trait, domain, op])


def check(model: Model, flows: Sequence[Flow]) -> Iterator[Problem]:
    runtime = model.runtime
    if runtime.strict and model.graph and not model.graph.outputs and not model.graph.partial:
        yield Problem(RuleId.MISSING_OUTPUT, "The graph declares no outputs.")
    for flow in flows:
        root = _Scope(flow, "" if flow.graph is model.graph else f" in the function {flow.graph.name}")
        found = [
            replace(problem, graph=scope.flow.graph)
            for scope in root.walk()
            for problems in (
                _cycles(scope, runtime),
                _undefined(scope),
                _outputs(scope, runtime),
                _duplicate_values(scope, runtime),
                _duplicate_nodes(scope, runtime),
            )
            for problem in problems
        ]
        yield from found
        # A broken edge leaves nodes unread, which is not a second problem.
        broken = any(problem.severity != "warning" for problem in found)
        if not broken and not any(inner.graph.partial for inner in flow.walk()):
            for scope in root.walk():
                yield from (replace(problem, graph=scope.flow.graph) for problem in _leftovers(scope))
    yield from _operators(model)
