"""Which releases of onnxruntime refuse a model. Each span of releases here was confirmed on their wheels."""

import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import defs, helper, parser

from audit.judgement import judge
from audit.policy import parse_policy
from audit.support import Support
from parsers.runtimes import RUNTIMES
from parsers.runtimes.ort.table import TABLE
from tests.auditing import analyses_of
from tests.parsers.onnx.builders import session
from tests.parsers.ort.builders import converted
from tools import fact_tables, wheels
from tools.ort_profiles.facts import facts_of

RUNTIME = RUNTIMES["onnxruntime"]
ALL = "1.16-1.32"


def model(source, opset=17, ir=8, **imports):
    imports = {"": opset, "com.microsoft": 1, "local": 1} | imports
    listed = ", ".join(f'"{domain}": {version}' for domain, version in imports.items())
    return parser.parse_model(f"<ir_version: {ir}, opset_import: [{listed}]> g {source}")


def unary(node, dtype="float", **versions):
    return model(f"({dtype}[2, 2] x) => (y) {{ {node} }}", **versions)


def function(body, opset=17):
    return f' <domain: "local", opset_import: ["": {opset}]> F {body}'


def with_bare_node(source):
    source.graph.node.add(op_type="Unheard", domain="com.microsoft")
    return source


def with_attribute(source, name, value):
    source.graph.node[0].attribute.append(helper.make_attribute(name, value))
    return source


def nbits(bits, extra=""):
    settings = f"K = 32, N = 16, block_size = 32, bits = {bits} {extra}"
    node = f"y = com.microsoft.MatMulNBits <{settings}> (x, w, s)"
    return model(f"(float[1, 32] x, uint8[16, 1, {4 * bits}] w, float[16] s) => (y) {{ {node} }}")


# No release has a kernel for this, so it shows whether one is sought.
WHERE, NO_KERNEL = "[where] w = Where (x, x, x)", "Where on bool"
IF = (
    f"y = If (c) <then_branch = a () => (bool[2] w) {{ {WHERE} }},"
    "else_branch = b () => (bool[2] e) { e = Not (x) }>"
)
LOOP = f"""(bool[2] x, int64 n) => (y) <float[1] start = {{0}}> {{
    y = Loop (n, "", start) <body = body (int64 i, bool go, float[?] v) => (bool more, float[?] next) {{
        more = Identity (go)
        next = Concat <axis = 0> (v, v)
        {WHERE}
    }}>
}}"""
INT4 = "() => (y) <int4[2] w = {33}, float s = {1}> { a = %s y = DequantizeLinear (a, s) }"

IMAGE = "(float[1, 16, 2, 2] x, float[16, 16, 1, 1] w) => (y)"
BLOCKS = "(int8[1, 32] x, float[1, 2] s) => (y) { y = DequantizeLinear <block_size = 16> (x, s) }"

CASES = {
    "IR version": (unary("y = Relu (x)", ir=10), "1.16-1.17", "IR version 10"),
    "opset": (unary("y = Gelu (x)", opset=23), "1.16-1.22", "ONNX opset 23"),
    "unused import": (unary("y = Relu (x)", **{"ai.onnx.ml": 5}), "1.16-1.17", "ai.onnx.ml opset 5"),
    "import of an unknown domain": (unary("y = Relu (x)", mine=99), None, None),
    "kernel that came": (unary("y = Trilu (x)", "bool"), "1.16-1.18", "Trilu on bool"),
    "kernel of no release": (unary("y = Where (x, x, x)", "bool"), ALL, NO_KERNEL),
    "opset without kernels": (unary("y = Add (x, x)", opset=6), ALL, "Add in opset 6"),
    "operator that came": (nbits(4), "1.16.0-1.16.1", "MatMulNBits"),
    "operator of no release": (unary("y = com.microsoft.Unheard (x)"), ALL, "Unheard"),
    "attribute that came": (nbits(4, ", weight_prepacked = 0"), "1.16-1.27", "attribute weight_prepacked"),
    "attribute of no release": (unary("y = com.microsoft.Gelu <new = 1> (x)"), ALL, "attribute new"),
    "any attribute": (unary("y = LayerNormalization <new = 1> (x, x)"), None, None),
    "empty trailing input": (
        model(
            "(float[1, 32] x, uint8[1, 1, 16] w, float[1] s) => (y) { y = com.microsoft.MatMulNBits"
            '<K = 32, N = 1, block_size = 32, bits = 4> (x, w, s, "", "") }'
        ),
        "1.16-1.17",
        "MatMulNBits with 5 inputs",
    ),
    "value that came": (nbits(2), "1.16-1.23", "MatMulNBits with bits=2"),
    "value that fails when run": (nbits(8), "1.16-1.22", "MatMulNBits with bits=8"),
    "value that another saves": (nbits(8, ", accuracy_level = 4"), "1.16-1.21", "MatMulNBits with bits=8"),
    "pair of values": (
        model("(float[1, 5, 2] x) => (y) { y = DFT <inverse = 1, onesided = 1> (x) }"),
        "1.16-1.24",
        "DFT with inverse=1 and onesided=1",
    ),
    "blocks of scales": (model(BLOCKS, 21), "1.16-1.18", "DequantizeLinear with block_size=16"),
    "fused activation": (
        model(IMAGE + '{ y = com.microsoft.FusedConv <activation = "HardSwish"> (x, w) }'),
        "1.16-1.29",
        "FusedConv with activation=HardSwish",
    ),
    "older fused activation": (
        model(IMAGE + '{ y = com.microsoft.FusedConv <activation = "Relu"> (x, w) }'),
        None,
        None,
    ),
    "stale body": (unary("y = Softmax (x)", "float16", opset=18), "1.16-1.16", "float16 in opset 18"),
    "stale body that cannot be built": (
        unary("y = LayerNormalization <stash_type = 0> (x, x)", "float16", opset=18),
        None,
        None,
    ),
    "body before it was stale": (unary("y = Softmax (x)", "float16"), None, None),
    "stale body that is not needed": (unary("y = Softmax (x)", opset=18), None, None),
    "attribute named like a trial's condition": (
        with_attribute(unary("y = LayerNormalization (x, x)", opset=18), ".type", "float16"),
        None,
        None,
    ),
    "legal setting": (
        model(
            "(float[1, 1, 1] x, float[1, 4, 1] w) => (y) { y = LSTM <layout = 1, hidden_size = 1> (x, w, w) }"
        ),
        ALL,
        "LSTM with layout=1",
    ),
    "float16 input gets casts": (unary("y = Erf (x)", "float16"), None, None),
    "float16 output alone gets none": (
        unary("y = RandomNormal <dtype = 10, shape = [2]> ()"),
        ALL,
        "RandomNormal on float16",
    ),
    "function body": (unary("y = HardSwish (x)"), None, None),
    "function body without kernels": (unary("y = HardSwish (x)", "double"), ALL, "HardSwish on float64"),
    "function body of an earlier opset": (unary("y = Elu (x)", "double", opset=19), ALL, "Elu"),
    "the runtime's own body": (unary("y = com.microsoft.QuickGelu (x)", "float16"), None, None),
    "Identity": (model(INT4 % "Identity (w)", 21), "1.16-1.18", "DequantizeLinear on int4"),
    "Cast that changes nothing": (
        model(INT4 % "Cast <to = 22> (w)", 21),
        "1.16-1.18",
        "DequantizeLinear on int4",
    ),
    "Dropout": (unary("a = Dropout <is_test = 1> (x) y = Relu (a)", opset=6), None, None),
    "Expand that changes nothing": (
        model(
            "(float[2] x) => (y) <int64[1] k = {2}>"
            "{ a = Cast <to = 16> (x) b = Expand (a, k) y = Cast <to = 1> (b) }"
        ),
        None,
        None,
    ),
    "Expand that broadcasts": (
        model("(bfloat16[1] x) => (y) <int64[1] k = {2}> { y = Expand (x, k) }"),
        ALL,
        "Expand on bfloat16",
    ),
    "Transpose nodes that cancel": (
        unary(
            "a = Transpose <perm = [1, 0]> (x) b = Transpose <perm = [1, 0]> (a) y = Cast <to = 1> (b)",
            "float8e4m3fn",
            opset=21,
        ),
        "1.16-1.17",
        "ONNX opset 21",
    ),
    "node without slots": (with_bare_node(unary("y = Relu (x)")), None, None),
    "dead node": (unary(f"{WHERE} y = Not (x)", "bool"), ALL, NO_KERNEL),
    "constant inputs": (model(f"() => (y) <bool[1] x = {{1}}> {{ {WHERE} y = Not (w) }}"), ALL, NO_KERNEL),
    "read by Shape alone": (unary(f"{WHERE} n = Not (w) y = Shape (n)", "bool"), None, None),
    "read by Shape and another": (unary(f"{WHERE} n = Not (w) y = Shape (w)", "bool"), ALL, NO_KERNEL),
    "dynamic Shape": (model(f"(bool[N] x) => (y) {{ {WHERE} y = Shape (w) }}"), ALL, NO_KERNEL),
    "declared Shape": (model(f"(bool[N] x) => (y) <bool[2] w> {{ {WHERE} y = Shape (w) }}"), None, None),
    "Shape in a function": (
        model(
            f"(bool[2] x) => (y) {{ {WHERE} y = local.F (w) }}"
            + function("(x) => (y) { y = Shape (x) }", 20),
            20,
        ),
        "1.16-1.16",
        "ONNX opset 20",
    ),
    "branch not taken": (model(f"(bool[2] x) => (y) <bool c = {{0}}> {{ {IF} }}"), "1.16-1.16", NO_KERNEL),
    "branch taken": (model(f"(bool[2] x) => (y) <bool c = {{1}}> {{ {IF} }}"), ALL, NO_KERNEL),
    "branch on an input": (model(f"(bool[2] x, bool c) => (y) {{ {IF} }}"), ALL, NO_KERNEL),
    "branch on a constant that only the runtime computes": (
        model(f"(bool[2] x) => (y) <float k = {{0}}> {{ s = Sin (k) c = Cast <to = 9> (s) {IF} }}"),
        "1.16-1.16",
        NO_KERNEL,
    ),
    "branch on a dynamic shape": (
        model(
            f"(bool[2] x, float[N] d) => (y) <int64[1] k = {{3}}> {{ s = Shape (d) c = Equal (s, k) {IF} }}"
        ),
        ALL,
        NO_KERNEL,
    ),
    "branch on a function's argument": (
        model("(bool[2] x, bool c) => (y) { y = local.F (x, c) }" + function(f"(x, c) => (y) {{ {IF} }}")),
        ALL,
        NO_KERNEL,
    ),
    "loop body": (model(LOOP), ALL, NO_KERNEL),
    "called function": (
        model("(bool[2] x) => (y) { y = local.F (x) }" + function(f"(x) => (w) {{ {WHERE} }}")),
        ALL,
        NO_KERNEL,
    ),
    "uncalled function": (
        model("(bool[2] x) => (y) { y = Not (x) }" + function(f"(x) => (w) {{ {WHERE} }}", 21)),
        "1.16-1.17",
        "ONNX opset 21",
    ),
    "ORT file with a new IR version and unused imports": (
        lambda: converted(unary("y = Relu (x)", ir=13)),
        None,
        None,
    ),
    "ORT file of a new opset": (
        lambda: converted(unary("y = Relu (x)", opset=21)),
        "1.16-1.17",
        "ONNX opset 21",
    ),
    "ORT file, which gets no casts": (
        lambda: converted(model("(float16[2] x) => (y) { y = LayerNormalization (x, x) }")),
        "1.16-1.19",
        "LayerNormalization on float16",
    ),
}


def write(source, folder):
    path = folder / ("model.ort" if callable(source) else "model.onnx")
    path.write_bytes(source() if callable(source) else source.SerializeToString())
    return path


def analysis_of(source, folder, **input_shapes):
    write(source, folder)
    (analysis,) = analyses_of(folder, **input_shapes)
    return json.loads(json.dumps(analysis))


def spanned(span):
    if span is None:
        return []
    first, last = map(wheels.numbers, span.split("-"))
    numbers = {release: wheels.numbers(release) for release in TABLE.releases}
    return [r for r, n in numbers.items() if first <= n and (span == ALL or n[: len(last)] <= last)]


def loads(path):
    try:
        session(path, "ORT_ENABLE_ALL")
    except Exception:
        return False
    return True


def judged(source, folder, release, severity="error"):
    policy = parse_policy(f'targets = ["onnxruntime@{release}"]' if release else "", "policy")
    return [f for f in judge(analysis_of(source, folder), policy)["findings"] if f["severity"] == severity]


@pytest.mark.parametrize(("source", "span", "subject"), CASES.values(), ids=CASES)
def test_the_releases_that_refuse_a_model_are_known(tmp_path, source, span, subject):
    analysis = analysis_of(source, tmp_path)
    support = Support(RUNTIME, analysis["needs"])
    refusing = [release for release in support.releases if support.obstacles(release)]
    assert refusing == spanned(span)
    assert not [finding for finding in analysis["findings"] if finding["severity"] == "error"]
    assert loads(next(tmp_path.iterdir())) == (onnxruntime.__version__ not in refusing)
    if refusing:
        (obstacle,) = support.obstacles(refusing[-1])
        assert subject in obstacle.refusal.subject


def test_generated_nodes_are_refused_as_the_installed_release_refuses_them(tmp_path):
    """Operators of one or two inputs of one type, each at some version and on some type that it allows."""
    simple = [
        schema
        for schema in sorted(defs.get_all_schemas_with_history(), key=lambda s: (s.name, s.since_version))
        if not (schema.domain or schema.deprecated or schema.name in ("Dropout", "Identity", "Mod", "Shape"))
        and 1 <= schema.min_input <= 2
        and schema.min_output == 1
        and len({formal.type_str for formal in schema.inputs[: schema.min_input]}) == 1
        and not any(attribute.required for attribute in schema.attributes.values())
        and schema.since_version >= 9
    ]
    rng, verdicts = random.Random(0), []
    for schema in rng.sample(simple, 120):
        names = sorted(name[7:-1] for name in schema.inputs[0].types if name.startswith("tensor("))
        code = onnx.TensorProto.DataType.Value(rng.choice(names or ["float"]).upper())
        node = helper.make_node(schema.name, ["x"] * schema.min_input, ["y"])
        ports = [helper.make_tensor_value_info("x", code, None)], [helper.make_empty_tensor_value_info("y")]
        imports = [helper.make_opsetid("", schema.since_version)]
        source = helper.make_model(helper.make_graph([node], "g", *ports), opset_imports=imports)
        passes = not judged(source, tmp_path, onnxruntime.__version__)
        loaded = loads(tmp_path / "model.onnx")
        assert passes or not loaded, onnx.printer.to_text(source)
        if not loaded:
            verdicts.append(passes)
    assert len(verdicts) > 30
    assert sum(verdicts) <= 2


@pytest.mark.parametrize(
    ("case", "release", "message", "fix"),
    [
        ("kernel that came", "1.18", "Trilu on bool needs onnxruntime 1.19", "int64 in place of bool"),
        ("IR version", "1.17", "IR version 10 needs onnxruntime 1.18", "ir_version to 9"),
        ("opset", "1.17", "ONNX opset 23 needs onnxruntime 1.23", "with opset 20 or lower"),
        ("unused import", "1.17", "ai.onnx.ml opset 5 needs onnxruntime 1.18", "remove it from opset_import"),
        ("opset without kernels", "1.32", "Add in opset 6 is not supported", "with opset 7"),
        ("empty trailing input", "1.17", "5 inputs needs onnxruntime 1.18", "Remove the empty inputs"),
        ("Identity", "1.18", "DequantizeLinear on int4", "has int8 in place of int4"),
        ("blocks of scales", "1.18", "loads the model, and then fails", "quantise it with that release's"),
        ("fused activation", "1.29", "needs onnxruntime 1.30", "optimise or quantise it with that release's"),
        ("stale body", "1.16", "Softmax on float16 in opset 18 needs", "float32 in place of float16"),
        ("function body without kernels", "1.32", "HardSwish on float64", "float32 in place of float64"),
        ("value that came", "1.23", "bits=2 needs onnxruntime 1.24", "with bits=4, or bits=8"),
        (
            "value that fails when run",
            "1.22",
            "loads the model, and then fails",
            "accuracy_level=4 and bits=8",
        ),
    ],
)
def test_an_error_says_what_is_lacking_and_how_to_do_without(tmp_path, case, release, message, fix):
    (error,) = judged(CASES[case][0], tmp_path, release)
    assert message in error["message"]
    assert fix in error["hint"]


@pytest.mark.parametrize(
    ("case", "warned"),
    [
        ("loop body", True),
        ("kernel that came", False),
        ("read by Shape alone", False),
        ("branch not taken", False),
    ],
)
def test_a_node_that_no_release_runs_is_a_warning_without_a_target(tmp_path, case, warned):
    warnings = judged(CASES[case][0], tmp_path, None, "warning")
    found = [(f["node"], "same problem" in f["message"]) for f in warnings if f["rule"] == "graph.unknown-op"]
    assert found == ([("where", False)] if warned else [])


@pytest.mark.parametrize(
    "source",
    [
        unary("y = Sqrt (x)", "bool"),
        unary("y = Relu <slope = 1> (x)"),
        unary("y = com.microsoft.Gelu (x)", "int32"),
        unary("y = Relu (x)", opset=99),
        unary("y = Relu (x)", ir=99),
        model("(float[2] x) => (y) { y = local.F (x) }" + function("(x) => (y) { y = Elu (x) }", 99)),
    ],
)
def test_a_broken_model_gets_no_second_error_from_a_target(tmp_path, source):
    (error,) = judged(source, tmp_path, "1.32")
    assert error["rule"] != "target.unsupported"


def test_a_kernel_that_is_registered_and_cannot_run_is_an_error(tmp_path):
    source = model("(double[1, 1, 1] x, double[1, 4, 1] w) => (y) { y = LSTM <hidden_size = 1> (x, w, w) }")
    (error,) = judged(source, tmp_path, onnxruntime.__version__)
    assert "LSTM on float64" in error["message"]
    assert "loads the model, and then fails" in error["message"]
    with pytest.raises(Exception, match="does not support double"):
        session(tmp_path / "model.onnx").run(None, {"x": np.ones((1, 1, 1)), "w": np.ones((1, 4, 1))})


def test_later_releases_refuse_an_ort_file_with_int4_weights(tmp_path):
    source = model("(float s) => (y) <int4[2] w = {33}> { y = DequantizeLinear (w, s) }", 21)
    analysis = analysis_of(lambda: converted(source), tmp_path)
    assert analysis["runs_on"][0]["text"].startswith("onnxruntime 1.19 to 1.27;")
    assert "weight of int4 in an ORT file rules out 1.28 to" in analysis["runs_on"][0]["text"]
    assert not loads(tmp_path / "model.ort")


def test_needs_that_are_far_larger_than_their_file_are_not_kept(tmp_path):
    """Each node spells one deep type a hundred times."""
    nodes = (f"v{n} = com.microsoft.Unheard{n} ({', '.join('x' * 100)})" for n in range(150))
    source = model(f"({'seq(' * 30}float[1]{')' * 30} x) => (v0) {{ {' '.join(nodes)} }}")
    analysis = analysis_of(source, tmp_path)
    assert (analysis["needs"], analysis["runs_on"]) == (None, None)


def test_given_input_shapes_do_not_change_the_needs(tmp_path):
    for case in ("dynamic Shape", "branch on a dynamic shape"):
        source, shapes = CASES[case][0], {"x": (2,)} if case == "dynamic Shape" else {"d": (5,)}
        assert analysis_of(source, tmp_path, **shapes)["needs"] == analysis_of(source, tmp_path)["needs"]


def test_nodes_that_differ_in_names_settings_and_length_share_a_need(tmp_path):
    nodes = (f"v{n} = Concat <axis = {n % 2}> ({', '.join('x' * n)})" for n in range(1, 30))
    needs = analysis_of(unary(" ".join(nodes) + " y = Relu (x)"), tmp_path)["needs"]
    assert [(need["facts"][2], need["nodes"]) for need in needs if need["node"]] == [
        ("Concat", 29),
        ("Relu", 1),
    ]


def test_the_profile_imports_neither_onnx_nor_a_parser():
    code = "import sys, parsers.runtimes.ort.profile; print(*sys.modules)"
    root = Path(__file__).parents[3]
    modules = subprocess.run(
        [sys.executable, "-c", code], cwd=root, capture_output=True, text=True
    ).stdout.split()
    assert "parsers.runtimes.ort.registry" in modules
    assert not {"numpy", "onnx", "parsers.model", "parsers.onnx"}.intersection(modules)


def test_the_table_holds_what_the_tool_finds_in_the_installed_release():
    release = onnxruntime.__version__
    assert facts_of(release, Path(onnxruntime.__file__).parents[1]) == fact_tables.recorded(TABLE)[release]
