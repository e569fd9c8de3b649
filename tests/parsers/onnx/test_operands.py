"""Inputs and types that a kernel or a function body takes or refuses, as ONNX Runtime does."""

import numpy as np
import pytest
from onnx import helper

from tests.auditing import errors
from tests.parsers.onnx.builders import audit, parse, run, runtime_accepts, session, sparse

HALF, DOUBLE = "float16", "float64"
STORED = "<int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] ones = {1}, int64[1, 1] m = {1}>"


def model(body, opset=17, inputs="float[4, 6] x", before="", **weights):
    source = f"g ({inputs}) => (y) {STORED} {{ {before} [node] {body} }}"
    return parse(source, opset, ["com.microsoft"], **weights)


def groups(opset, count, scale):
    return model(
        f"y = GroupNormalization <num_groups = {count}> (x, s, s)", opset, "float[1, 4, 3] x", s=scale
    )


def gelu(op, dtype, bias):
    return model(f"y = com.microsoft.{op} (a, b)", a=(dtype, [3, 3]), b=(dtype, bias))


def mixed(opset, reader):
    before = "n = LayerNormalization (a, s, s)"
    return model(f"y = Add (n, {reader})", opset, before=before, a=(HALF, [2, 4]), s=[4])


def sized(body):
    """`n` is a size as a scalar, and `v` the same as a vector."""
    return model(body, inputs="float[N, 6] x", before="v = Shape <end = 1> (x) n = Gather (v, zero)")


def scan(settings, inputs="x"):
    names = ", ".join(f"row{index}" for index in range(len(inputs.split())))
    body = f"body = step ({names}) => (out) {{ out = Identity (row0) }}"
    return model(f"y = Scan <num_scan_inputs = {len(inputs.split())}, {settings}, {body}> ({inputs})")


def looping(dtype):
    body = f"(int64 i, bool go, {dtype}[4, 6] v) => (more, next) {{ more = Identity (go) next = Neg (v) }}"
    return model(f'y = Loop <body = turn {body}> (one, "", x)')


def loss(labels):
    return model("y = SoftmaxCrossEntropyLoss (x, t)", inputs=f"float[4, 6] x, int64{labels} t")


def crop(sizes, axes=""):
    return model(f"y = CenterCropPad {axes} (x, t)", 18, f"float[4, 6] x, int64{sizes} t")


def constant(name, value):
    made = model("y = Identity (c)")
    made.graph.node.insert(0, helper.make_node("Constant", [], ["c"], **{name: value}))
    return made


RUNS = {
    "a scale for each group in opset 18": groups(18, 2, [2]),
    "a scale for each group in opset 20": groups(20, 2, [2, 1]),
    "one scale for all groups": groups(18, 2, [1]),
    "a scale for each channel in opset 21": groups(21, 2, [4]),
    "one scale for all channels": groups(21, 2, []),
    "mixed normalisation gives the type of its scale": mixed(14, "s"),
    "half FastGelu with a matrix": gelu("FastGelu", HALF, [3, 3]),
    "double FastGelu with a scalar": gelu("FastGelu", DOUBLE, []),
    "half FastGelu with a larger bias": gelu("FastGelu", HALF, [2, 1, 3]),
    "sparse tensor under value": constant("value", sparse("s", [1], [4])),
    "list under value": constant("value", [1, 2]),
    "integer under value_floats": constant("value_floats", 3),
    "tensor under another name": constant("weights", helper.make_tensor("t", 1, [2], [1, 2])),
    "Mod on floats with fmod": model("y = Mod <fmod = 1> (x, x)"),
    "Mod on floats in opset 28": model("y = Mod (x, x)", 28),
    "Mod on integers": model("y = Mod (one, one)"),
    "Slice with vectors": model('y = Slice (x, first, ones, "", ones)'),
    "Unsqueeze with a scalar axis": model("y = Unsqueeze (x, one)"),
    "Range of vectors": sized("y = Range (v, v, v)"),
    "Concat of vectors": sized("y = Concat <axis = 0> (v, ones)"),
    "Scan over the last axis": scan("scan_input_axes = [-1], scan_output_axes = [1]"),
    "a crop size for each listed axis": crop([1], "<axes = [1]>"),
    "one crop size for all axes": crop([1]),
    "Scan backwards": scan("scan_input_directions = [1]"),
    "Transpose of all axes": model("y = Transpose <perm = [1, 0]> (x)"),
    "SpaceToDepth in whole blocks": model("y = SpaceToDepth <blocksize = 2> (a)", a=[1, 1, 2, 4]),
    "a body that declares the type it is given": looping("float"),
    "loss with a label for each row": loss([4]),
}
FAILS = {
    "a scale for each channel in opset 18": groups(18, 2, [4]),
    "a scale for each group in opset 21": groups(21, 2, [2]),
    "groups that do not divide the channels": groups(18, 3, [3]),
    "no groups": groups(21, 0, [4]),
    "a group scale of another type": groups(18, 2, (HALF, [2])),
    "mixed normalisation read as its input's type": mixed(14, "a"),
    "float FastGelu with a matrix": gelu("FastGelu", "float32", [3, 3]),
    "half FastGelu with too short a bias": gelu("FastGelu", HALF, [2]),
    "half BiasGelu with a matrix": gelu("BiasGelu", HALF, [3, 3]),
    "Mod on floats": model("y = Mod (x, x)", 27),
    "Mod on halves": model("y = Mod (h, h)", 13, h=(HALF, [2])),
    "scalar starts": model("y = Slice (x, zero, one)"),
    "scalar ends": model("y = Slice (x, first, one)"),
    "scalar axes": model("y = Slice (x, first, ones, one)"),
    "scalar steps": model("y = Slice (x, first, ones, ones, one)"),
    "matrices as bounds": model("y = Slice (x, m, m)"),
    "a scalar size as a bound": sized("y = Slice (x, first, n)"),
    "Squeeze with a scalar axis": sized("y = Squeeze (x, zero)"),
    "ReduceSum with a scalar axis": model("y = ReduceSum (x, one)"),
    "ReduceMean with a scalar axis": model("y = ReduceMean (x, one)", 18),
    "TopK with a scalar": sized("y, i = TopK (x, n)"),
    "Tile with a scalar": sized("y = Tile (ones, n)"),
    "Split with a scalar": sized("y = Split (x, n)"),
    "Concat of scalars": sized("y = Concat <axis = 0> (n, one)"),
    "Scan over an axis that is not there": scan("scan_input_axes = [2]"),
    "Scan stacked on an axis that is not there": scan("scan_output_axes = [-3]"),
    "Scan with an input axis too many": scan("scan_input_axes = [0, 0]"),
    "Scan with an output axis too many": scan("scan_output_axes = [0, 0]"),
    "Scan with a direction too many": scan("scan_input_directions = [0, 0]"),
    "Scan in a direction that is not there": scan("scan_output_directions = [2]"),
    "Transpose of too few axes": model("y = Transpose <perm = [1, 0]> (a)", a=[1, 2, 3]),
    "SpaceToDepth with a remainder": model("y = SpaceToDepth <blocksize = 2> (a)", a=[1, 1, 2, 5]),
    "a Loop body that declares another type": looping("double"),
    "a Scan body that declares another type": model(
        "y = Scan <num_scan_inputs = 1, body = step (int32[6] row) => (out) { out = Abs (row) }> (x)"
    ),
    "Scan over two lengths": scan("scan_input_axes = [0, 1]", "x, x"),
    "three crop sizes for a matrix": crop([3]),
    "a matrix of crop sizes": crop([2, 1]),
    "a crop axis that is not there": crop([1], "<axes = [2]>"),
    "a crop size too many": crop([2], "<axes = [1]>"),
    "loss with a label too many": loss([5]),
    "loss with labels of the scores' rank": loss([4, 1]),
}
NEED_THE_RANK = (
    "Concat <axis = 0> (n, n)",
    "Concat <axis = 0> (ones, n)",
    "Gather (n, zero)",
    "Slice (n, first, ones)",
    "Transpose <perm = [0]> (n)",
    "Unsqueeze (n, ones)",
    "MatMul (n, n)",
    "Reshape (ones, n)",
    "ConstantOfShape (n)",
)


@pytest.mark.parametrize("case", RUNS)
def test_what_runs_passes_with_the_type_that_the_runtime_gives(case, tmp_path):
    report = audit(RUNS[case], tmp_path)
    assert errors(report) == []
    (result,), (output,) = run(tmp_path / "model.onnx"), report["summary"]["outputs"]
    assert output["dtype"] == result.dtype.name
    shape = [None] * result.ndim if output["shape"] is None else output["shape"]
    for size, actual in zip(shape, result.shape, strict=True):
        assert size == actual or not isinstance(size, int)


@pytest.mark.parametrize("case", FAILS)
def test_what_cannot_run_is_one_error_of_its_node(case, tmp_path):
    assert [error["node"] for error in errors(audit(FAILS[case], tmp_path))] == ["node"]
    assert not runtime_accepts(tmp_path / "model.onnx")


@pytest.mark.parametrize("node", NEED_THE_RANK)
def test_a_scalar_size_is_an_error_where_the_kernel_too_refuses_it(node, tmp_path):
    assert [error["node"] for error in errors(audit(sized(f"y = {node}"), tmp_path))] == ["node"]
    assert errors(audit(model(f"y = {node}", inputs="int64[] n"), tmp_path)) == []
    loaded = session(tmp_path / "model.onnx")
    with pytest.raises(Exception, match="while running"):
        loaded.run(None, {"n": np.array(1)})


def test_stft_takes_any_number_as_its_flag(tmp_path):
    assert errors(audit(model('y = STFT <onesided = 2> (s, one, "", one)', s=[1, 4, 1]), tmp_path)) == []
    assert runtime_accepts(tmp_path / "model.onnx")
