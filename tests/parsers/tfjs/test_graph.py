import numpy as np
import pytest

from tests.auditing import audit_folder, findings, graph_of
from tests.parsers.tfjs.builders import (
    call,
    edit,
    floats,
    function,
    ints,
    node,
    only_error,
    placeholder,
    ports,
    rules,
    shape_of,
    window,
    write_classifier,
    write_graph,
)


def changed(folder, name, /, **fields):
    def change(document):
        next(n for n in document["modelTopology"]["node"] if n["name"] == name).update(fields)

    return edit(folder, change)


def names(folder, side):
    return [port["name"] for port in audit_folder(folder)["summary"][side]]


def write_loop(folder, body="step", arguments=("x", "x")):
    test = [node("limit", "Const"), node("less", "Less", "i", "limit:output:0")]
    step = [node("w", "Const"), node("product", "MatMul", "v", "w:output:0", "^i"), node("up", "Exp", "i")]
    functions = [
        function("test", ["i", "v"], test, go="less:z:0"),
        function("step", ["i", "v"], step, i="up:y:0", v="product:product:0"),
    ]
    loop = node("loop", "StatelessWhile", *arguments, cond=call("test"), body=call(body))
    nodes = [placeholder("x", 1, 4), loop, node("y", "Identity", "loop:1")]
    weights = {"limit": np.array(3, np.float32), "w": floats(4, 4)}
    return write_graph(folder, nodes, weights, functions=functions, outputs=["y"])


def test_a_sound_graph_gives_its_interface_cost_and_fused_activations(tmp_path):
    report = audit_folder(write_classifier(tmp_path), image=(2, 8, 8, 3))
    summary = report["summary"]
    assert (report["findings"], report["format_version"]) == ([], "graph-model")
    assert summary["outputs"] == [{"name": "prob", "dtype": "float32", "shape": [2, 20]}]
    assert (summary["nodes"], summary["macs"]) == (9, 2 * (4 * 4 * 32 * 27 + 32 * 20))
    assert [t["role"] for t in report["tensors"]] == ["weight", "bias", "constant", "weight"]
    assert [n["fused"] for n in graph_of(tmp_path)["nodes"] if n["name"] == "conv"] == [["Relu"]]


def test_without_a_signature_the_interface_is_the_placeholders_and_the_unread_nodes(tmp_path):
    extra = [node("gain", "PlaceholderWithDefault", "conv/bias"), node("ready", "NoOp")]
    extra.append(node("copy", "Identity", "gain", "^ready"))
    write_classifier(tmp_path, extra, inputs=[], outputs=[])
    assert (names(tmp_path, "inputs"), names(tmp_path, "outputs")) == (["image", "gain"], ["prob", "copy"])


def test_the_signature_in_the_metadata_overrides_the_other(tmp_path):
    write_classifier(tmp_path, userDefinedMetadata={"signature": {"outputs": ports("logits:0")}})
    assert (names(tmp_path, "inputs"), names(tmp_path, "outputs")) == (["image"], ["logits"])


def test_attributes_are_read_in_each_of_their_spellings(tmp_path):
    spelled = {"a": {"s": [72, 105]}, "b": {"s": "SGk"}, "c": {"i": 3}, "d": {"type": 9}, "e": {"f": 0.5}}
    spelled |= {"f": {"list": {"f": [], "i": ["1", 2]}}, "g": {"shape": shape_of(-1, 2)}, "h": {"list": {}}}
    (first,) = graph_of(write_graph(tmp_path, [node("n", "NoOp", **spelled)]))["nodes"]
    assert [a["value"] for a in first["attributes"]] == ["Hi", "Hi", 3, "DT_INT64", 0.5, [1, 2], [-1, 2], []]


@pytest.mark.parametrize(
    ("name", "fields", "rule"),
    [
        ("prob", {"input": ["nothing"]}, "graph.undefined-input"),
        ("prob", {"input": ["logits", "^nothing"]}, "graph.undefined-input"),
        ("prob", {"input": ["logits:1"]}, "graph.undefined-input"),
        ("prob", {"input": ["logits:x"]}, "graph.undefined-input"),
        ("pool", {"input": ["conv", "pool/axes", "^prob"]}, "graph.cycle"),
        ("prob", {"name": "other"}, "graph.missing-output"),
        ("logits", {"input": ["pool"]}, "graph.invalid-node"),
        ("logits", {"input": "pool"}, "graph.invalid-node"),
        ("logits", {"op": None}, "graph.invalid-node"),
        ("conv", {"attr": {}}, "graph.invalid-node"),
    ],
)
def test_a_graph_that_cannot_run_has_one_error(tmp_path, name, fields, rule):
    assert only_error(changed(write_classifier(tmp_path), name, **fields))["rule"] == rule


@pytest.mark.parametrize(
    "extra",
    [
        [node("a", "Relu", "b"), node("b", "Relu", "a")],
        [node("a", "Mystery", "pool")],
        [node("a", "Relu", "pool:3")],
        [node("a", "MatMul", "pool", "conv/kernel")],
        [node("a", "Const")],
        [node("a", "While", "pool", cond=call("absent"), body=call("absent"))],
    ],
)
def test_a_fault_that_no_output_depends_on_only_warns(tmp_path, extra):
    assert {severity for severity, _ in rules(write_classifier(tmp_path, extra))} == {"warning"}


def test_an_input_that_names_no_node_is_an_error_even_on_a_dead_node(tmp_path):
    assert (
        only_error(write_classifier(tmp_path, [node("a", "Relu", "gone")]))["rule"] == "graph.undefined-input"
    )


def test_a_topology_without_versions_is_corrupt(tmp_path):
    edit(write_classifier(tmp_path), lambda document: document["modelTopology"].pop("versions"))
    assert rules(tmp_path) == [("error", "file.corrupt")]


def test_a_repeated_node_name_is_one_error(tmp_path):
    assert rules(write_classifier(tmp_path, [node("prob", "Relu", "logits")])) == [
        ("error", "graph.duplicate-node")
    ]


@pytest.mark.parametrize(
    ("inputs", "severity"), [(["picture:0"], "error"), (["image:0", "pruned:0"], "warning")]
)
def test_a_signature_input_that_is_no_node_is_an_error_if_a_placeholder_goes_unfed(
    tmp_path, inputs, severity
):
    assert rules(write_classifier(tmp_path, inputs=inputs)) == [(severity, "graph.undefined-input")]


def test_a_const_whose_weight_was_renamed_is_missing_and_the_weight_unused(tmp_path):
    edit(
        write_classifier(tmp_path),
        lambda document: document["weightsManifest"][0]["weights"][1].update(name="b"),
    )
    assert rules(tmp_path) == [("error", "weights.missing"), ("warning", "weights.unused")]
    assert only_error(tmp_path)["node"] == "conv/bias"


def test_the_shape_in_a_const_is_ignored(tmp_path):
    value = {"value": {"tensor": {"dtype": "DT_INT64", "tensorShape": shape_of(9, 9)}}}
    assert rules(changed(write_classifier(tmp_path), "head/kernel", attr=value)) == []


@pytest.mark.parametrize(
    ("op", "rule"),
    [
        ("Print", "graph.debug-op"),
        ("FakeQuantWithMinMaxVars", "graph.training-op"),
        ("Conv2dTranspose", "graph.unknown-op"),
        ("RaggedRange", "graph.unknown-op"),
    ],
)
def test_operators_that_should_not_ship_warn(tmp_path, op, rule):
    assert rules(changed(write_classifier(tmp_path), "prob", op=op)) == [("warning", rule)]


def test_zeros_are_suspect_in_a_kernel_but_not_in_a_bias(tmp_path):
    zeros = {"conv/bias": np.zeros(32, np.float32), "head/kernel": np.zeros((32, 20), np.float32)}
    report = audit_folder(write_classifier(tmp_path, weights=zeros))
    assert [f["tensor"] for f in findings(report, "weights.all-zero")] == ["head/kernel"]


@pytest.mark.parametrize(
    ("name", "shape"), [("conv/kernel", (3, 3, 4, 32)), ("conv/bias", (31,)), ("head/kernel", (16, 20))]
)
def test_a_weight_that_does_not_fit_its_input_is_named(tmp_path, name, shape):
    error = only_error(write_classifier(tmp_path, weights={name: floats(*shape)}))
    assert (error["rule"], error["tensor"]) == ("weights.shape-mismatch", name)


def test_a_weight_is_followed_through_the_operators_that_pass_it_on(tmp_path):
    nodes = [
        placeholder("x", -1, -1, -1, 3),
        node("read", "Identity", "w"),
        node("quant", "StopGradient", "read"),
        node("conv", "Conv2D", "x", "quant", **window()),
    ]
    error = only_error(write_graph(tmp_path, nodes, {"w": floats(1, 1, 5, 2)}))
    assert (error["rule"], error["node"], error["tensor"]) == ("weights.shape-mismatch", "conv", "w")


@pytest.mark.parametrize(
    ("fused", "arguments"), [(["BiasAdd", "Tanh"], 1), (["FusedBatchNorm"], 4), (["BiasAdd"], 2)]
)
def test_a_fusion_that_tfjs_cannot_run_is_invalid(tmp_path, fused, arguments):
    attr = node("", "", **window(), fused_ops=fused, num_args=arguments)["attr"]
    assert only_error(changed(write_classifier(tmp_path), "conv", attr=attr))["rule"] == "graph.invalid-node"


@pytest.mark.parametrize(("control", "expected"), [("ready", []), ("x", [("warning", "graph.invalid-node")])])
def test_a_control_input_stays_apart_and_warns_where_tfjs_would_add_it(tmp_path, control, expected):
    nodes = [placeholder("x", 2), node("ready", "NoOp"), node("sum", "AddN", "x", "x", f"^{control}")]
    assert rules(write_graph(tmp_path, nodes)) == expected
    last = graph_of(tmp_path)["nodes"][-1]
    assert (len(last["inputs"]), last["after"]) == (2, [control])


@pytest.mark.parametrize(
    ("back", "expected"), [("NextIteration", []), ("Identity", [("error", "graph.cycle")])]
)
def test_a_loop_is_legal_only_through_next_iteration(tmp_path, back, expected):
    nodes = [
        placeholder("x"),
        node("enter", "Enter", "x", frame_name="loop"),
        node("bound", "Enter", "limit", frame_name="loop", is_constant=True),
        node("merge", "Merge", "enter", "next"),
        node("less", "Less", "merge", "bound"),
        node("go", "LoopCond", "less"),
        node("switch", "Switch", "merge", "go"),
        node("body", "Exp", "switch:1"),
        node("next", back, "body"),
        node("exit", "Exit", "switch"),
    ]
    assert (
        rules(write_graph(tmp_path, nodes, {"limit": np.array(3, np.float32)}, outputs=["exit"])) == expected
    )


def test_library_functions_own_weights_and_make_the_cost_unknown(tmp_path):
    report = audit_folder(write_loop(tmp_path))
    assert report["findings"] == []
    assert [report["summary"][key] for key in ("nodes", "parameters", "macs")] == [3, 17, None]
    assert [function["name"] for function in graph_of(tmp_path)["functions"]] == ["test", "step"]


def test_a_call_needs_its_function_and_the_right_arguments(tmp_path):
    assert "function absent" in only_error(write_loop(tmp_path / "a", body="absent"))["message"]
    assert "passes 3 values" in only_error(write_loop(tmp_path / "b", arguments="xxx"))["message"]


def test_outputs_in_a_function_go_by_name_only_for_the_operators_that_tfjs_knows(tmp_path):
    nodes = [node("split", "StringSplit", "s", "s"), node("top", "TopKV2", "s", "s")]
    parts = function("parts", ["s"], nodes, a="split:shape:0", b="top:indices:0", c="top:indices:1")
    (graph,) = graph_of(write_graph(tmp_path, [placeholder("x")], functions=[parts]))["functions"]
    assert [port["name"] for port in graph["outputs"]] == ["split:2", "top", "top:1"]


def test_the_initializer_reads_weights_too(tmp_path):
    table = node("table", "HashTableV2", key_dtype="DT_STRING", value_dtype="DT_INT32")
    fill = [
        table,
        node("keys", "Const"),
        node("ids", "Const"),
        node("fill", "LookupTableImportV2", "table", "keys", "ids"),
    ]
    nodes = [
        table,
        placeholder("word", 1, dtype="DT_STRING"),
        node("id", "LookupTableFindV2", "table", "word", "none"),
    ]
    weights = {"keys": ["a", "b"], "ids": ints([1, 2]), "none": ints(-1)}
    assert rules(write_graph(tmp_path, nodes, weights, modelInitializer={"node": fill})) == []
    edit(tmp_path, lambda document: document["modelInitializer"]["node"].append(node("more", "Const")))
    assert only_error(tmp_path)["node"] == "more"


@pytest.mark.parametrize(
    ("declared", "expected"),
    [(shape_of(-1, 20), []), ({}, []), (shape_of(-1, 10), [("warning", "graph.shape-conflict")])],
)
def test_a_stale_output_shape_in_the_signature_only_warns(tmp_path, declared, expected):
    edit(
        write_classifier(tmp_path), lambda d: d["signature"]["outputs"]["key_0"].update(tensorShape=declared)
    )
    assert rules(tmp_path) == expected


def test_graph_without_a_manifest_has_one_error(tmp_path):
    error = only_error(edit(write_classifier(tmp_path), lambda document: document.pop("weightsManifest")))

    assert (error["rule"], error["node"]) == ("weights.missing", "conv/kernel")
