"""What a graph suggests about the shapes of its blobs: the sizes on Input layers, and shape hints."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from parsers.model import Graph, Node, Shape, Type, Value
from parsers.ncnn.blobs import stored_shape
from parsers.ncnn.records import Record
from parsers.ncnn.settings import Settings
from parsers.ncnn.validity import KEEP, hinted_shape

_TAKE_INTEGERS = ("Embed", "Dequantize", "Requantize")
_ON_SEQUENCES = ("Gemm", "GRU", "InnerProduct", "LSTM", "MultiHeadAttention", "RNN")


def hinted(record: Record, settings: Settings) -> Iterator[tuple[str, Shape]]:
    """A detector's hint is left out: it holds the number of boxes that one trial run happened to find."""
    hints = () if record.op.endswith(("DetectionOutput", "Proposal")) else settings["shape_hints"]
    for index, name in enumerate(record.outputs if hints else ()):
        width = len(hints) // len(record.outputs)
        if shape := hinted_shape(hints[index * width : (index + 1) * width]):
            yield name, tuple(size or None for size in shape)


def graph_inputs(nodes: Sequence[Node], hints: Mapping[str, Shape]) -> tuple[Value, ...]:
    readers = {name: node for node in reversed(nodes) for name in node.inputs}
    inputs: dict[str, Value] = {}
    for node in nodes:
        for name in node.outputs if node.op == "Input" else ():
            reader = readers.get(name)
            if reader and reader.op == "Split":
                reader = next(filter(None, map(readers.get, reader.outputs)), None)
            dtype = "int32" if reader and reader.op in _TAKE_INTEGERS else "float32"
            shape = _declared(node, reader) or hints.get(name)
            inputs.setdefault(name, Value(name, Type(dtype, shape), advisory=True))
    return tuple(inputs.values())


def _declared(node: Node, reader: Node | None) -> Shape:
    sizes = stored_shape({axis: 0 if node.setting(axis) == KEEP else node.setting(axis) for axis in "whdc"})
    weight = reader.weight("weight") if reader and reader.op == "Convolution" else None
    # Files of late 2017 have ids, but still give c, h, w. The first kernels show that.
    if weight and weight.tensor and len(sizes) == 3 and sizes[0] > 4 >= sizes[2] == weight.tensor.shape[1]:
        sizes = sizes[::-1]
    return tuple(size if size > 0 else None for size in sizes)


def without_batch(graph: Graph, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Blobs have no batch axis, but people write one. A leading 1 goes if the graph has no use for it."""
    declared = next((value.type.shape for value in graph.inputs if value.name == name), None)
    if declared:
        rank = len(declared)
    elif any(node.setting("kernel_d") is not None for node in graph.nodes):
        rank = 4
    elif any(node.setting("kernel_h") is not None for node in graph.nodes):
        rank = 3
    else:
        rank = 2 if any(node.op in _ON_SEQUENCES or node.op.endswith("1D") for node in graph.nodes) else 4
    return shape[1:] if len(shape) == rank + 1 and shape[0] == 1 else shape
