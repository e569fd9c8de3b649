"""An ONNX model that holds its weights, or has them in a file of external data."""

from __future__ import annotations

from pathlib import Path

from onnx import TensorProto, helper

from benchmarks.writers.splicing import MARK, between, save, split_protobuf
from benchmarks.writers.values import LAYER_BYTES, WIDTH, layers

_DATA = "model.onnx_data"


def _weight(n: int, external: bool) -> TensorProto:
    place = {"location": _DATA, "offset": n * LAYER_BYTES, "length": LAYER_BYTES}
    entries = [{"key": key, "value": str(value)} for key, value in place.items()]
    data = (
        {"data_location": TensorProto.EXTERNAL, "external_data": entries} if external else {"raw_data": MARK}
    )
    return TensorProto(name=f"w{n}", dims=[WIDTH, WIDTH], data_type=TensorProto.FLOAT, **data)


def write(size: int, folder: Path, external: bool = False) -> None:
    count = size // LAYER_BYTES
    nodes = [helper.make_node("MatMul", [f"v{n}", f"w{n}"], [f"v{n + 1}"], f"fc{n}") for n in range(count)]
    ports = [[helper.make_tensor_value_info(f"v{n}", TensorProto.FLOAT, [1, WIDTH])] for n in (0, count)]
    graph = helper.make_graph(nodes, "chain", *ports, [_weight(n, external) for n in range(count)])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    parts = split_protobuf(model.SerializeToString(), LAYER_BYTES)
    files = (
        {"model.onnx": parts, _DATA: layers(size)}
        if external
        else {"model.onnx": between(parts, layers(size))}
    )
    for name, content in files.items():
        save(folder / name, content)
