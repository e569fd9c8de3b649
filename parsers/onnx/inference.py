"""Carries types through a model node by node, so that an unknown or invalid node stops nothing else."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import AttributeProto, NodeProto

from parsers.limits import MAX_CONTENT, MAX_DEPTH
from parsers.model import Graph, Inferred, InputShapes, Node, Trait, Type, Value
from parsers.onnx import control
from parsers.onnx.folding import NOTHING, Fact
from parsers.onnx.functions import Function, bound_node, caller_constant
from parsers.onnx.graphs import Source
from parsers.onnx.order import running_order
from parsers.onnx.schemas import Form, Forms, FunctionKey
from parsers.onnx.steps import Refusal, Step, facts_matter, step
from parsers.onnx.tensors import small_values
from parsers.onnx.values import dtypes_differ, text, type_text
from parsers.operators.dims import merge, plus
from parsers.problems import Problem, RuleId

_VISITS_PER_NODE = 8
_SPARE_VISITS = 200_000
"""Loops are walked until their shapes settle and functions once for each kind of call, within this budget."""


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """One walk of a graph."""

    forms: Forms
    facts: ChainMap[str, Fact]
    problems: list[Problem]
    arguments: Mapping[str, AttributeProto] | None = None
    """In a function, the attributes of the call."""
    omitted: frozenset[str] = frozenset()
    """In a function, the inputs that the call leaves out."""
    calls: tuple[FunctionKey, ...] = ()
    depth: int = 0
    idle: bool = False
    """In a branch that is known not to run."""
    costs: list[int | None] = field(default_factory=list)
    graph: Graph | None = None
    owner: tuple[Node, Frame] | None = None
    """The node that holds or calls the graph, and that node's frame."""


def _stored(value: Value) -> Fact:
    tensor, type_ = value.tensor, value.type
    if not tensor or type_.dtype not in ("float32", "float64") or tensor.shape != type_.shape:
        return Fact(type_)
    if tensor.count > MAX_CONTENT or tensor.data is None:
        return Fact(type_)
    if isinstance(tensor.data, bytes):
        return Fact(type_, tensor.data)
    return Fact(type_, np.array(small_values(tensor), type_.dtype).tobytes())


class _Run:
    def __init__(
        self, sources: Mapping[Node, Source], functions: Mapping[FunctionKey, Function], fed: bool
    ) -> None:
        self.types: dict[Graph, Mapping[str, Type]] = {}
        self.visits = _VISITS_PER_NODE * len(sources) + _SPARE_VISITS
        self.exhausted = False
        self.frames: list[Frame] = []
        self._sources = sources
        self._functions = functions
        self._fed = fed
        """Input shapes were given. A branch that cannot run on them is then taken to be for other inputs."""
        self._steps: dict[tuple[Form, tuple[Fact, ...]], Step] = {}
        self._calls: dict[tuple[object, ...], tuple[Sequence[Fact], int | None]] = {}
        self._orders: dict[Graph, Sequence[Node]] = {}

    def graph(self, graph: Graph, inputs: Sequence[Fact], outer: Frame) -> list[Fact]:
        self.visits -= len(graph.nodes) + len(graph.initializers) + 1
        if self.visits < 0 or outer.depth > MAX_DEPTH:
            self.exhausted = True
            self.types.pop(graph, None)
            outer.costs.append(None)
            return [NOTHING] * len(graph.outputs)
        own = {value.name: _stored(value) for value in graph.initializers}
        own |= {value.name: Fact(Type(value.type.dtype, items=value.type.items)) for value in graph.inputs}
        own |= {
            value.name: fact for value, fact in zip(graph.inputs, inputs, strict=False) if fact.type.dtype
        }
        frame = replace(outer, facts=outer.facts.new_child(own), depth=outer.depth + 1, graph=graph)
        self.frames.append(frame)
        facts: MutableMapping[str, Fact] = frame.facts if outer.depth else own
        declared = {value.name: value.type for value in graph.annotations if value.type.dtype}
        if graph not in self._orders:
            self._orders[graph] = running_order(graph)
        for node in self._orders[graph]:
            outputs = self._node(node, [facts.get(name, NOTHING) for name in node.inputs], frame)
            for slot, name in enumerate(node.outputs):
                fact = outputs[slot] if slot < len(outputs) else NOTHING
                if name in declared and (fact.type.dtype != declared[name].dtype or fact.type.items):
                    fact = self._declared(node, name, fact, declared[name], frame)
                if name and (name not in own or node.weights):
                    own[name] = fact
        if outer.arguments is None:
            self.types[graph] = {name: fact.type for name, fact in own.items()}
        return [facts.get(value.name, NOTHING) for value in graph.outputs]

    def _declared(self, node: Node, name: str, fact: Fact, declared: Type, frame: Frame) -> Fact:
        """The runtime holds a value to its declared element type, but not to its declared shape.

        A Constant becomes an initializer, whose own type counts.
        """
        if dtypes_differ(fact.type, declared):
            message = (
                f"{name} is declared {type_text(declared)}, but {node.name} makes it {type_text(fact.type)}."
            )
            if node.weights:
                problem = Problem(RuleId.SHAPE_CONFLICT, message, None, None, node.offset, node.name, name)
                frame.problems.append(replace(problem, graph=frame.graph).as_warning())
                return fact
            self._report(node, Refusal(RuleId.SHAPE_CONFLICT, message, name, of_types=True), frame)
            return NOTHING
        return fact if fact.type.dtype else Fact(merge(fact.type, _without_shapes(declared)))

    def _report(self, node: Node, error: Refusal | None, frame: Frame) -> None:
        if error and (error.of_types or not frame.idle):
            problem = Problem(error.rule, error.message, None, None, node.offset, node.name, error.tensor)
            frame.problems.append(replace(problem, graph=frame.graph))

    def _node(self, node: Node, inputs: list[Fact], frame: Frame) -> Sequence[Fact]:
        proto, form, excused = self._sources[node]
        if node.weights:
            return (_stored(node.weights[0]),)
        if frame.arguments is not None:
            if form.is_constant:
                return (caller_constant(proto, frame.arguments),)
            if not form.error and (form.refers or not frame.omitted.isdisjoint(node.inputs)):
                reported = form.warning
                node, proto, form = bound_node(node, proto, frame.forms, frame.arguments, frame.omitted)
                if form.error:
                    message = f"{node.name} {form.error}."
                    self._report(node, Refusal(RuleId.INVALID_NODE, message, of_types=True), frame)
                elif form.warning and not reported:
                    problem = Problem(RuleId.INVALID_NODE, f"{node.name} {form.warning}.", node=node.name)
                    frame.problems.append(problem.as_warning())
        if form.error or not (node.inputs or node.outputs):
            return ()
        if form.call:
            return self._call(node, proto, form.call, inputs, frame)
        if node.graphs:
            outputs = self._control(node, inputs, frame)
            if not form.own_schemas:
                return outputs
        for fact in inputs:
            if fact.floats is not None:
                key = (form, tuple(facts_matter(form, inputs)))
                break
        else:
            key = (form, tuple(inputs))
        result = self._steps.get(key)
        if result is None:
            result = step(node, proto, form, key[1], frame.forms.opset(form.domain) or 1)
            if result.error is None:
                self._steps[key] = result
            self._report(node, None if excused else result.error, frame)
        if frame.depth > 1:
            frame.costs.append(_cost(node, form, inputs, result.outputs))
        return result.outputs

    def _control(self, node: Node, inputs: list[Fact], frame: Frame) -> Sequence[Fact]:
        walked: dict[Graph, Frame] = {}
        ruled_out: set[Graph] = set()

        def walk(graph: Graph, fed: Sequence[Fact], idle: bool) -> control.Walked:
            inner = replace(frame, problems=[], costs=[], idle=frame.idle or idle, owner=(node, frame))
            walked[graph] = inner
            outputs = self.graph(graph, fed, inner)
            if idle or (
                self._fed and node.op == "If" and any(p.severity != "warning" for p in inner.problems)
            ):
                ruled_out.add(graph)
            return control.Walked(outputs, graph not in ruled_out)

        result = control.outputs(node, inputs, walk, frame.forms.opset(node.domain) or 1)
        if len(ruled_out) == len(walked):
            ruled_out.clear()
        for graph, inner in walked.items():
            if graph in ruled_out:
                for held in graph.walk():
                    self.types.pop(held, None)
            if not (self._fed and graph in ruled_out):
                frame.problems.extend(inner.problems)
        # How often a body runs is not known, nor which of two possible branches does.
        costs = {plus(*inner.costs) for graph, inner in walked.items() if graph not in ruled_out}
        certain = costs == {0} or (node.op == "If" and len(costs) == 1)
        self._charge(node, costs.pop() if certain else None, frame)
        self._report(node, result.error, frame)
        return result.outputs

    def _charge(self, node: Node, cost: int | None, frame: Frame) -> None:
        frame.costs.append(cost)
        if frame.arguments is None:
            frame.forms.costs[node.name, node.offset] = cost

    def _call(
        self, node: Node, proto: NodeProto, key: FunctionKey, inputs: list[Fact], frame: Frame
    ) -> Sequence[Fact]:
        function = self._functions[key]
        if key in frame.calls or function.graph.partial:
            return ()
        arguments = function.defaults | {text(attribute.name): attribute for attribute in proto.attribute}
        settings = tuple(attribute.SerializeToString() for attribute in proto.attribute)
        call = (key, settings, tuple(inputs), tuple(map(bool, node.inputs)), frame.idle)
        if call not in self._calls:
            actual = dict(zip((value.name for value in function.graph.inputs), node.inputs, strict=False))
            omitted = frozenset(value.name for value in function.graph.inputs if not actual.get(value.name))
            calls = (*frame.calls, key)
            inner = Frame(function.forms, ChainMap(), [], arguments, omitted, calls, frame.depth, frame.idle)
            inner = replace(inner, owner=(node, frame))
            outputs = self.graph(function.graph, inputs, inner)
            self._calls[call] = outputs, plus(*inner.costs)
            for problem in inner.problems:
                message = f"{node.name} calls the function {function.graph.name}, where: {problem.message}"
                tensor = actual.get(problem.tensor or "", problem.tensor)
                moved = replace(problem, node=node.name, offset=node.offset, graph=frame.graph)
                frame.problems.append(replace(moved, message=message, tensor=tensor))
        results, cost = self._calls[call]
        self._charge(node, cost, frame)
        return results


def _without_shapes(type_: Type) -> Type:
    return Type(type_.dtype, items=type_.items and tuple(map(_without_shapes, type_.items)))


def _cost(node: Node, form: Form, inputs: Sequence[Fact], outputs: Sequence[Fact]) -> int | None:
    if form.unchecked.rule:
        return form.unchecked.rule(node, [fact.type for fact in inputs], [fact.type for fact in outputs]).macs
    return None if form.unchecked.opaque or Trait.UNKNOWN in form.traits else 0


def infer(
    graph: Graph,
    forms: Forms,
    sources: Mapping[Node, Source],
    functions: Mapping[FunctionKey, Function],
    input_shapes: InputShapes,
    frames: list[Frame] | None = None,
) -> Inferred:
    """`frames` receives each walk of a graph under the declared input shapes."""
    run = _Run(sources, functions, bool(input_shapes))
    declared = Inferred({})
    if input_shapes and any(node.op == "If" for node in sources):
        declared = infer(graph, forms, sources, functions, {}, frames)
    frame = Frame(forms, ChainMap(), list(declared.problems))
    inputs = [
        Fact(Type(value.type.dtype, input_shapes[value.name]) if value.name in input_shapes else value.type)
        for value in graph.inputs
    ]
    run.graph(graph, inputs, frame)
    if frames is not None and not input_shapes:
        frames += run.frames
    if run.exhausted:
        message = "Shapes were not carried through all loops and function calls: they nest too deeply."
        frame.problems.append(Problem(RuleId.INCOMPLETE, message))
    problems = {(p.graph, p.node, p.offset, p.rule, p.severity): p for p in frame.problems}
    return Inferred({**declared.types, **run.types}, tuple(problems.values()))
