"""From a stripped ModelProto, whichever file it came from, to a Model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from onnx import FunctionProto, ModelProto, OperatorSetIdProto

from parsers.model import Model, Runtime, Tensor
from parsers.onnx import contrib
from parsers.onnx.functions import Function, called
from parsers.onnx.graphs import Builder, Scope
from parsers.onnx.needs import Survey
from parsers.onnx.payloads import Damage, Stripped
from parsers.onnx.quantisation import find_quantisation
from parsers.onnx.runtime import runtime_view
from parsers.onnx.schemas import Costs, Forms, FunctionKey, domain_of, function_key
from parsers.onnx.tensors import Store
from parsers.onnx.values import text
from parsers.phrases import shape_text
from parsers.problems import Cause, Problem, RuleId
from parsers.upload import File, Upload

_FIRST_IR_WITH_IMPORTS = 3


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def _refusal(proto: ModelProto, file: File, versioned: bool) -> Problem | None:
    """What makes the runtime give up before it looks at any node."""

    def refused(reason: str, hint: str | None = None, cause: Cause | None = None) -> Problem:
        return Problem(RuleId.CORRUPT, f"{file.path} {reason}.", hint, file.path, cause=cause)

    if not proto.HasField("graph"):
        return refused("has no graph")
    if not proto.opset_import and not 0 < proto.ir_version < _FIRST_IR_WITH_IMPORTS:
        hint = "The imports are stored after the graph, so the file may be truncated there."
        return refused("imports no operator set", hint, Cause.CUT_DOWNLOAD)
    if not proto.HasField("ir_version"):
        return refused("has no IR version")
    versions = {f"has IR version {proto.ir_version:,}": (proto.ir_version, contrib.MAX_IR_VERSION)}
    own = ((f" in the function {text(f.name)}", f.opset_import) for f in proto.functions)
    for place, imports in (("", proto.opset_import), *own):
        for domain, version in _opsets(imports).items():
            reason = f"imports opset {version:,} of {domain or 'ai.onnx'}{place}"
            versions[reason] = version, contrib.MAX_OPSETS.get(domain, version)
    for reason, (version, limit) in versions.items():
        if versioned and version > limit:
            hint = (
                "Export the model for an older version, or waive this if the runtime that serves it is newer."
            )
            return refused(f"{reason}, and {contrib.RUNTIME} loads up to {limit}", hint)
    return None


def _placed(damage: Damage, tensor: Tensor | None) -> Problem:
    """The damage, with the tensor in which it falls."""
    problem, payload = damage.problem, damage.payload
    if tensor is None or payload is None:
        return problem
    place = "It is truncated" if problem.in_weights else "That is"
    message = f"{problem.message} {place} in the tensor {tensor.name}"
    if problem.in_weights and payload.pieces and tensor.offset is not None:
        left = max((problem.offset or 0) - tensor.offset, 0)
        if left < tensor.nbytes:
            message += f" ({tensor.dtype} {shape_text(tensor.shape)})"
            message += f", which has {left:,} of its {tensor.nbytes:,} bytes"
            problem = problem.sized(tensor.nbytes, left)
    return replace(problem, message=f"{message}.", tensor=tensor.name, node=tensor.node)


def _definitions(
    protos: Iterable[FunctionProto], problems: list[Problem]
) -> dict[FunctionKey, FunctionProto]:
    definitions: dict[FunctionKey, FunctionProto] = {}
    for function in protos:
        domain, name, _ = key = function_key(function)
        if definitions.setdefault(key, function) is not function:
            message = f"The function {name} of {domain} is defined twice."
            problems.append(Problem(RuleId.DUPLICATE_NODE, message, node=name))
    return definitions


def assemble(format_: str, version: str | None, stripped: Stripped, file: File, upload: Upload) -> Model:
    proto, damage = stripped.proto, stripped.damage
    # An ORT file lists every operator set that its converter knew, and its nodes are in no order.
    is_onnx = format_ == "onnx"
    refusal = None if damage else _refusal(proto, file, is_onnx)
    problems = [refusal] if refusal else []
    opsets = _opsets(proto.opset_import)
    if not opsets and 0 < proto.ir_version < _FIRST_IR_WITH_IMPORTS and not damage:
        opsets = {"": 1}
    definitions = _definitions(proto.functions, problems)
    reached, recursion = called(proto.graph.node, definitions)
    costs: Costs = {}
    judge = not damage and bool(opsets)
    forms = Forms(opsets, definitions, costs, proto.ir_version, judge)
    store = Store(file, upload, stripped)
    builder = Builder(store, stripped.layout, file.path)
    graph = builder.graph(proto.graph, text(proto.graph.name), Scope(forms, bool(damage), is_onnx))
    functions = {}
    for key, function in definitions.items():
        # The runtime never looks into a function that nothing calls.
        used = judge and key in reached
        imports = _opsets(function.opset_import)
        inner = Forms(imports, definitions, costs, proto.ir_version, used, in_function=True)
        body = builder.function(function, Scope(inner, not used, ordered=True))
        functions[key] = Function(body, inner, {text(a.name): a for a in function.attribute_proto})
    if damage:
        problems.append(_placed(damage, store.damaged))
    problems += (*store.problems, *store.companions.problems(), *builder.problems())
    problems += recursion
    if proto.training_info:
        message = "The model's training graphs were not checked. The runtime ignores them."
        problems.append(Problem(RuleId.INCOMPLETE, message))
    has_graph = proto.HasField("graph")
    survey = Survey(graph, forms, builder.sources, functions, not is_onnx) if judge and has_graph else None
    return Model(
        format_,
        (file, *store.companions.files()),
        graph if has_graph else None,
        store.tensors(),
        tuple(problems),
        format_version=version,
        producer=f"{text(proto.producer_name)} {text(proto.producer_version)}".strip() or None,
        metadata={text(entry.key): text(entry.value) for entry in proto.metadata_props},
        opsets={domain or "ai.onnx": number for domain, number in opsets.items()},
        ir_version=proto.ir_version or None,
        functions=tuple(function.graph for function in functions.values()),
        runtime=Runtime(strict=True),
        runtime_graph=runtime_view(graph) if has_graph and not damage else None,
        infer=survey.infer if survey else None,
        find_needs=survey.needs if survey and not refusal else None,
        find_quantisation=find_quantisation,
    )
