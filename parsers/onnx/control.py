"""How types pass into and out of the subgraphs of If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from typing import NamedTuple

from parsers.model import Dim, Graph, Misfit, Node, Type
from parsers.onnx.attributes import MAX_LISTED
from parsers.onnx.folding import Fact
from parsers.onnx.steps import Refusal, Step
from parsers.onnx.values import dtypes_differ, either, type_text
from parsers.operators.call import Call
from parsers.operators.dims import all_known, best_known, differ, known, product, scalar
from parsers.phrases import count_of
from parsers.problems import RuleId


class Walked(NamedTuple):
    outputs: list[Fact]
    may_run: bool


Walk = Callable[[Graph, Sequence[Fact], bool], Walked]
"""From a subgraph, its inputs and whether it is known not to run, to its outputs."""


def _require_ports(node: Node, graph: Graph, inputs: int, outputs: int) -> None:
    for noun, has, needs in (("input", len(graph.inputs), inputs), ("output", len(graph.outputs), outputs)):
        if has != needs:
            raise Call(node).invalid(f"has {count_of(has, noun)} in its {graph.name}, and needs {needs:,}")


def _require_declared_types(node: Node, body: Graph, inputs: Sequence[Fact], start: int) -> None:
    """An optional may be declared as its element, so only tensors are compared."""
    for name, fact, value in list(zip(node.inputs, inputs, body.inputs, strict=True))[start:]:
        if not (fact.type.items or value.type.items) and dtypes_differ(fact.type, value.type):
            declared = f"its {body.name} declares {value.name} as {value.type.dtype}"
            raise Call(node).conflict(f"is given {name} as {fact.type.dtype}, but {declared}")


def _branches(node: Node, inputs: Sequence[Fact], walk: Walk) -> Step:
    condition = inputs[0].type
    if condition.dtype not in (None, "bool") or product(condition.shape) not in (None, 1):
        raise Call(node).conflict(f"needs one bool as its condition, but is given {type_text(condition)}")
    taken = {1: "then_branch", 0: "else_branch", None: None}.get(scalar(condition))
    results = {}
    for graph in node.graphs:
        _require_ports(node, graph, 0, len(node.outputs))
        results[graph.name] = walk(graph, (), taken not in (None, graph.name))
    pairs = list(zip(results["then_branch"].outputs, results["else_branch"].outputs, strict=True))
    for name, (first, second) in zip(node.outputs, pairs, strict=True):
        if dtypes_differ(first.type, second.type):
            types = f"{type_text(first.type)} and {type_text(second.type)}"
            raise Call(node).conflict(f"has branches that make {name} {types}")
    possible = [branch.outputs for branch in results.values() if branch.may_run]
    merged = (Fact(either(a.type, b.type)) for a, b in pairs)
    return Step(tuple(possible[0] if len(possible) == 1 else merged))


def _settle(
    state: Sequence[Type], turn: Callable[[Sequence[Type]], Sequence[Type]]
) -> tuple[Sequence[Type], Sequence[Type]]:
    """The types of the carried values that hold in every turn, and all that a turn returns from them."""
    state = [either(type_, type_) for type_ in state]
    while True:
        returned = turn(state)
        # What a turn leaves unknown may be anything. Widening only loses knowledge, so this ends.
        widened = [_widened(before, after) for before, after in zip(state, returned, strict=False)]
        if widened == state:
            return state, returned
        state = widened


def _widened(before: Type, after: Type) -> Type:
    if before.items:
        return Type(before.dtype, items=tuple(map(_widened, before.items, after.items or before.items)))
    return Type(before.dtype, either(before, after).shape)


def _stacked(type_: Type, axis: int, length: Dim) -> Fact:
    shape = type_.shape
    if shape is None:
        return Fact(Type(type_.dtype))
    axis %= len(shape) + 1
    return Fact(Type(type_.dtype, (*shape[:axis], length, *shape[axis:])))


def _carried(state: Sequence[Type], returned: Sequence[Type]) -> list[Fact]:
    """An optional that enters a loop may leave it as a plain value."""
    return [
        Fact(a if a.dtype == b.dtype else Type(b.dtype, items=b.items))
        for a, b in zip(state, returned, strict=False)
    ]


def _loop(node: Node, inputs: Sequence[Fact], walk: Walk) -> Step:
    (body,) = node.graphs
    count = len(inputs) - 2
    _require_ports(node, body, len(inputs), 1 + max(len(node.outputs), count))
    _require_declared_types(node, body, inputs, 2)
    counters = [Fact(Type("int64", body.inputs[0].type.shape)), Fact(Type("bool", body.inputs[1].type.shape))]

    def turn(state: Sequence[Type]) -> list[Type]:
        return [fact.type for fact in walk(body, [*counters, *map(Fact, state)], False).outputs[1:]]

    state, returned = _settle([fact.type for fact in inputs[2:]], turn)
    return Step((*_carried(state, returned), *(_stacked(type_, 0, None) for type_ in returned[count:])))


def _axes(node: Node, name: str) -> Iterator[int]:
    return chain(all_known(Call(node).numbers(name)) or (), repeat(0))


def _scan_conflict(node: Node, problem: str) -> Step:
    """It rests on shapes, which the runtime may not know in a branch that never runs."""
    return Step((), Refusal(RuleId.SHAPE_CONFLICT, str(Call(node).conflict(problem))))


def _require_lists(node: Node, **counts: int) -> None:
    for side, count in counts.items():
        for name in (f"scan_{side}_axes", f"scan_{side}_directions"):
            given = len(Call(node).numbers(name) or ())
            if given and given != min(count, MAX_LISTED):
                raise Call(node).invalid(f"has {given:,} {name} for {count_of(count, f'scan {side}')}")
        name = f"scan_{side}_directions"
        if wrong := set(Call(node).numbers(name) or ()) - {0, 1}:
            raise Call(node).invalid(f"has {wrong.pop()} among its {name}, and each must be 0 or 1")


def _scan(node: Node, inputs: Sequence[Fact], walk: Walk) -> Step:
    (body,) = node.graphs
    count = len(inputs) - (known(node.setting("num_scan_inputs")) or 0)
    if not 0 <= count <= min(len(inputs) - 1, len(node.outputs)):
        raise Call(node).invalid(
            f"has {len(inputs):,} inputs, and says that it scans {len(inputs) - count:,}"
        )
    _require_ports(node, body, len(inputs), len(node.outputs))
    _require_declared_types(node, body, inputs, 0)
    _require_lists(node, input=len(inputs) - count, output=len(node.outputs) - count)
    length: Dim = None
    slices = []
    for fact, axis in zip(inputs[count:], _axes(node, "scan_input_axes"), strict=False):
        shape = list(fact.type.shape or ())
        within = -len(shape) <= axis < len(shape)
        if not within and fact.type.shape is not None:
            return _scan_conflict(node, f"scans axis {axis:,} of {type_text(fact.type)}")
        size = shape.pop(axis) if within else None
        if differ(length, size):
            return _scan_conflict(node, f"scans inputs of the lengths {length:,} and {size:,}")
        length = best_known((length, size))
        slices.append(Fact(Type(fact.type.dtype, tuple(shape) if within else None)))

    def turn(state: Sequence[Type]) -> list[Type]:
        return [fact.type for fact in walk(body, [*map(Fact, state), *slices], False).outputs]

    state, returned = _settle([fact.type for fact in inputs[:count]], turn)
    stacked = []
    for type_, axis in zip(returned[count:], _axes(node, "scan_output_axes"), strict=False):
        if type_.shape is not None and not -len(type_.shape) - 1 <= axis <= len(type_.shape):
            return _scan_conflict(node, f"stacks {type_text(type_)} on axis {axis:,}")
        stacked.append(_stacked(type_, axis, length))
    return Step((*_carried(state, returned), *stacked))


_FLOWS = {
    "If": (_branches, ["else_branch", "then_branch"]),
    "Loop": (_loop, ["body"]),
    "Scan": (_scan, ["body"]),
}


def outputs(node: Node, inputs: Sequence[Fact], walk: Walk, opset: int) -> Step:
    """Other holders of subgraphs, and the batched Scan of opset 8, feed them what is not known here."""
    if not node.domain and node.op in _FLOWS and (node.op, opset) != ("Scan", 8):
        flow, names = _FLOWS[node.op]
        if sorted(graph.name for graph in node.graphs) == names:
            try:
                return flow(node, inputs, walk)
            except Misfit as misfit:
                return Step((), Refusal(misfit.rule, str(misfit), of_types=True))
    for graph in node.graphs:
        walk(graph, (), False)
    return Step(())
