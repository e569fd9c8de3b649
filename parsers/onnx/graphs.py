"""Builds the graph form from the graphs and functions of a stripped model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from sys import intern
from typing import NamedTuple

from onnx import FunctionProto, GraphProto, NodeProto, ValueInfoProto

from parsers.model import Graph, Node, Role, Trait, Type, Value, unnamed
from parsers.onnx.attributes import attributes_of
from parsers.onnx.operators import PASS_THROUGH
from parsers.onnx.payloads import Layout
from parsers.onnx.schemas import Form, Forms
from parsers.onnx.tensors import Store, Use, digest_of
from parsers.onnx.values import dtypes_differ, text, type_of, type_text
from parsers.operators.dims import shapes_differ
from parsers.problems import Problem, RuleId, first_few

_NO_PROTO = NodeProto()
_UNUSED = Use()
_DROPPED = Use(loaded=False)
_MAX_PASSES = 8
_FIRST_IR_WITH_DEFAULTS = 4
"""From here on, an initializer that is also an input is a default, and is loaded even if unread."""


class Source(NamedTuple):
    """What inference needs of a node beyond its graph form."""

    proto: NodeProto
    """Nodes of one form share one, so its names mean nothing. It is empty for a Constant with a value."""
    form: Form
    excused: bool = False
    """It reads a tensor that already has an error, which explains any conflict of its own."""


_Reader = tuple[str, Role, str | None]
"""The node that best shows what a value is for, that role, and the result to which it passes the value on."""


class Scope(NamedTuple):
    forms: Forms
    partial: bool
    ordered: bool = False
    """Whether the runtime needs the nodes of subgraphs in dependency order."""
    nested: bool = False
    conditional: bool = False
    """In a branch that may never run. Only inference knows, so the shape rules are left to it."""


def _names(names: Sequence[str]) -> tuple[str, ...]:
    """All uses of a name share one string."""
    try:
        return tuple(map(intern, names[:]))
    except TypeError:
        return tuple(map(text, names))


def _detached(proto: NodeProto) -> NodeProto:
    """Any part of a message keeps the whole model in memory, and a copy does not."""
    copy = NodeProto()
    copy.CopyFrom(proto)
    return copy


def subgraphs(proto: NodeProto) -> Iterator[tuple[str, GraphProto]]:
    for attribute in proto.attribute:
        if attribute.HasField("g"):
            yield text(attribute.name), attribute.g
        for index, graph in enumerate(attribute.graphs):
            yield f"{text(attribute.name)}[{index}]", graph


def _role(form: Form, slot: int) -> Role:
    arguments = form.operator.inputs
    argument = arguments[slot].lower() if slot < len(arguments) else ""
    return form.roles.get(slot) or ("scale" if argument.endswith(("_scale", "_zero_point")) else "constant")


def _use(readers: dict[str, _Reader], name: str, dims: Sequence[int]) -> Use:
    if name not in readers:
        return _UNUSED
    node, role, passes_to = readers[name]
    for _ in range(_MAX_PASSES if passes_to else 0):
        if passes_to and passes_to in readers:
            _, role, passes_to = readers[passes_to]
    # A vector or a single row is a table of offsets, or the one token type of a model, and is rightly zero.
    plain = role == "weight" and (len(dims) < 2 or (len(dims) == 2 and min(dims[:]) < 2))
    return Use("constant" if plain else role, node)


def _types_differ(first: Type, second: Type) -> bool:
    return dtypes_differ(first, second) or shapes_differ(first.shape, second.shape)


def _unlike_repeats(initializers: Iterable[Value], nodes: Iterable[Node]) -> Iterator[Problem]:
    """The runtime lets a later constant replace one of the same name only if their types agree."""
    constants = ((node.outputs[0], node.weights[0].type) for node in nodes if node.weights)
    firsts: dict[str, Type] = {}
    for name, type_ in chain(((value.name, value.type) for value in initializers), constants):
        first = firsts.setdefault(name, type_)
        if first is not type_ and _types_differ(first, type_):
            message = f"{name} is stored twice, as {type_text(first)} and as {type_text(type_)}."
            yield Problem(RuleId.DUPLICATE_VALUE, message, tensor=name)


class Builder:
    def __init__(self, store: Store, layout: Layout, file: str) -> None:
        self.sources: dict[Node, Source] = {}
        self._store = store
        self._layout = layout
        self._file = file
        self._problems: list[Problem] = []
        self._shared: dict[Form, tuple[Source, tuple[Role, ...]]] = {}
        """What the nodes of a form have in common, with the role of each input."""
        self._types: dict[bytes, Type] = {}
        self._errors: dict[int, str] = {}
        """By position among the problems, why a node is invalid. Nodes with one error are reported as one."""

    def problems(self) -> Iterator[Problem]:
        alike: dict[str, list[Problem]] = {}
        for position, problem in enumerate(self._problems):
            if position in self._errors:
                alike.setdefault(self._errors[position], []).append(problem)
            else:
                yield problem
        for problems in alike.values():
            yield from first_few(problems, "node")

    def _declared(self, infos: Iterable[ValueInfoProto], advisory: bool) -> list[Value]:
        values = []
        for info in infos:
            proto = info.type
            key = proto.SerializeToString()
            type_ = self._types.get(key) or self._types.setdefault(key, type_of(proto))
            values.append(Value(intern(text(info.name)), type_, None, advisory))
        return values

    def _invalid(self, node: Node, error: str, warning: bool = False) -> None:
        self._errors[len(self._problems)] = error
        message = f"{node.name} {error}."
        problem = Problem(RuleId.INVALID_NODE, message, None, self._file, node.offset, node.name)
        self._problems.append(problem.as_warning() if warning else problem)

    def _finished(self, graph: Graph, start: int) -> Graph:
        """The problems from `start` on are in this graph, unless a subgraph has taken them."""
        self._problems[start:] = [p if p.graph else replace(p, graph=graph) for p in self._problems[start:]]
        return graph

    def graph(
        self, proto: GraphProto, name: str, scope: Scope, outer: dict[str, _Reader] | None = None
    ) -> Graph:
        store, start = self._store, len(self._problems)
        dense = [(key := intern(text(t.name)), store.claim(key), t) for t in proto.initializer]
        sparse = [
            (text(t.values.name), store.claim(text(t.values.name)), t) for t in proto.sparse_initializer
        ]
        nodes, readers = self._nodes(
            proto.node, proto.doc_string, scope, [each[0] for each in (*dense, *sparse)]
        )
        ports = (*proto.output, *(proto.input if scope.forms.ir_version >= _FIRST_IR_WITH_DEFAULTS else ()))
        loaded = {text(info.name) for info in ports}
        stored = []
        for key, unique, t in dense:
            use = _use(readers, key, t.dims) if key in readers or key in loaded else _DROPPED
            stored.append((key, store.dense(t, unique, use)))
        stored += [(key, store.sparse(t, unique, _use(readers, key, t.dims))) for key, unique, t in sparse]
        initializers = tuple(
            value if key in (value.name, "") else replace(value, name=key) for key, value in stored
        )
        by_name = {value.name: value for value in initializers}
        declared = self._declared(proto.input, advisory=scope.nested)
        if not scope.partial:
            self._check_inputs(proto, declared, by_name, scope)
            self._problems += _unlike_repeats(initializers, nodes)
        outputs = tuple(self._declared(proto.output, advisory=True))
        if outer is not None:
            for key in readers.keys() - by_name.keys() - outer.keys():
                outer[key] = readers[key]
        graph = Graph(
            name,
            self._settled(nodes, by_name, {value.name for value in declared} - by_name.keys()),
            tuple(value for value in declared if value.name not in by_name),
            outputs,
            initializers,
            (*self._declared(proto.value_info, advisory=True), *outputs),
            ordered=scope.ordered and scope.nested,
            partial=scope.partial,
        )
        return self._finished(graph, start)

    def function(self, proto: FunctionProto, scope: Scope) -> Graph:
        start = len(self._problems)
        nodes, _ = self._nodes(proto.node, proto.doc_string, scope)
        graph = Graph(
            text(proto.name) + (f":{text(proto.overload)}" if proto.overload else ""),
            self._settled(nodes, {}, set()),
            tuple(Value(name) for name in _names(proto.input)),
            tuple(Value(name) for name in _names(proto.output)),
            ordered=True,
            partial=scope.partial,
        )
        return self._finished(graph, start)

    def _check_inputs(
        self, proto: GraphProto, declared: list[Value], stored: dict[str, Value], scope: Scope
    ) -> None:
        for value, info in zip(declared, proto.input, strict=True):
            if default := stored.get(value.name):
                if _types_differ(value.type, default.type):
                    types = f"{type_text(value.type)}, but its initializer is {type_text(default.type)}"
                    message = f"The input {value.name} is declared {types}."
                    self._problems.append(Problem(RuleId.SHAPE_MISMATCH, message, tensor=value.name))
            elif not scope.nested and value.type.dtype is None and not info.type.HasField("opaque_type"):
                message = f"The input {value.name} has no element type that ONNX knows."
                self._problems.append(Problem(RuleId.CORRUPT, message, tensor=value.name))

    def _nodes(
        self, protos: Sequence[NodeProto], mark: str, scope: Scope, stored: Iterable[str] = ()
    ) -> tuple[list[Node], dict[str, _Reader]]:
        offsets = self._layout.offsets(mark)
        placed = len(offsets) == len(protos)
        nodes: list[Node] = []
        sources, form_of, conditional = self.sources, scope.forms.of, scope.conditional
        for index, proto in enumerate(protos):
            inputs, outputs = _names(proto.input), _names(proto.output)
            form = form_of(proto, inputs, outputs)
            name = text(proto.name)
            node = Node(name or unnamed(form.op, index), form.op, inputs, outputs, form.attributes)
            node.operator = form.unchecked if conditional else form.operator
            node.traits = form.traits if name else form.traits | Trait.SHARED_NAME
            node.domain = form.domain
            node.offset = offsets[index] if placed else None
            holds = form.holder or form.op == "Constant"
            if form not in self._shared:
                roles = tuple(_role(form, slot) for slot in range(len(inputs)))
                self._shared[form] = Source(_NO_PROTO if holds else _detached(proto), form), roles
            sources[node] = Source(proto, form) if holds else self._shared[form][0]
            nodes.append(node)
        constants = [
            (node, self._store.claim(node.outputs[0] if node.outputs else ""))
            for node in nodes
            if node.op == "Constant" and not node.domain
        ]
        # Readers tell what stored tensors are for. A subgraph may read those of any graph around it.
        relevant = [node for node in nodes if node.op == "Constant" or node.op in PASS_THROUGH]
        wanted = None if scope.nested else {*stored, *(name for node in relevant for name in node.outputs)}
        readers: dict[str, _Reader] = {}
        for node in nodes:
            proto, form, _ = sources[node]
            if wanted is None or not wanted.isdisjoint(node.inputs):
                self._note_readers(readers, node, form)
            if form.holder:
                self._add_holdings(node, proto, scope, readers)
            if form.error:
                self._invalid(node, form.error)
            elif form.warning:
                self._invalid(node, form.warning, warning=True)
        for node, unique in constants:
            self._add_constant(node, unique, readers, scope)
        return nodes, readers

    def _note_readers(self, readers: dict[str, _Reader], node: Node, form: Form) -> None:
        roles = self._shared[form][1]
        passes_to = node.outputs[0] if form.op in PASS_THROUGH and node.outputs else None
        for slot, name in enumerate(node.inputs):
            if name not in readers or (slot in form.roles and readers[name][1] == "constant"):
                readers[name] = node.name, roles[slot], passes_to
            passes_to = None

    def _add_holdings(self, node: Node, proto: NodeProto, scope: Scope, readers: dict[str, _Reader]) -> None:
        known = len(self._store.problems)
        digests: dict[str, bytes] = {}
        for attribute in proto.attribute:
            name, use = text(attribute.name), Use(node=node.name)
            protos = (*([attribute.t] if attribute.HasField("t") else []), *attribute.tensors)
            held = [self._store.describe(tensor, f"{node.name}.{name}", use) for tensor in protos]
            if sum(tensor.count for tensor in held) > 1:
                digests[name] = digest_of(held)
        node.attributes = tuple(replace(a, digest=digests.get(a.name, a.digest)) for a in node.attributes)
        # Unlike a stored tensor, these do not show which graph they are in.
        self._problems += self._store.problems[known:]
        del self._store.problems[known:]
        inner = scope._replace(nested=True, conditional=scope.conditional or node.op == "If")
        node.graphs = tuple(self.graph(graph, name, inner, readers) for name, graph in subgraphs(proto))
        if not node.graphs:
            self.sources[node] = self.sources[node]._replace(proto=_detached(proto))

    def _add_constant(self, node: Node, unique: str, readers: dict[str, _Reader], scope: Scope) -> None:
        """The runtime reads the first attribute and no other."""
        attributes = self.sources[node].proto.attribute
        attribute = attributes[0] if attributes else None
        if attribute and attribute.ref_attr_name:
            node.attributes = tuple(attributes_of([attribute], None))
            return
        value = None
        if attribute and node.outputs:
            use = _use(readers, node.outputs[0], attribute.t.dims or attribute.sparse_tensor.dims)
            value = self._store.constant(attribute, unique, Use(use.role, use.node or node.name))
        if scope.forms.judge and (value is None or len(node.outputs) != 1):
            empty = node.outputs and value is None
            self._invalid(node, "has no value" if empty else "must have one output, as a Constant")
        if value:
            node.weights = (Value("value", value.type, value.tensor),)
            self.sources[node] = self._shared[self.sources[node].form][0]

    def _settled(self, nodes: list[Node], stored: dict[str, Value], inputs: set[str]) -> tuple[Node, ...]:
        """With what depends on constants: which of several counts, whether a Dropout drops, and excuses."""
        constants: dict[str, int] = {}
        for index, node in enumerate(nodes):
            if node.weights:
                name = node.outputs[0]
                loser = index if name in inputs else constants.get(name)
                constants[name] = index
                if loser is not None and nodes[loser].outputs:
                    rival = "an input" if name in inputs else f"the result of {node.name}"
                    message = (
                        f"The constant {nodes[loser].name} is named {name}, and {rival} takes its place."
                    )
                    problem = Problem(RuleId.DUPLICATE_VALUE, message, node=node.name, tensor=name)
                    self._problems.append(problem.as_warning())
                    nodes[loser].outputs = ()
        for node in nodes:
            if node.op == "Dropout" and len(node.inputs) > 2 and not node.domain:
                mode = node.inputs[2]
                value = nodes[constants[mode]].weights[0] if mode in constants else stored.get(mode)
                if value and value.type.content == (1,):
                    node.traits |= Trait.TRAINING
        if misfits := self._store.misfits:
            values = stored | {name: nodes[index].weights[0] for name, index in constants.items()}
            wrong = {name for name, value in values.items() if value.tensor in misfits}
            for node in nodes:
                if not wrong.isdisjoint(node.inputs):
                    source = self.sources[node] = self.sources[node]._replace(excused=True)
                    node.operator = source.form.unchecked
        return tuple(nodes)
