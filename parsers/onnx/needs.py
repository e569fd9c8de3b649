"""What a model needs of ONNX Runtime, gathered from the walks that inference made of its graphs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnx import NodeProto

from parsers.model import Graph, Inferred, InputShapes, Node, Type
from parsers.onnx import bodies
from parsers.onnx.elements import CODE_OF
from parsers.onnx.folding import NOTHING
from parsers.onnx.functions import Function, bound_node
from parsers.onnx.graphs import Source
from parsers.onnx.inference import Frame, infer
from parsers.onnx.removals import Removals
from parsers.onnx.schemas import Form, Forms, FunctionKey
from parsers.onnx.values import text
from parsers.problems import Problem, RuleId, first_few
from parsers.runtimes import Need
from parsers.runtimes.ort import nodes, registry, table
from parsers.runtimes.ort.nodes import Fate, NodeNeed

_Types = Sequence[Type | None]
"""None for a slot that is left out."""

_MAX_EXPANSIONS = 3
"""How deep the standard's functions are followed into one another."""


class _Use(NamedTuple):
    need: NodeNeed
    node: Node
    graph: Graph


def runtime_type(type_: Type) -> str | None:
    """As the profiles of ONNX Runtime spell it. None unless every element type in it is known."""
    if not type_.items:
        return type_.dtype if type_.dtype in CODE_OF else None
    items = [runtime_type(item) or "" for item in type_.items]
    return f"{'seq' if type_.dtype == 'sequence' else type_.dtype}({','.join(items)})" if all(items) else None


def _spelt(types: _Types, parameters: Sequence[registry.Parameter]) -> tuple[str | None, ...]:
    """A variadic list keeps each type once, so that its length makes no new need."""
    names = [runtime_type(type_) if type_ else "" for type_ in types]
    fixed = len(parameters) - 1 if parameters and parameters[-1].variadic else len(names)
    return (*names[:fixed], *dict.fromkeys(names[fixed:]))


def _plain_need(domain: str, opset: int, proto: NodeProto, inputs: _Types, outputs: _Types) -> NodeNeed:
    op = text(proto.op_type)
    schemas = registry.schemas(domain, op, opset)
    takes, gives = (schemas[-1].inputs, schemas[-1].outputs) if schemas else ((), ())
    names = {text(attribute.name) for attribute in proto.attribute}
    attributes = tuple(sorted(name for name in names if not name.startswith("__")))
    return NodeNeed(domain, op, opset, _spelt(inputs, takes), _spelt(outputs, gives), attributes)


def _with_body(need: NodeNeed, proto: NodeProto, inputs: _Types, depth: int = 0) -> NodeNeed:
    """An empty body passes, and stands for one that no release would expand or that cannot be told."""
    schema = bodies.function_schema(need.domain, need.op, need.opset)
    if schema is None:
        return need
    body = {}
    if depth < _MAX_EXPANSIONS and nodes.lacks_kernel(need):
        for inner in bodies.expanded(schema, need.opset, proto, inputs):
            plain = _plain_need("", need.opset, *inner)._replace(attributes=())
            if plain not in body:
                body[plain] = _with_body(plain, inner.proto, inner.inputs, depth + 1)
    return need._replace(body=tuple(body.values()))


def _node_need(
    form: Form, opset: int, proto: NodeProto, inputs: _Types, outputs: _Types, fate: Fate
) -> NodeNeed:
    tried = registry.tried_attributes(form.domain, form.op)
    need = _plain_need(form.domain, opset, proto, inputs, outputs)._replace(
        fate=fate,
        settings=tuple(sorted((a.name, a.value) for a in form.attributes if a.name in tried)),
        limit=form.limit and (form.limit.subject, form.limit.fix),
    )
    return need if fate in ("stored", "removed") else _with_body(need, proto, inputs)


def _opset(form: Form, forms: Forms) -> int | None:
    """None for a node that is not held to a release: a custom operator, a call, or one that has an error."""
    if form.error or form.is_constant or form.domain not in table.domains():
        return None
    if form.call or (form.domain, form.op, "") in forms.functions:
        return None
    # Without an import, a release takes the newest opset that it has.
    return forms.opsets.get(form.domain, 1 if forms.opset(form.domain) == 1 else None)


def _last_walks(frames: Iterable[Frame]) -> Iterable[Frame]:
    """A loop's body is walked until its types settle, and only the last walk holds for every turn."""
    paths: dict[Frame, tuple[object, ...]] = {}
    for frame in frames:
        node, outer = frame.owner or (None, None)
        paths[frame] = (frame.graph, node, paths[outer] if outer else None)
    return {path: frame for frame, path in paths.items()}.values()


class Survey:
    """Infers a model's types, and keeps from that what each node needs."""

    def __init__(
        self,
        graph: Graph,
        forms: Forms,
        sources: Mapping[Node, Source],
        functions: Mapping[FunctionKey, Function],
        optimised: bool,
    ) -> None:
        """An `optimised` model is an ORT file, whose nodes the runtime takes as they are."""
        self._model = graph, forms, sources, functions
        self._optimised = optimised
        self._uses: list[_Use] | None = None

    def infer(self, input_shapes: InputShapes) -> Inferred:
        frames: list[Frame] = []
        inferred = infer(*self._model, input_shapes, frames)
        if self._uses is None:
            if not frames:
                # A runtime loads the model before it is given any input.
                infer(*self._model, {}, frames)
            self._uses = list(self._gather(frames))
        return replace(inferred, problems=(*inferred.problems, *_missing_kernels(self._uses)))

    def needs(self) -> Iterator[Need]:
        if self._uses is None:
            self.infer({})
        _, forms, _, functions = self._model
        if not self._optimised:
            yield Need(("ir", forms.ir_version))
            used = {use.need.domain for use in self._uses or ()}
            for each in (forms, *(function.forms for function in functions.values())):
                for domain, opset in each.opsets.items():
                    if domain in table.domains():
                        yield Need(("import", domain, opset, domain in used or not domain))
        for need, node, graph in self._uses or ():
            yield Need(("node", *need), node.name, graph)

    def _gather(self, frames: Sequence[Frame]) -> Iterator[_Use]:
        sources, removals = self._model[2], Removals()
        known: dict[tuple[object, ...], NodeNeed | None] = {}
        seen: set[tuple[Node, int]] = set()
        for frame in _last_walks(frames):
            graph, facts = frame.graph, frame.facts if frame.owner else frame.facts.maps[0]
            assert graph
            broken = {
                (p.node, p.offset) for p in frame.problems if p.severity != "warning" and p.graph is graph
            }
            for node in graph.nodes:
                proto, form, _ = sources[node]
                if node.weights or form.error or (broken and (node.name, node.offset) in broken):
                    continue
                names = node.inputs
                if frame.arguments is not None and (form.refers or not frame.omitted.isdisjoint(names)):
                    bound, proto, form = bound_node(node, proto, frame.forms, frame.arguments, frame.omitted)
                    names = bound.inputs
                types = [facts.get(name, NOTHING).type if name else None for name in (*names, *node.outputs)]
                fate = "stored" if self._optimised else removals.fate(node, frame)
                key = (form, fate, *[t and (runtime_type(t) if t.items else t.dtype) for t in types])
                if key not in known:
                    opset, sides = _opset(form, frame.forms), (types[: len(names)], types[len(names) :])
                    known[key] = None if opset is None else _node_need(form, opset, proto, *sides, fate)
                need = known[key]
                # The nodes of a function are met once for each kind of call.
                if need and (not frame.calls or (node, id(need)) not in seen):
                    if frame.calls:
                        seen.add((node, id(need)))
                    yield _Use(need, node, graph)


def _missing_kernels(uses: Sequence[_Use]) -> Iterator[Problem]:
    distinct = {id(use.need): use.need for use in uses}
    missing = {key: refusal for key, need in distinct.items() if (refusal := nodes.missing_kernel(need))}
    alike: dict[str, list[Problem]] = defaultdict(list)
    for need, node, graph in uses if missing else ():
        if refusal := missing.get(id(need)):
            message = (
                f"{node.name} is {refusal.subject}, which no known release of ONNX Runtime runs on the CPU."
            )
            hint = f"Another execution provider may have one. For the CPU: {refusal.fix}"
            problem = Problem(RuleId.UNKNOWN_OP, message, hint, None, node.offset, node.name, graph=graph)
            alike[refusal.subject].append(problem.as_warning())
    for problems in alike.values():
        yield from first_few(problems, "node")
