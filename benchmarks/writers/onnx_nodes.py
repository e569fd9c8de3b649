"""An ONNX model whose size is its number of nodes."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save


def write(count: int, folder: Path, tuned: bool = False) -> None:
    """Blocks of a small MatMul, a Relu, a Sigmoid and an Add that joins them.

    `tuned` gives the next version, in which every tenth weight has changed a little.
    """
    rng, nodes, weights = np.random.default_rng(0), [], []
    for n in range(count // 4):
        values = rng.normal(size=(8, 8)) * (1.01 if tuned and n % 10 == 0 else 1)
        weights.append(numpy_helper.from_array(values.astype(np.float32), f"w{n}"))
        nodes += [
            helper.make_node("MatMul", [f"v{n}", f"w{n}"], [f"m{n}"], f"block{n}/fc"),
            helper.make_node("Relu", [f"m{n}"], [f"r{n}"], f"block{n}/relu"),
            helper.make_node("Sigmoid", [f"m{n}"], [f"s{n}"], f"block{n}/gate"),
            helper.make_node("Add", [f"r{n}", f"s{n}"], [f"v{n + 1}"], f"block{n}/add"),
        ]
    ports = [[helper.make_tensor_value_info(f"v{n}", TensorProto.FLOAT, [1, 8])] for n in (0, count // 4)]
    graph = helper.make_graph(nodes, "blocks", *ports, weights)
    save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8),
        folder / "model.onnx",
    )
