"""Small ONNX files that only some releases of onnxruntime load."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def onnx_file(op="Relu", element=TensorProto.FLOAT, *, count=1, ir=8, opset=14, weight=None):
    """A chain of `count` nodes. With the defaults, every known release loads it."""
    names = ["x", *(f"v{n}" for n in range(count - 1)), "y"]
    stored = [] if weight is None else [numpy_helper.from_array(np.asarray(weight, np.float32), "w")]
    nodes = [
        helper.make_node(op, [names[n], *(t.name for t in stored)], [names[n + 1]], f"{op.lower()}{n}")
        for n in range(count)
    ]
    x, y = (helper.make_tensor_value_info(name, element, (2, 2)) for name in "xy")
    graph = helper.make_graph(nodes, "g", [x], [y], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir)
    return {"model.onnx": model.SerializeToString()}


def from_1_18(**options):
    return onnx_file(ir=10, **options)


def from_1_19(**options):
    return onnx_file("Trilu", TensorProto.BOOL, **options)
