"""ONNX models whose graphs are worth drawing."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def _value(name, shape=(1, 4), kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def _files(graph):
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return {"model.onnx": model.SerializeToString()}


def branching(name="scale"):
    """An If with a Mul called `name` in one branch. Its weight has that name too, and holds a NaN."""
    weight = numpy_helper.from_array(np.array([0.5, 1.5, np.nan, -2], np.float32), name)
    then = helper.make_graph([helper.make_node("Mul", ["x", name], ["a"], name)], "t", [], [_value("a")])
    other = helper.make_graph([helper.make_node("Relu", ["x"], ["b"], "rectify")], "e", [], [_value("b")])
    nodes = [
        helper.make_node("If", ["flag"], ["chosen"], "choose", then_branch=then, else_branch=other),
        helper.make_node("Identity", ["chosen"], ["same"], "keep"),
        helper.make_node("Softmax", ["same"], ["y"], "finish"),
    ]
    inputs = [_value("x"), _value("flag", (), TensorProto.BOOL)]
    return _files(helper.make_graph(nodes, "main", inputs, [_value("y")], [weight]))


def blocks(count):
    """So many blocks of four nodes, named `block7/left` and so on."""
    nodes = []
    for n in range(count):
        nodes += [
            helper.make_node("Neg", [f"v{n}"], [f"s{n}"], f"block{n}/start"),
            helper.make_node("Relu", [f"s{n}"], [f"l{n}"], f"block{n}/left"),
            helper.make_node("Tanh", [f"s{n}"], [f"r{n}"], f"block{n}/right"),
            helper.make_node("Add", [f"l{n}", f"r{n}"], [f"v{n + 1}"], f"block{n}/join"),
        ]
    return _files(helper.make_graph(nodes, "main", [_value("v0")], [_value(f"v{count}")]))


def calling(name):
    """A call of a function. It, its node, its values, an attribute and a size all have `name` in theirs."""
    inner = helper.make_node("Relu", [f"{name}a"], [f"{name}b"], f"{name}inner")
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(name, 1)]
    function = helper.make_function(name, name, inner.input, inner.output, [inner], opsets, [name])
    call = helper.make_node(name, [f"{name}x"], [f"{name}y"], f"{name}call", domain=name, **{name: name})
    inputs, outputs = ([_value(name + end, (name, 4))] for end in "xy")
    graph = helper.make_graph([call], name, inputs, outputs)
    model = helper.make_model(
        graph, opset_imports=opsets, functions=[function], ir_version=8, producer_name=name
    )
    helper.set_model_props(model, {name: name})
    return {"model.onnx": model.SerializeToString()}
