"""An ORT model of matrix products. It is one flatbuffer, so it ends at 2 GiB."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from benchmarks.writers.splicing import MARK, in_flatbuffer, save
from benchmarks.writers.values import LAYER_BYTES, WIDTH, layers
from tests.parsers.flatbuffer_writer import flatbuffer

_FLOAT, _OPSET = 1, 13
_OPERANDS = [{0: np.int8(is_output), 1: index} for is_output, index in ((0, 0), (0, 1), (1, 0))]
_KERNEL_TYPES = {0: [{0: f":MatMul:{_OPSET}", 1: [{0: "T", 1: _OPERANDS}]}]}


def _value(name: str, rows: int) -> dict:
    shape = {0: [{0: {0: np.int8(1), 1: np.int64(size)}} for size in (rows, WIDTH)]}
    return {0: name, 2: {1: np.uint8(1), 2: {0: _FLOAT, 1: shape}}}


def _node(n: int) -> dict:
    operands = {8: [f"v{n}", f"w{n}"], 9: [f"v{n + 1}"], 11: np.ones(2, np.int32), 12: []}
    return {0: f"fc{n}", 2: "", 3: _OPSET, 4: n, 5: "MatMul", **operands}


def write(size: int, folder: Path) -> None:
    count = size // LAYER_BYTES
    weights = [{0: f"w{n}", 2: np.array([WIDTH, WIDTH], np.int64), 3: _FLOAT, 4: MARK} for n in range(count)]
    values = [
        *(_value(f"w{n}", WIDTH) for n in range(count)),
        *(_value(f"v{n}", 1) for n in range(count + 1)),
    ]
    graph = {0: weights, 1: values, 2: [*map(_node, range(count))], 3: count, 5: ["v0"], 6: [f"v{count}"]}
    model = {0: np.int64(8), 1: [{0: "", 1: np.int64(_OPSET)}], 7: graph}
    tables = flatbuffer({0: "6", 1: model, 3: _KERNEL_TYPES}, b"ORTM")
    save(folder / "model.ort", in_flatbuffer(tables, layers(size)))
