"""The walk over a model's records, where they are of every length and cross the reader's buffers."""

import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from parsers.containers.protobuf import delimited
from parsers.paths import find_models


def test_each_node_and_tensor_of_a_large_graph_is_found_at_its_place(tmp_path):
    rng, nodes, values = random.Random(0), [], {}
    for n in range(3000):
        name = f"n{n}".ljust(rng.choice([0, rng.randrange(90, 130), rng.randrange(980, 1040)]), "_")
        if rng.random() < 0.1:
            values[f"v{n}"] = np.full(rng.choice([1, 31, 32, 250, 300]), n, np.float32)
            stored = numpy_helper.from_array(values[f"v{n}"])
            nodes.append(helper.make_node("Constant", [], [f"v{n}"], name, value=stored))
        else:
            nodes.append(helper.make_node("Relu", ["x"], [f"v{n}"], name))
    ports = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ("x", "v0"))
    graph = helper.make_graph(nodes, "g", *ports)
    data = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    ).SerializeToString()
    (tmp_path / "model.onnx").write_bytes(data)

    ((_, model),) = find_models([tmp_path])
    assert not model.problems
    for found, written in zip(model.graph.nodes, nodes, strict=True):
        assert found.name == written.name
        assert data.startswith(delimited(1, written.SerializeToString()), found.offset)
    assert {t.name: data[t.offset : t.offset + t.nbytes] for t in model.tensors} == {
        name: array.tobytes() for name, array in values.items()
    }
