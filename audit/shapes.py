"""Carries types through a graph with each operator's own rule, and adds up what the nodes cost."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from audit.flow import Flow, trace
from parsers.dtypes import DTYPES
from parsers.limits import MAX_CONTENT, MAX_SIZE
from parsers.model import (
    COSTLY,
    NO_RESULT,
    RULE_ERRORS,
    UNKNOWN,
    Graph,
    InputShapes,
    Misfit,
    Model,
    Node,
    Result,
    Trait,
    Type,
    Value,
)
from parsers.operators.declared import RUNS_ONCE
from parsers.operators.dims import merge, plus, shapes_differ
from parsers.phrases import shape_text
from parsers.problems import Problem, RuleId, first_few
from parsers.reading import Reader, is_readable

_INTEGERS = frozenset(name for name, info in DTYPES.items() if info.kind == "int")


@dataclass(slots=True)
class Shapes:
    types: dict[Graph, Mapping[str, Type]] = field(default_factory=dict)
    """By value name, the names of enclosing graphs included."""
    macs: dict[Node, int | None] = field(default_factory=dict)
    """For the nodes that cost anything. None where the cost is unknown."""
    problems: dict[Node | Graph | str, Problem] = field(default_factory=dict)

    def total(self, graph: Graph) -> int | None:
        costs = [self.macs[node] for node in graph.nodes if node in self.macs]
        total = sum(cost or 0 for cost in costs)
        return None if graph.partial or None in costs or total > MAX_SIZE else total


def _bounded(found: Type) -> Type:
    """Sizes can square at every node, so those beyond 64 bits become unknown."""
    for size in found.shape or ():
        if isinstance(size, int) and abs(size) > MAX_SIZE:
            return Type(found.dtype, (None,) * len(found.shape or ()))
    return found


def _stale(graph: Graph, node: Node, value: Value, found: Type) -> Problem:
    annotated = f"{value.name} is annotated as {shape_text(value.type.shape)}"
    message = f"{annotated}, but {node.name} makes it {shape_text(found.shape)}."
    hint = "The annotation is stale. The runtime does not need it, but tools that trust it may fail."
    problem = Problem(RuleId.SHAPE_CONFLICT, message, hint, node=node.name, tensor=value.name, graph=graph)
    return problem.as_warning()


@dataclass(slots=True)
class _Pass:
    """One walk over the model. A firm one trusts nothing that is only advisory."""

    reader: Reader
    inferred: Mapping[Graph, Mapping[str, Type]]
    fed: Mapping[Value, Type]
    firm: bool
    annotated: bool
    result: Shapes = field(default_factory=Shapes)
    advised: bool = False
    """Something advisory has made a difference, so a firm walk would not have come to the same result."""

    def _declared(self, value: Value) -> Type:
        return Type(value.type.dtype) if value.advisory and self.firm else value.type

    def _annotated(self, found: Type, annotation: Value) -> Type:
        if found == annotation.type:
            return found
        merged = merge(found, self._declared(annotation))
        if annotation.advisory and not (self.firm or self.advised):
            self.advised = merged != merge(found, Type(annotation.type.dtype))
        return merged

    def _stored(self, value: Value) -> Type:
        tensor = value.tensor
        if tensor is None:
            return value.type
        found = value.type
        if (found.dtype, found.shape) != (tensor.dtype, tensor.shape):
            found = merge(found, Type(tensor.dtype, tensor.shape))
        if found.content is not None or tensor.dtype not in _INTEGERS:
            return found
        if tensor.count <= MAX_CONTENT and found.shape == tensor.shape and is_readable(tensor):
            values = self.reader.values(tensor, MAX_CONTENT)
            if values.dtype.kind in "iu":
                return replace(found, content=tuple(values.tolist()))
        return found

    def _apply(self, graph: Graph, node: Node, inputs: Sequence[Type], declared: Sequence[Type]) -> Result:
        try:
            return node.operator.rule(node, inputs, declared) if node.operator.rule else NO_RESULT
        except Misfit as misfit:
            problem = Problem(misfit.rule, str(misfit), node=node.name, tensor=misfit.tensor, graph=graph)
            self.result.problems[node] = problem
            return misfit.result
        except RULE_ERRORS:
            message = f"The shapes at {node.name} were not checked: its settings are not valid for {node.op}."
            self.result.problems[node] = Problem(RuleId.INCOMPLETE, message, node=node.name, graph=graph)
            return NO_RESULT

    def _note_cost(self, node: Node, macs: int | None) -> None:
        if node.operator is RUNS_ONCE:
            macs = plus(*map(self.result.total, node.graphs))
        if macs is not None:
            self.result.macs[node] = macs if 0 <= macs <= MAX_SIZE else None
        elif (
            node.operator.category in COSTLY
            or node.operator.opaque
            or (node.traits and Trait.UNKNOWN in node.traits)
            # Which branch runs, and how often a loop does, is not known.
            or (node.graphs and any(self.result.total(graph) != 0 for graph in node.graphs))
        ):
            self.result.macs[node] = None

    def walk(self, flow: Flow, outer: Mapping[str, Type] | None = None) -> None:
        graph = flow.graph
        inferred = self.inferred.get(graph, {})
        own = {value.name: self._stored(value) for value in graph.initializers}
        for value in graph.inputs:
            self.advised |= value.advisory and value.type != Type(value.type.dtype)
            own[value.name] = merge(
                self.fed.get(value) or self._declared(value), inferred.get(value.name, UNKNOWN)
            )
        fed = {value.name for value in graph.inputs}
        types: Mapping[str, Type] = own if outer is None else ChainMap(own, outer)  # type: ignore[arg-type]
        self.result.types[graph] = types
        annotations = {value.name: value for value in graph.annotations} if self.annotated else {}

        nodes, children, producers, stale = graph.nodes, flow.children, flow.producers, []
        has_rivals = not flow.makes_each_once or any(name in producers for name in fed)
        for index in flow.order:
            node = nodes[index]
            for child in children[index] if node.graphs else ():
                self.walk(child, types)
            outputs, macs = NO_RESULT
            if node.operator.rule:
                inputs, expected = [], []
                for name in node.inputs:
                    inputs.append(types.get(name, UNKNOWN))
                for name in node.outputs:
                    found = inferred.get(name, UNKNOWN)
                    expected.append(
                        self._annotated(found, annotations[name]) if name in annotations else found
                    )
                outputs, macs = self._apply(graph, node, inputs, expected)
            for position, name in enumerate(node.outputs):
                if has_rivals and (name in fed or producers.get(name) != index):
                    continue
                found = inferred.get(name, UNKNOWN)
                if position < len(outputs):
                    found = merge(_bounded(outputs[position]), found)
                if (annotation := annotations.get(name)) and found != annotation.type:
                    differ = shapes_differ(found.shape, self._declared(annotation).shape)
                    if differ and node not in self.result.problems:
                        stale.append(_stale(graph, node, annotation, found))
                        self.advised = True
                    found = self._annotated(found, annotation)
                own[name] = found
            self._note_cost(node, macs)
        if stale:
            (self.result.problems[graph],) = first_few(stale, "value")


def _refusals(graph: Graph | None, input_shapes: InputShapes) -> Iterator[tuple[str, str]]:
    inputs = {value.name: value for value in graph.inputs} if graph else {}
    for name, shape in input_shapes.items():
        if name not in inputs:
            yield name, f"the model's inputs are {', '.join(inputs)}" if inputs else "the model has no inputs"
        elif not inputs[name].advisory and shapes_differ(inputs[name].type.shape, shape):
            yield (
                name,
                f"it is {shape_text(shape)}, and the model takes {shape_text(inputs[name].type.shape)}",
            )


def carry(model: Model, flows: Sequence[Flow], input_shapes: InputShapes) -> Shapes:
    if model.fed_shape:
        input_shapes = {name: model.fed_shape(name, shape) for name, shape in input_shapes.items()}
    refused = dict(_refusals(model.graph, input_shapes))
    accepted = {name: shape for name, shape in input_shapes.items() if name not in refused}
    inputs = model.graph.inputs if model.graph else ()
    fed = {value: Type(value.type.dtype, accepted[value.name]) for value in inputs if value.name in accepted}
    annotated = not any(shapes_differ(value.type.shape, given.shape) for value, given in fed.items())
    inferred = model.infer(accepted) if model.infer else None

    def run(firm: bool) -> _Pass:
        with Reader() as reader:
            walker = _Pass(reader, inferred.types if inferred else {}, fed, firm, annotated)
            for flow in flows:
                walker.walk(flow)
        return walker

    declared = (value for graph in model.graphs() for value in (*graph.inputs, *graph.annotations))
    walker = run(firm=not any(value.advisory and value.type.shape is not None for value in declared))
    shapes = walker.result
    if walker.advised and not walker.firm:
        firm = run(firm=True).result.problems
        hint = "This rests on sizes that the file only suggests. It matters if the model is fed those sizes."
        doubts = {
            place: problem if problem.severity else replace(problem, severity="warning", hint=hint)
            for place, problem in shapes.problems.items()
        }
        shapes.problems = doubts | firm
    # A format whose node names are unique in the model gives no graph.
    flagged = {
        (graph, p.node) for p in shapes.problems.values() if p.severity is None for graph in (p.graph, None)
    }
    for index, problem in enumerate(inferred.problems if inferred else ()):
        if problem.node is None or (problem.graph, problem.node) not in flagged:
            shapes.problems[f"inferred {index}"] = problem
    for name, reason in refused.items():
        message = f"The input shape given for {name} was not used: {reason}."
        shapes.problems[f"input {name}"] = Problem(RuleId.INCOMPLETE, message, tensor=name)
    return shapes


def carry_rewritten(rewritten: Graph, stored: Graph, shapes: Shapes) -> Shapes:
    """Shapes and costs of the runtime view, whose values keep their names and types."""
    with Reader() as reader:
        walker = _Pass(reader, shapes.types | {rewritten: shapes.types[stored]}, {}, False, True)
        walker.result.types = dict(shapes.types)
        walker.result.macs = dict(shapes.macs)
        walker.walk(trace(rewritten))
    return walker.result
