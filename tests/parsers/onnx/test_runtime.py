"""The runtime view drops and fuses only what leaves every result as it was."""

import pytest

from audit.flow import trace
from parsers.onnx import open_model
from parsers.upload import Upload
from tests.parsers.onnx.builders import audit, parse, save

STORED = "<float low = {0}, float high = {6}, float ratio = {0.5}, bool off = {0}, bool on = {1}>"
READ_INSIDE = (
    "If (on) <then_branch = a () => (o) { o = Neg (%s) }, else_branch = b () => (o) { o = Neg (x) }>"
)

CASES = [
    ("y", "y = Relu (c)", {}),
    ("y", "i = Identity (c) d = Dropout (i, ratio, off) r = Sigmoid (d) y = Identity (r)", {}),
    ("y", "k = Constant <value_float = 1.0> () y = Clip (c, low, k)", {}),
    ("y, z", "r = Clip (c) y = Identity (r) z = Identity (r)", {}),
    ("y", "r = Relu (c) y = Sigmoid (r)", {"Sigmoid": 1}),
    ("y", "y = Clip (c, low)", {"Clip": 1}),
    ("y", "top = Neg (high) y = Clip (c, low, top)", {"Clip": 1, "Neg": 1}),
    ("y, c", "y = Relu (c)", {"Relu": 1}),
    ("y, z", "y = Relu (c) z = Identity (c)", {"Relu": 1}),
    ("y, z", "y = Relu (c) z = Neg (c)", {"Relu": 1, "Neg": 1}),
    ("y, z", f"y = Relu (c) i = Identity (c) z = {READ_INSIDE % 'i'}", {"Relu": 1, "If": 1}),
    ("o, z", f"z = {READ_INSIDE % 'c'} o = Identity (c)", {"If": 1}),
    ("y", "y = acme.Relu (c)", {"Relu": 1}),
    ("y", "y, mask = Dropout (c)", {}),
    ("y, mask", "y, mask = Dropout (c)", {"Dropout": 1}),
    ("y", "y = Dropout (c, ratio, on)", {"Dropout": 1}),
    ("c, y", "y = Identity (x)", {}),
]


def after_a_convolution(outputs, body, opset=17):
    source = f"g (float[1, 2, 4] x) => ({outputs}) {STORED} {{ c = Conv (x, w) {body} }}"
    return parse(source, opset, ["acme"], w=[2, 2, 1])


def view_of(model, folder):
    with Upload({"model.onnx": save(model, folder)}) as upload:
        return open_model(upload.get("model.onnx"), upload).runtime_graph


@pytest.mark.parametrize(("outputs", "body", "left"), CASES)
def test_rewrites_leave_a_whole_graph(outputs, body, left, tmp_path):
    model = after_a_convolution(outputs, body)
    assert audit(model, tmp_path)["summary"]["runtime_ops"] == {"Conv": 1, **left}
    flow = trace(view_of(model, tmp_path))
    assert [value.name for value in flow.graph.outputs] == outputs.split(", ")
    assert [name for name in flow.read if not flow.defines(name)] == []
    assert flow.cycles == []


def test_a_clip_with_one_bound_keeps_it(tmp_path):
    (conv,) = view_of(after_a_convolution("y", "y = Clip <min = 0.5> (c)", 10), tmp_path).nodes
    assert (conv.fused, conv.setting("activation_params")) == (("Clip",), (0.5, pytest.approx(3.4028235e38)))


def test_a_ring_of_identities_ends(tmp_path):
    view = view_of(after_a_convolution("c, y", "a = Identity (y) y = Identity (a)"), tmp_path)
    assert trace(view).cycles
