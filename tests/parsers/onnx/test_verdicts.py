"""Each fault gets one error, and the verdict is that of ONNX Runtime."""

import pytest
from onnx import helper

from tests.parsers.onnx.builders import audit, cnn, named, parse, rich, rules, runtime_accepts, save, sparse

SIZE, SHAPE, CONFLICT = "weights.size-mismatch", "weights.shape-mismatch", "graph.shape-conflict"
INVALID, CORRUPT, UNDEFINED = "graph.invalid-node", "file.corrupt", "graph.undefined-input"
TWICE, MISSING = "graph.duplicate-value", "graph.missing-output"
FUNCTION = '<domain: "local", opset_import: ["": 17, "local": 1]> f (a) => (b) '


def small(body, stored="", after="", **options):
    return parse(f"g (float[2] x) => (float[2] y) {stored} {{ {body} }} {after}", **options)


def branching(branch, before="", after=""):
    other = "else_branch = no () => (float[2] out) { out = Neg (x) }"
    choice = f"y = If (yes) <then_branch = g () => {branch}, {other}>"
    return small(f"{before} {choice} {after}", "<bool yes = {1}>")


def calling(body, call="y = local.f (x)"):
    return small(call, after=FUNCTION + body, domains=["local"])


def importing(opset, call):
    model = calling("{ b = Elu (a) }", call)
    model.functions[0].opset_import[0].version = opset
    return model


def changed(change, model=None):
    model = model or cnn()
    change(model)
    return model


def with_field(name, field, value):
    return changed(lambda model: setattr(named(model, name), field, value))


def with_bias(**fields):
    def change(model):
        named(model, "b1").ClearField("raw_data")
        named(model, "b1").MergeFrom(type(named(model, "b1"))(**fields))

    return changed(change)


def with_sparse(*arguments):
    tensor = sparse("s", *arguments)
    return changed(lambda model: model.graph.sparse_initializer.append(tensor), small("y = Add (x, s)"))


def with_input(name, shape):
    return changed(lambda model: model.graph.input.append(helper.make_tensor_value_info(name, 1, shape)))


def with_short_spare(model):
    model.graph.initializer.add(name="spare", data_type=1, dims=[4], raw_data=bytes(12))
    return model


REFUSED = {
    "function of a future opset": (importing(2**40, "y = local.f (x)"), CORRUPT),
    "unused function of a future opset": (importing(1000, "y = Neg (x)"), CORRUPT),
    "short raw_data": (with_bias(raw_data=bytes(28)), SIZE),
    "long raw_data": (with_bias(raw_data=bytes(36)), SIZE),
    "no data": (with_bias(), SIZE),
    "short typed field": (with_bias(float_data=[1] * 7), SIZE),
    "long typed field": (with_bias(float_data=[1] * 9), SIZE),
    "wrong typed field": (with_bias(int32_data=[1] * 8), SIZE),
    "negative size": (with_bias(dims=[-1], raw_data=bytes(32)), SIZE),
    "shape that fits neither data nor node": (with_bias(dims=[2], raw_data=bytes(32)), SIZE),
    "type that fits neither data nor node": (with_field("w2", "data_type", 10), SIZE),
    "short default of an unread input": (with_short_spare(with_input("spare", [4])), SIZE),
    "short weight of a dead node": (with_short_spare(small("y = Relu (x) z = Neg (spare)")), SIZE),
    "short weight as an output": (with_short_spare(parse("g (float[2] x) => (float[4] spare) {}")), SIZE),
    "unknown element type": (with_field("b1", "data_type", 99), CORRUPT),
    "cycle": (small("a = Add (x, y) y = Relu (a)"), "graph.cycle"),
    "cycle through a subgraph": (branching("(o) { o = Neg (z) }", after="z = Neg (y)"), "graph.cycle"),
    "undefined input of a dead node": (small("y = Relu (x) z = Relu (nothing)"), UNDEFINED),
    "output without a producer": (small("z = Relu (x)"), MISSING),
    "no outputs": (changed(lambda model: model.graph.ClearField("output")), MISSING),
    "two producers": (small("y = Relu (x) y = Neg (x)"), TWICE),
    "output named like an initializer": (small("c = Neg (x) y = Neg (c)", "<float[2] c = {1, 2}>"), TWICE),
    "initializers of one name and two shapes": (
        small("y = Add (x, c)", "<float[1] c = {1}, float[2] c = {1, 2}>"),
        TWICE,
    ),
    "repeated input": (with_input("image", [1, 3, 8, 8]), TWICE),
    "repeated node name": (with_field("relu1", "name", "conv1"), "graph.duplicate-node"),
    "subgraph out of order": (branching("(o) { o = Neg (p) p = Neg (x) }"), UNDEFINED),
    "subgraph redefines": (branching("(o) { p = Neg (x) o = Neg (p) }", "p = Abs (x)"), TWICE),
    "subgraph returns an outer name": (branching("(float[2] p) { }", "p = Abs (x)"), MISSING),
    "branches of two types": (branching("(o) { o = Shape (x) }"), CONFLICT),
    "branch with an output too many": (branching("(o, p) { o = Neg (x) p = Abs (x) }"), INVALID),
    "input against its initializer": (with_input("b1", [9]), SHAPE),
    "input without a type": (parse("g (x) => (float[2] y) { y = Relu (x) }"), CORRUPT),
    "mixed input types": (small("y = Add (x, c)", "<int64[2] c = {1, 2}>"), CONFLICT),
    "no broadcast": (small("y = Add (x, c)", "<float[3] c = {1, 2, 3}>"), CONFLICT),
    "wrong output type": (small("y = Cast <to = 7> (x)"), CONFLICT),
    "impossible reshape": (small("y = Reshape (x, c)", "<int64[1] c = {3}>"), CONFLICT),
    "unknown standard operator": (small("y = Frobnicate (x)"), INVALID),
    "operator of a later opset": (small("y = Gelu (x)"), INVALID),
    "removed operator": (small("y = Upsample (x, x)"), INVALID),
    "wrong arity": (small("y = Relu (x, x)"), INVALID),
    "unknown attribute": (small("y = Relu <alpha = 1.0> (x)"), INVALID),
    "attribute of the wrong type": (small("y = Elu <alpha = 1> (x)"), INVALID),
    "missing attribute": (small("y = Cast (x)"), INVALID),
    "required input empty": (small('y = Add (x, "")'), INVALID),
    "Constant without a value": (small("c = Constant () y = Add (x, c)"), INVALID),
    "domain not imported": (small("y = acme.Twist (x)"), INVALID),
    "sparse index out of range": (with_sparse([0, 2], [2]), SHAPE),
    "sparse count wrong": (with_sparse([0, 1], [2], 1), SHAPE),
    "recursive function": (calling("{ b = local.f (a) }"), "graph.cycle"),
    "undefined name in a function": (calling("{ b = Neg (x) }"), UNDEFINED),
    "domain that a function does not import": (calling("{ b = com.microsoft.Gelu (a) }"), INVALID),
    "call with an input too many": (calling("{ b = Neg (a) }", "y = local.f (x, x)"), INVALID),
    "conflict inside a call": (calling("{ c = Constant <value_ints = [1]> () b = Add (a, c) }"), CONFLICT),
    "no opset import": (changed(lambda model: model.ClearField("opset_import")), CORRUPT),
    "no IR version": (changed(lambda model: model.ClearField("ir_version")), CORRUPT),
    "future IR version": (changed(lambda model: setattr(model, "ir_version", 99)), CORRUPT),
    "future opset": (small("y = Relu (x)", opset=99), CORRUPT),
    "zero bytes at the end": (cnn().SerializeToString() + bytes(16), CORRUPT),
    "written twice": (cnn().SerializeToString() * 2, CORRUPT),
}

ACCEPTED = {
    "plain": (cnn(), []),
    "rich": (rich(), []),
    "raw_data beside a typed field": (with_bias(raw_data=bytes(32), float_data=[1]), ["weights.unused"]),
    "repeated initializer": (
        small("y = Add (x, c)", "<float[2] c = {3, 4}, float[2] c = {1, 2}>"),
        [TWICE],
    ),
    "Constant named like an initializer": (
        small("c = Constant <value_float = 1.0> () y = Add (x, c)", "<float c = {3}>"),
        [TWICE],
    ),
    "two Constants of one name": (
        small("c = Constant <value_float = 2.0> () c = Constant <value_float = 1.0> () y = Add (x, c)"),
        [TWICE],
    ),
    "Constant named like a node": (small("[n] c = Constant <value_float = 1.0> () [n] y = Add (x, c)"), []),
    "main graph out of order": (small("y = Relu (a) a = Neg (x)"), []),
    "output without a type": (parse("g (float[2] x) => (y) { y = Relu (x) }"), []),
    "initializer listed as an input": (with_input("b1", [8]), []),
    "short initializer that nothing reads": (with_short_spare(cnn()), [SIZE, "weights.unused"]),
    "dead node": (small("y = Relu (x) z = Neg (x)"), ["graph.dead-node"]),
    "repeated output": (changed(lambda model: model.graph.output.append(model.graph.output[0])), []),
    "subgraph reuses a later name": (
        branching("(float[2] p) { p = Neg (x) }", after="p = Abs (y)"),
        ["graph.dead-node"],
    ),
    "stale annotation": (small("a = Neg (x) y = Relu (a)", "<float[5] a>"), [CONFLICT]),
    "Constant declared with another type": (small("y = Constant <value = int32[2] {1, 2}> ()"), [CONFLICT]),
    "node with no inputs and no outputs": (small("y = Neg (x) = Relu () = Bogus ()"), []),
    "contrib operator without an import": (small("y = com.microsoft.Gelu (x)"), []),
    "contrib operator in the default domain": (small("y = SimplifiedLayerNormalization (x, x)"), []),
    "LayerNormalization before opset 17": (small("y = LayerNormalization (x, x, x)", opset=13), []),
    "machine learning operator": (small("y = ai.onnx.ml.Binarizer (x)"), []),
    "domain spelt ai.onnx": (with_field("relu1", "domain", "ai.onnx"), []),
    "sparse indices out of order": (with_sparse([1, 0], [2]), []),
    "fault in a function that nothing calls": (calling("{ b = Neg (nothing) }", "y = Neg (x)"), []),
    "name that is not UTF-8": (cnn().SerializeToString().replace(b"relu1", b"r\xe9lu1"), []),
    "Dropout in training mode": (small('y = Dropout (x, "", on)', "<bool on = {1}>"), ["graph.training-op"]),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_the_runtime_refuses_gets_one_error(case, tmp_path):
    model, rule = REFUSED[case]
    report = audit(model, tmp_path)
    assert (report["format"], rules(report, "error")) == ("onnx", [rule])
    assert not runtime_accepts(save(model, tmp_path))


@pytest.mark.parametrize("case", ACCEPTED)
def test_what_the_runtime_runs_passes(case, tmp_path):
    model, warnings = ACCEPTED[case]
    report = audit(model, tmp_path)
    assert (rules(report, "error"), rules(report, "warning")) == ([], warnings)
    assert runtime_accepts(save(model, tmp_path))


def test_an_operator_of_a_later_opset_is_not_called_unknown(tmp_path):
    assert rules(audit(small("y = Gelu (x)"), tmp_path), "warning") == []


def test_inputs_that_cannot_be_joined_are_given_with_their_sizes(tmp_path):
    model = parse("g (float[1, 2] a, float[1, 3] b) => (y) { y = Concat <axis = 0> (a, b) }")
    (finding,) = audit(model, tmp_path)["findings"]
    assert finding["message"].endswith("the sizes 2 and 3 differ on axis 1.")


def test_an_operator_of_an_imported_domain_is_only_a_warning(tmp_path):
    report = audit(small("y = acme.Twist (x)", domains=["acme"]), tmp_path)
    assert (rules(report, "error"), rules(report, "warning")) == ([], ["graph.unknown-op"])
