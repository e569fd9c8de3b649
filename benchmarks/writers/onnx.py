"""An ONNX model that holds its weights."""

from __future__ import annotations

from pathlib import Path

from onnx import TensorProto, helper

from benchmarks.writers.values import ELEMENTS, WIDTH, layers


def _field(number: int, length: int) -> bytes:
    """The tag and length that open a protobuf field of `length` bytes."""
    head = [number << 3 | 2]
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length])


def write(size: int, folder: Path) -> None:
    count, length = size // (4 * ELEMENTS), 4 * ELEMENTS
    nodes = [helper.make_node("MatMul", [f"v{n}", f"w{n}"], [f"v{n + 1}"], f"fc{n}") for n in range(count)]
    ports = [[helper.make_tensor_value_info(f"v{n}", TensorProto.FLOAT, [1, WIDTH])] for n in (0, count)]
    graph = helper.make_graph(nodes, "chain", *ports).SerializeToString()
    heads = []
    for n in range(count):
        head = TensorProto(name=f"w{n}", dims=[WIDTH, WIDTH], data_type=TensorProto.FLOAT).SerializeToString()
        head += _field(9, length)
        heads.append(_field(5, len(head) + length) + head)
    with (folder / "model.onnx").open("wb") as stream:
        stream.write(b"\x08\x08" + _field(7, len(graph) + sum(map(len, heads)) + count * length) + graph)
        for head, layer in zip(heads, layers(size), strict=True):
            stream.writelines([head, layer])
        opset = helper.make_opsetid("", 17).SerializeToString()
        stream.write(_field(8, len(opset)) + opset)
