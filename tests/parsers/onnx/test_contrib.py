"""ONNX Runtime's own operators are checked as the runtime checks them."""

import pytest
from onnx import defs
from onnxruntime.capi._pybind_state import get_all_operator_schema

from parsers.onnx import contrib
from tests.auditing import errors
from tests.parsers.onnx.builders import audit, parse, rules, run, runtime_accepts, save, session

INVALID, CONFLICT = "graph.invalid-node", "graph.shape-conflict"
INPUTS = """float[1, 2, 4] x, float16[1, 2, 4] half, float[4] v, float16[4] halves, int32[1, 2] small,
    int64[1, 2] places, float[8, 2] cache, float[4, 12] w, float[12] b, float[1, 1, 2, 2] image, float scale,
    uint8[2] unsigned, int8[2] signed, uint8 zero, int8 origin"""
CONCAT = "QLinearConcat <axis = 0> (scale, zero, unsigned, scale, zero)"


def model(node, after=""):
    domain = "" if node.startswith("Simplified") else "com.microsoft."
    body = f"[node] {'a' if after else 'y'} = {domain}{node} {after}"
    return parse(f"g ({INPUTS}) => (y) {{ {body} }}", domains=["com.microsoft"])


RUNS = [
    "MultiHeadAttention <num_heads = 2> (x, x, x)",
    "MultiHeadAttention <num_heads = 2, __note = 1> (x, x, x)",
    'MultiHeadAttention <num_heads = 2> (x, x, x, "", small)',
    "Attention <num_heads = 2, qkv_hidden_sizes = [4, 4, 4]> (x, w, b)",
    "RotaryEmbedding <num_heads = 1, rotary_embedding_dim = 4> (x, places, cache, cache)",
    "SkipLayerNormalization <epsilon = 0.0> (half, half, halves)",
    "SimplifiedLayerNormalization <anything = 1> (half, v)",
    "CDist (cache, cache)",
    "MurmurHash3 <positive = 0> (small)",
    "QuantizeLinear (x, scale, origin)",
    'FusedConv <auto_pad = "VALID"> (image, image)',
    CONCAT,
]
REFUSED = {
    "MultiHeadAttention (x, x, x)": INVALID,
    "MultiHeadAttention <numheads = 2> (x, x, x)": INVALID,
    "MultiHeadAttention <num_heads = 2.0> (x, x, x)": INVALID,
    "MultiHeadAttention <num_heads = 0> (x, x, x)": INVALID,
    "SkipLayerNormalization (x, x)": INVALID,
    'SkipLayerNormalization (x, "", v)': INVALID,
    "SkipLayerNormalization <epsilon = -1.0> (x, x, v)": INVALID,
    "SimplifiedLayerNormalization (x, v, v)": INVALID,
    'Gelu (x, "")': INVALID,
    "Attention <num_heads = 2, qkv_hidden_sizes = [6, 6]> (x, w, b)": INVALID,
    "RotaryEmbedding <rotary_embedding_dim = 4> (x, places, cache, cache)": INVALID,
    'FusedConv <auto_pad = "SAME"> (image, image)': INVALID,
    'GridSample <mode = "linear"> (image, image)': INVALID,
    "Attention <num_heads = 2> (w, w, b)": CONFLICT,
    "RotaryEmbedding (x, small, cache, cache)": CONFLICT,
    'MultiHeadAttention <num_heads = 2> (x, x, x, "", places)': CONFLICT,
    "SkipLayerNormalization (half, half, v)": CONFLICT,
    "DequantizeLinear (unsigned, scale, origin)": CONFLICT,
    "Gelu (small)": CONFLICT,
}


@pytest.mark.parametrize("node", RUNS)
def test_a_node_that_runs_has_no_finding_and_no_wrong_type(node, tmp_path):
    report = audit(model(node), tmp_path)
    assert [finding for finding in report["findings"] if finding["node"] == "node"] == []
    (result,), (output,) = run(tmp_path / "model.onnx"), report["summary"]["outputs"]
    # The type of a hash follows from an attribute, and not from the schema.
    assert output["dtype"] == (None if "Hash" in node else result.dtype.name)


@pytest.mark.parametrize("node", REFUSED)
def test_a_node_that_the_runtime_refuses_has_one_error(node, tmp_path):
    assert [(e["rule"], e["node"]) for e in errors(audit(model(node), tmp_path))] == [(REFUSED[node], "node")]
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        session(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Gelu (x, x)", f"node has 2 inputs, but Gelu in {contrib.RUNTIME} has 1 input."),
        (
            "RotaryEmbedding (x, small, cache, cache)",
            "The RotaryEmbedding node node needs int64 as its input position_ids, but small is int32.",
        ),
        (
            "BiasGelu (half, v)",
            "The BiasGelu node node needs one type for half and v, but they are float16 and float32.",
        ),
    ],
)
def test_the_error_names_the_input_and_what_it_needs(node, message, tmp_path):
    assert [error["message"] for error in errors(audit(model(node), tmp_path))] == [message]


@pytest.mark.parametrize(("other", "loads"), [("cache", True), ("halves", False)])
def test_a_type_is_carried_to_the_nodes_behind(other, loads, tmp_path):
    report = audit(model("CDist (cache, cache)", f"b2 = ReduceSum (a) y = Add (b2, {other})"), tmp_path)
    assert rules(report, "error") == ([] if loads else [CONFLICT])
    assert runtime_accepts(tmp_path / "model.onnx") == loads


@pytest.mark.parametrize(
    ("node", "rule"),
    [
        ("Gelu <later = 1> (x)", INVALID),
        ("Gelu <later = 1> (x, v)", INVALID),
        ("LaterOperator (x)", "graph.unknown-op"),
    ],
)
def test_what_a_later_release_may_have_is_a_warning(node, rule, tmp_path):
    report = audit(model(node), tmp_path)
    assert rules(report, "error") == []
    assert [finding["rule"] for finding in report["findings"] if finding["node"] == "node"] == [rule]


def test_a_node_that_only_earlier_releases_take_is_no_error(tmp_path):
    """From 1.18 to 1.22 the schema took weights packed in int32."""
    source = """g (float[1, 32] x, int32[] w, float[2] s) => (y) {
        y = com.microsoft.MatMulNBits <K = 32, N = 2, bits = 4, block_size = 32> (x, w, s) }"""
    assert errors(audit(parse(source, domains=["com.microsoft"]), tmp_path)) == []


def test_a_wrong_type_is_an_error_in_a_branch_that_never_runs(tmp_path):
    source = """g (float[2] x, int32[2] n) => (y) <bool yes = {1}> { y = If (yes) <
        then_branch = a () => (out) { out = Neg (x) },
        else_branch = b () => (out) { [node] out = com.microsoft.BiasGelu (x, n) }> }"""
    assert [e["node"] for e in errors(audit(parse(source, domains=["com.microsoft"]), tmp_path))] == ["node"]
    assert not runtime_accepts(tmp_path / "model.onnx")


def test_every_operator_of_the_runtime_is_known():
    unknown = [
        (schema.domain, schema.name)
        for schema in get_all_operator_schema()
        if not schema.deprecated
        and not defs.has(schema.name, schema.since_version, schema.domain)
        and not contrib.schemas(schema.domain, schema.name, schema.since_version)
    ]
    assert unknown == []


def test_the_newest_versions_are_those_that_the_runtime_loads(tmp_path):
    def loads(ir_version, opset):
        model = parse("g (float[2] x) => (float[2] y) { y = Relu (x) }", opset)
        model.ir_version = ir_version
        return runtime_accepts(save(model, tmp_path))

    ir_version, opset = contrib.MAX_IR_VERSION, contrib.MAX_OPSETS[""]
    assert loads(ir_version, opset)
    assert not loads(ir_version + 1, opset)
    assert not loads(ir_version, opset + 1)
