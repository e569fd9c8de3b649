"""What a model needs of ONNX Runtime, gathered from the walks that inference made of its graphs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from onnx import NodeProto

from parsers.model import Graph, Inferred, InputShapes, Node, Type
from parsers.onnx import bodies
from parsers.onnx.folding import NOTHING
from parsers.onnx.functions import Function, bound_node
from parsers.onnx.graphs import Source
from parsers.onnx.inference import Frame, infer
from parsers.onnx.removals import Removals, facts_of
from parsers.onnx.schemas import Form, Forms, FunctionKey
from parsers.onnx.values import runtime_type, text
from parsers.phrases import clipped
from parsers.problems import Problem, RuleId, first_few
from parsers.runtimes import Need
from parsers.runtimes.ort import nodes, registry, table
from parsers.runtimes.ort.nodes import Fate, NodeNeed

_Types = Sequence[Type | None]
"""None for a slot that is left out."""

_STORED: Fate = "stored"
_MAX_EXPANSIONS = 3
"""How deep the standard's functions are followed into one another."""
_MAX_CHARACTERS = 1_000_000
"""Of all the different needs, written out. They are stored, and judged outside the sandbox."""
_MAX_LISTED = 100
"""Of a node's slots and attributes, and of the characters of a name. No schema comes near it."""


_Use = tuple[NodeNeed, Node, Graph]


def _spelt(types: _Types, parameters: Sequence[registry.Parameter]) -> tuple[str | None, ...]:
    """A variadic list keeps each type once, so that its length makes no new need."""
    names = [runtime_type(type_) if type_ else "" for type_ in types]
    fixed = len(parameters) - 1 if parameters and parameters[-1].variadic else len(names)
    return (*names[:fixed], *dict.fromkeys(names[fixed:]))[:_MAX_LISTED]


def _plain_need(domain: str, opset: int, proto: NodeProto, inputs: _Types, outputs: _Types) -> NodeNeed:
    op = clipped(text(proto.op_type), _MAX_LISTED)
    schemas = registry.schemas(domain, op, opset)
    takes, gives = (schemas[-1].inputs, schemas[-1].outputs) if schemas else ((), ())
    names = {clipped(text(attribute.name), _MAX_LISTED) for attribute in proto.attribute}
    attributes = tuple(sorted(name for name in names if not name.startswith("__"))[:_MAX_LISTED])
    return NodeNeed(domain, op, opset, _spelt(inputs, takes), _spelt(outputs, gives), attributes)


def _with_body(need: NodeNeed, proto: NodeProto, inputs: _Types, depth: int = 0) -> NodeNeed:
    """An empty body passes, and stands for one that no release would expand or that cannot be told."""
    schema = None if need.domain else bodies.function_schema(need.op, need.opset)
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
    need = _plain_need(form.domain, opset, proto, inputs, outputs)
    tried = registry.tried_attributes(need.domain, need.op).intersection(need.attributes)
    need = need._replace(
        fate=fate,
        settings=tuple((a.name, a.value) for a in form.attributes if a.name in tried),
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


def _sound_nodes(
    frame: Frame, sources: Mapping[Node, Source]
) -> Iterator[tuple[Node, NodeProto, Form, tuple[str, ...]]]:
    """Those without an error, with the names in their slots. The runtime drops one that has no slots."""
    graph = frame.graph
    broken = {(p.node, p.offset) for p in frame.problems if p.severity != "warning" and p.graph is graph}
    for node in graph.nodes if graph else ():
        proto, form, _ = sources[node]
        if node.weights or form.error or (broken and (node.name, node.offset) in broken):
            continue
        bound = node
        if frame.arguments is not None and (form.refers or not frame.omitted.isdisjoint(node.inputs)):
            bound, proto, form = bound_node(node, proto, frame.forms, frame.arguments, frame.omitted)
        if names := bound.inputs + node.outputs:
            yield node, proto, form, names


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
        self._is_complete = True

    def infer(self, input_shapes: InputShapes) -> Inferred:
        frames: list[Frame] = []
        inferred = infer(*self._model, input_shapes, frames)
        if self._uses is None:
            if not frames:
                # A runtime loads the model before it is given any input.
                infer(*self._model, {}, frames)
            self._uses = list(self._gather(frames))
            if self._model[3]:
                # The nodes of a function are met once for each kind of call.
                self._uses = list({(use[1], id(use[0])): use for use in self._uses}.values())
        return inferred._replace(problems=(*inferred.problems, *_missing_kernels(self._uses)))

    def needs(self) -> Iterator[Need] | None:
        """None if there are too many to keep."""
        if self._uses is None:
            self.infer({})
        return self._needs(self._uses or ()) if self._is_complete else None

    def _needs(self, uses: Sequence[_Use]) -> Iterator[Need]:
        counts = Counter([id(need) for need, _, _ in uses])
        firsts = {id(use[0]): use for use in reversed(uses)}
        graph, forms, _, functions = self._model
        if self._optimised:
            types = (value.type.dtype for each in graph.walk() for value in each.initializers)
            yield from (Need(("ort-file", type_)) for type_ in dict.fromkeys(types) if type_)
        else:
            yield Need(("ir", forms.ir_version))
            used = {need.domain for need, _, _ in firsts.values()}
            for each in (forms, *(function.forms for function in functions.values())):
                for domain, opset in each.opsets.items():
                    if domain in table.domains():
                        yield Need(("import", domain, opset, domain in used or not domain))
        for key, count in counts.items():
            need, node, holder = firsts[key]
            yield Need(("node", *need), node.name, holder, count - 1)

    def _gather(self, frames: Sequence[Frame]) -> Iterator[_Use]:
        removals = None if self._optimised else Removals(frames)
        # Nodes that differ only in their names, shapes or settings share one need.
        kinds: dict[tuple[object, ...], NodeNeed | None] = {}
        needs: dict[NodeNeed, NodeNeed] = {}
        room = _MAX_CHARACTERS
        for frame in _last_walks(frames):
            assert frame.graph
            facts = facts_of(frame)
            usual_fate, fates = removals.fates(frame) if removals else (_STORED, {})
            for node, proto, form, names in _sound_nodes(frame, self._model[2]):
                fate = fates.get(node, usual_fate)
                kind: list[object] = [form, fate]
                for name in names:
                    type_ = facts.get(name, NOTHING).type
                    kind.append(runtime_type(type_) if type_.items else type_.dtype)
                try:
                    need = kinds[key := tuple(kind)]
                except KeyError:
                    opset, sides = _opset(form, frame.forms), len(node.inputs)
                    need = None
                    if opset is not None and room <= 0:
                        self._is_complete = False
                    elif opset is not None:
                        types = [facts.get(name, NOTHING).type if name else None for name in names]
                        found = _node_need(form, opset, proto, types[:sides], types[sides:], fate)
                        room -= 0 if found in needs else len(repr(tuple(found)))
                        need = needs.setdefault(found, found)
                    kinds[key] = need
                if need:
                    yield need, node, frame.graph


def _missing_kernels(uses: Sequence[_Use]) -> Iterator[Problem]:
    distinct = {id(need): need for need, _, _ in uses}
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
