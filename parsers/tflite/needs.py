"""What a model needs of an interpreter. parsers/runtimes/tflite.py says which releases have it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from parsers.runtimes import Need
from parsers.tflite.container import Container
from parsers.tflite.scales import parameter_indices
from parsers.tflite.schema import OperatorCode
from parsers.tflite.subgraphs import Step, Subgraph

_WITH_WEIGHTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "EMBEDDING_LOOKUP", "FULLY_CONNECTED")


def _operator(code: OperatorCode, is_used: bool) -> tuple[Any, ...]:
    return "operator", code.code, code.name, code.version, is_used


def _layer(step: Step) -> Iterator[Need]:
    """An operator's version does not always tell how its weights are quantised, or that it has groups."""
    source, weights, *_ = *step.inputs, None, None
    if not (source and weights and weights.span) or weights.table.has(6):
        return
    op, quantization = step.code.name, weights.table.table(4)
    if op == "CONV_2D" and len(source.shape) == len(weights.shape) == 4:
        channels = weights.shape[3]
        if 0 < channels < source.shape[3] and source.shape[3] % channels == 0:
            op = "GROUPED_CONV_2D"
    scales = 0 if "float" in weights.dtype else quantization.vector(2)[1]
    scaled = "block" if parameter_indices(quantization) else ("none", "tensor", "channel")[min(scales, 2)]
    yield Need(
        ("layer", step.code.code, step.code.version, op, source.dtype, weights.dtype, scaled), step.node.name
    )


def needs_of(container: Container, subgraphs: Sequence[Subgraph]) -> Iterator[Need]:
    """Custom operators are left out, since the application may register them."""
    steps = [step for subgraph in subgraphs for step in subgraph.steps if not step.code.is_custom]
    for step in steps:
        yield Need(_operator(step.code, True), step.node.name)
        if step.code.name in _WITH_WEIGHTS:
            yield from _layer(step)
    used = {step.code for step in steps}
    yield from (
        Need(_operator(code, False)) for code in container.codes if not (code.is_custom or code in used)
    )
    records = [record for subgraph in subgraphs for record in subgraph.records if record]
    for dtype, node in dict.fromkeys((record.dtype, record.node) for record in records):
        yield Need(("type", dtype), node)
    if any(record.span in container.behind for record in records):
        yield Need(("buffers behind",))
