"""Joins a file's subgraphs, signatures and metadata into one model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from parsers.limits import MAX_NODES, require_within
from parsers.model import Graph, Model
from parsers.phrases import count_of
from parsers.problems import Names, Problem, RuleId
from parsers.quantisation import Quantisation
from parsers.tflite.container import Container
from parsers.tflite.metadata import read_metadata
from parsers.tflite.needs import needs_of
from parsers.tflite.storage import Storage
from parsers.tflite.subgraphs import Subgraph
from parsers.upload import File, Upload


def _signatures(container: Container, subgraphs: Sequence[Subgraph]) -> Iterator[tuple[str, str]]:
    """As metadata. A subgraph takes the name of its signature, which is what callers know it by."""
    for signature in container.root.tables(7):
        index, key = signature.number(4, "I"), signature.text(2)
        if container.has_index("subgraph", index, len(subgraphs), signature):
            subgraph, sides = subgraphs[index], [list(signature.tables(slot)) for slot in (0, 1)]
            for port in (*sides[0], *sides[1]):
                container.has_index("tensor", port.number(1, "I"), len(subgraph.records), port)
            subgraph.name = key or subgraph.name
            yield f"signature {key}", " -> ".join(", ".join(port.text(0) for port in side) for side in sides)


def _wrong_calls(subgraphs: Sequence[Subgraph]) -> Iterator[Problem]:
    for own, subgraph in enumerate(subgraphs):
        for node, option, index in subgraph.calls():
            given, made = len(node.inputs) - (node.op == "IF"), len(node.outputs)
            arity = given, 1 if option.startswith("cond") else made
            if not 0 <= index < len(subgraphs):
                reason = f"the model has {count_of(len(subgraphs), 'subgraph')}"
            elif index == own:
                reason = "that is its own subgraph"
            elif node.op in ("IF", "WHILE") and (found := subgraphs[index].arity) != arity:
                ports = f"{count_of(found[0], 'input')} and {count_of(found[1], 'output')}"
                reason = f"that subgraph has {ports}, where {arity[0]:,} and {arity[1]:,} are needed"
            else:
                continue
            message = f"{node.name} ({node.op}) has {index:,} as its `{option}`, but {reason}."
            yield Problem(RuleId.INVALID_NODE, message, node=node.name)


def _damaged(graph: Graph) -> Graph:
    """Any operand or option may be lost, so no rule is applied."""
    nodes = (replace(node, operator=replace(node.operator, rule=None)) for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes), partial=True, ordered=False)


def read_model(file: File, upload: Upload) -> Model:
    container = Container(file, upload)
    tables = list(container.root.tables(2))
    if not tables:
        container.fail("it has no subgraph")
    for slot, what in ((3, "nodes"), (0, "tensors")):
        lengths = (min(table.vector(slot)[1], file.size // 4) for table in tables)
        require_within(sum(lengths), MAX_NODES, what)
    node_names, graph_names, storage = Names(), Names(), Storage(container)
    subgraphs = [Subgraph(table, container, node_names) for table in tables if table]
    metadata = dict(_signatures(container, subgraphs)) | read_metadata(container)
    metadata["operator_codes"] = ", ".join(f"{code.name} {code.version}" for code in container.codes)
    graphs = [
        subgraph.graph(graph_names.claim(subgraph.name or f"subgraph_{index}"), storage)
        for index, subgraph in enumerate(subgraphs)
    ]
    for problem in _wrong_calls(subgraphs):
        container.note(problem)
    producer = container.root.text(3)
    if container.buffer.error:
        graphs = [_damaged(graph) for graph in graphs] if container.codes else []
    return Model(
        "tflite",
        tuple(container.needed),
        graphs[0] if graphs else None,
        tuple(sorted(storage.tensors.values(), key=lambda tensor: (tensor.file or "", tensor.offset or 0))),
        tuple(container.problems()),
        format_version=str(container.version),
        producer=producer or None,
        metadata=metadata,
        functions=tuple(graphs[1:]),
        find_quantisation=lambda model: Quantisation.of(storage.quantised.values(), model.tensors),
        find_needs=None if container.buffer.error else partial(needs_of, container, subgraphs),
    )
