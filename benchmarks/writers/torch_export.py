"""A .pt2 archive of linear layers."""

from __future__ import annotations

import json
import zipfile
from pathlib import Path

from benchmarks.writers.values import ELEMENTS, WIDTH, element_bytes, layers
from tests.parsers.torch_export.builders import GRAPH, WEIGHTS, meta, records_of

_TYPES = {"float32": 7, "bfloat16": 13, "float16": 6, "float8_e4m3fn": 29, "int8": 2}


def _value(name: str) -> dict:
    return {"as_tensor": {"name": name}}


def _linear(n: int) -> dict:
    operands = {"input": f"v{n}", "weight": f"w{n}"}
    inputs = [{"name": key, "arg": _value(name), "kind": 1} for key, name in operands.items()]
    outputs = [_value(f"v{n + 1}")]
    return {"target": "torch.ops.aten.linear.default", "inputs": inputs, "outputs": outputs, "metadata": {}}


def write(size: int, folder: Path, dtype: str = "float32") -> None:
    numbers = range(size // (ELEMENTS * element_bytes(dtype)))
    kind = {"dtype": _TYPES[dtype], "requires_grad": False, "device": {"type": "cpu"}, "layout": 7}
    matrix, row = meta((WIDTH, WIDTH)) | kind, meta((1, WIDTH)) | kind
    records = {name: data for name, data in records_of("cnn").items() if "/weight_" not in name}
    stored = {"is_param": True, "use_pickle": False, "tensor_meta": matrix}
    records[WEIGHTS]["config"] = {f"fc{n}.weight": stored | {"path_name": f"weight_{n}"} for n in numbers}
    module, result = records[GRAPH]["graph_module"], _value(f"v{len(numbers)}")
    module["graph"] |= {
        "inputs": [*(_value(f"w{n}") for n in numbers), _value("v0")],
        "outputs": [result],
        "nodes": [*map(_linear, numbers)],
        "tensor_values": {f"w{n}": matrix for n in numbers}
        | {f"v{n}": row for n in (*numbers, len(numbers))},
    }
    specs = [{"parameter": {"arg": {"name": f"w{n}"}, "parameter_name": f"fc{n}.weight"}} for n in numbers]
    module["signature"] = {
        "input_specs": [*specs, {"user_input": {"arg": _value("v0")}}],
        "output_specs": [{"user_output": {"arg": result}}],
    }
    with zipfile.ZipFile(folder / "model.pt2", "w") as archive:
        for n, layer in enumerate(layers(size, dtype)):
            archive.writestr(f"model/data/weights/weight_{n}", layer)
        for name, data in records.items():
            archive.writestr(f"model/{name}", data if isinstance(data, bytes) else json.dumps(data))
