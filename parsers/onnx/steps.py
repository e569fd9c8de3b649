"""The results of one node: onnx's own inference, then the operator table, then shape arithmetic."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, TypeProto, checker, defs, helper, numpy_helper, shape_inference

from parsers.limits import MAX_RANK
from parsers.model import UNKNOWN, Misfit, Node, Type
from parsers.onnx import contrib
from parsers.onnx.attributes import kind_of, single_value
from parsers.onnx.folding import FOLDED, Fact, fold
from parsers.onnx.schemas import Form
from parsers.onnx.values import proto_of, type_of, type_text
from parsers.operators.call import Call
from parsers.operators.dims import all_known, merge, product, typed
from parsers.phrases import clipped, listed, shape_text
from parsers.problems import RuleId
from parsers.runtimes.ort.registry import UNBOUNDED

_LARGEST = 2**62
_READS_FLOATS = frozenset(("Resize", "Upsample", "Range", "OneHot"))
_SIZE_LISTS = {"Expand": 1, "Reshape": 1, "ConstantOfShape": 0}
_STRICT_ON_RANKS = frozenset(("Concat", "ConstantOfShape", "MatMul", "Reshape", "Transpose"))
_STRICT_ON_FIRST_RANK = frozenset(("Gather", "Slice", "Unsqueeze"))
_LABELS = re.compile(r"\[\w+Error\]|\(op_type:[^)]*\):?")
# Inference calls two inputs that disagree "inferred" and "declared", which points at the wrong cause.
_UNMERGED = re.compile(r"Can't merge shape info\..*Inferred=(\d+) Declared=(\d+) Dimension=(\d+)")
_ERRORS = (shape_inference.InferenceError, checker.ValidationError)
# What nanobind makes of other C++ exceptions. They say nothing about the node.
_GIVING_UP = (RuntimeError, ValueError, IndexError, OverflowError, MemoryError)


class Refusal(NamedTuple):
    rule: RuleId
    message: str
    tensor: str | None = None
    of_types: bool = False
    """The runtime refuses it even in a branch that never runs."""


class Step(NamedTuple):
    outputs: tuple[Fact, ...]
    error: Refusal | None = None


def facts_matter(form: Form, inputs: Sequence[Fact]) -> Sequence[Fact]:
    """Without the elements that cannot change the result, so that like nodes share one step."""
    if form.op in _READS_FLOATS:
        return inputs
    if form.op in FOLDED and all(fact.floats is not None or fact.type.content is not None for fact in inputs):
        return inputs
    return [fact if fact.floats is None else Fact(fact.type) for fact in inputs]


def _with_dtypes(schema: defs.OpSchema, types: Sequence[Type]) -> list[Type]:
    """An unknown element type follows from another input that must have the same."""
    if all(type_.dtype for type_ in types) or not schema.inputs:
        return list(types)
    formals = [schema.inputs[min(slot, len(schema.inputs) - 1)] for slot in range(len(types))]
    bound = {f.type_str: t.dtype for f, t in zip(formals, types, strict=True) if f.is_homogeneous and t.dtype}
    return [
        t if t.dtype else Type(bound.get(f.type_str), t.shape) for f, t in zip(formals, types, strict=True)
    ]


def _data(fact: Fact) -> TensorProto | None:
    elements = fact.elements
    if elements is None or not all(isinstance(element, int | float) for element in elements):
        return None
    shape = all_known(fact.type.shape) or ()
    return numpy_helper.from_array(np.array(elements, fact.type.dtype).reshape(shape))


def _ask_onnx(
    node: Node, proto: NodeProto, schema: defs.OpSchema, inputs: Sequence[Fact], opset: int
) -> Sequence[Type]:
    """Slots get names of their own, since a node's may repeat or not be UTF-8."""
    types: dict[str, TypeProto] = {}
    data: dict[str, TensorProto] = {}
    names = [name and f"input {slot}" for slot, name in enumerate(node.inputs)]
    for name, fact, type_ in zip(names, inputs, _with_dtypes(schema, [f.type for f in inputs]), strict=True):
        if name:
            if (type_proto := proto_of(type_)) is None:
                return ()
            types[name] = type_proto
            if (tensor := _data(fact)) is not None:
                data[name] = tensor
    results = [name and f"output {slot}" for slot, name in enumerate(node.outputs)]
    bare = NodeProto(
        op_type=node.op, domain=node.domain, input=names, output=results, attribute=proto.attribute
    )
    for attribute in bare.attribute:
        attribute.type = attribute.type or kind_of(attribute)
    imports = [helper.make_opsetid(node.domain, min(opset, UNBOUNDED))]
    try:
        found = shape_inference.infer_node_outputs(schema, bare, types, data, opset_imports=imports)
    except _GIVING_UP:
        return ()
    return [type_of(found[name], negative=True) if name in found else UNKNOWN for name in results]


def _refusal(node: Node, inputs: Sequence[Fact], error: Exception) -> Refusal:
    reason = clipped(" ".join(_LABELS.sub("", str(error)).split()).rstrip("."), 300)
    reason = _UNMERGED.sub(r"the sizes \2 and \1 differ on axis \3", reason)
    given = [f"{name} ({type_text(f.type)})" for name, f in zip(node.inputs, inputs, strict=True) if name]
    operands = f" on {listed(given, 4)}" if given else ""
    message = f"The {node.op} node {node.name} cannot run{operands}: {reason}."
    return Refusal(RuleId.SHAPE_CONFLICT, message, of_types=isinstance(error, checker.ValidationError))


def _at_run_time(op: str, slot: int, fact: Fact) -> Fact:
    """Without what the runtime may learn only as it runs, when most kernels take [1] and a scalar alike."""
    type_ = fact.type
    if not fact.folded:
        return fact
    strict = op in _STRICT_ON_RANKS or (op in _STRICT_ON_FIRST_RANK and slot == 0)
    return Fact(Type(type_.dtype, None if type_.shape in ((), (1,)) and not strict else type_.shape))


def _standard(
    node: Node, proto: NodeProto, schema: defs.OpSchema, inputs: Sequence[Fact], opset: int
) -> tuple[Sequence[Type], Refusal | None]:
    try:
        return _ask_onnx(node, proto, schema, inputs, opset), None
    except _ERRORS as error:
        # Inference is stricter about the form of constant inputs than the kernels that get them at run time.
        if (plain := [_at_run_time(node.op, *each) for each in enumerate(inputs)]) != list(inputs):
            return _standard(node, proto, schema, plain, opset)
        return (), _refusal(node, inputs, error)


def _bounded(type_: Type) -> Type:
    """Sizes stay far enough below 2**63 for onnx to add them."""
    sizes = (None if isinstance(size, int) and size >= _LARGEST else size for size in type_.shape or ())
    return typed(type_.dtype, sizes) if type_.shape else type_


def _too_small(node: Node, inputs: Sequence[Fact], found: Sequence[Type]) -> Refusal | None:
    """Inference gives no error for a window that is larger than its input."""
    shape = found[0].shape if found and node.operator.category in ("convolution", "pooling") else None
    least = 1 if node.operator.category == "convolution" else 0
    too_small = any(isinstance(size, int) and size < least for size in (shape or ())[2:])
    if not too_small or 0 in (inputs[0].type.shape or ()):
        return None
    source = f"{node.inputs[0]} ({type_text(inputs[0].type)})"
    message = f"{source} is too small for {node.name}, which makes {shape_text(shape)}."
    return Refusal(RuleId.SHAPE_CONFLICT, message)


def _is_unsafe(call: Call) -> bool:
    """Whether a node that may run must still not reach onnx's inference, which is C++ and trusts it."""
    # Inference refuses its deprecated form, and scales that the runtime broadcasts.
    if call.node.op == "GroupNormalization":
        return True
    # The kernel takes a real signal without its last dimension of 1, which inference insists on,
    # and any number as a flag.
    if call.node.op == "STFT":
        return len(call.operand().shape or ()) == 2 or call.setting("onesided") not in (0, 1)
    # Inference makes one dimension for each entry that a list of sizes is declared to have.
    return (product(call.operand(_SIZE_LISTS.get(call.node.op)).shape) or 0) > MAX_RANK


def _step(node: Node, proto: NodeProto, form: Form, inputs: Sequence[Fact], opset: int) -> Step:
    call = Call(node, [fact.type for fact in inputs])
    try:
        own = form.operator.rule(node, call.inputs, ()).outputs if form.operator.rule else ()
    except Misfit as misfit:
        outputs = tuple(Fact(_bounded(type_)) for type_ in misfit.result.outputs)
        return Step(outputs, Refusal(misfit.rule, str(misfit), misfit.tensor))
    found: Sequence[Type] = ()
    # Inference would divide by these.
    for name in ("strides", "dilations", "kernel_shape") if form.schema else ():
        if min(sizes := all_known(call.numbers(name)) or (1,)) < 1:
            message = f"{node.name} has the {name} {list(sizes)}, and each must be at least 1."
            return Step((), Refusal(RuleId.INVALID_NODE, message))
    if form.schema and not _is_unsafe(call):
        found, error = _standard(node, proto, form.schema, inputs, opset)
        if error := error or _too_small(node, inputs, found):
            return Step((), error)
    merged = [_bounded(merge(a, b)) for a, b in zip_longest(found, own, fillvalue=UNKNOWN)]
    facts = [Fact(type_) for type_ in merged]
    if facts and form.schema and node.op in FOLDED:
        fill = single_value(proto.attribute[0].t) if node.op == "ConstantOfShape" and proto.attribute else 0
        facts[0] = fold(node, inputs, merged[0], fill)
    return Step(tuple(facts))


def step(node: Node, proto: NodeProto, form: Form, inputs: Sequence[Fact], opset: int) -> Step:
    if not form.own_schemas:
        return _step(node, proto, form, inputs, opset)
    carried, error = contrib.carry_types(node, form.own_schemas, [fact.type for fact in inputs])
    if error:
        message = f"The {node.op} node {node.name} {error}."
        return Step((), Refusal(RuleId.SHAPE_CONFLICT, message, of_types=True))
    result = _step(node, proto, form, inputs, opset)
    pairs = zip_longest(carried, (fact.type for fact in result.outputs), fillvalue=UNKNOWN)
    return Step(tuple(Fact(merge(*pair)) for pair in pairs), result.error)
