"""Core ML's neural networks, pipelines and other kinds of model."""

import random

import numpy as np
import pytest

from parsers.containers.protobuf import delimited
from parsers.coreml import match
from parsers.paths import find_models
from parsers.upload import File
from tests.audit.diff_values.comparing import compared, is_same
from tests.auditing import (
    assert_no_crash,
    assert_survives_damage,
    audit_folder,
    errors,
    graph_of,
    write_files,
)
from tests.every_format import WRITERS, files_in
from tests.parsers.coreml import builders as b
from tests.parsers.coreml.builders import SAMPLES, dense, floats, layer, network, save
from tests.parsers.layers import measured

NETWORKS = ("network", "network-linear-8", "network-linear-5", "network-table-6")
VECTOR = {"x": (1, 8)}


def rules(folder):
    return [finding["rule"] for finding in audit_folder(folder)["findings"]]


def quantised(bits, size, **kind):
    return {"rawValue": bytes(range(1, size + 1)), "quantization": {"numberOfBits": bits, **kind}}


def pipeline(stages, inputs, outputs):
    return {
        "specificationVersion": 4,
        "description": b.described(inputs, outputs),
        "pipeline": {"models": stages},
    }


@pytest.mark.parametrize("name", NETWORKS)
def test_a_converted_network_has_the_cost_and_the_weights_of_its_source(name):
    macs = 8 * 8 * 8 * 27 + 4 * 4 * 8 * 36 + 4 * 4 * 4 * 18 + 64 * 16
    assert measured(SAMPLES / name) == ([1, 16], macs)
    assert is_same(compared(SAMPLES / "cnn.safetensors", SAMPLES / name))


def test_a_changed_quantised_weight_is_no_longer_that_of_its_source(tmp_path):
    path = b.copy_sample("network-linear-5", tmp_path) / "Model.mlmodel"
    tensor = max(audit_folder(tmp_path)["tensors"], key=lambda tensor: tensor["count"])
    data = bytearray(path.read_bytes())
    data[tensor["offset"] + 100] ^= 0x80
    path.write_bytes(data)
    assert not is_same(compared(SAMPLES / "cnn.safetensors", path))


def test_a_report_gives_the_specification_version_and_the_converter():
    report = audit_folder(SAMPLES / "network")
    assert (report["format"], report["format_version"], report["producer"]) == (
        "coreml",
        "4",
        "coremltools 9.0",
    )


def test_codes_are_packed_highest_bit_first_across_bytes(tmp_path):
    table = {"numberOfBits": 3, "lookupTableQuantization": {"floatValue": np.arange(8) * 10}}
    weights = {"rawValue": bytes([0b001_010_11, 0b1_0000000]), "quantization": table}
    (tensor,) = audit_folder(save(tmp_path, network([dense(3, 1, weights=weights)], {"x": (3,)})))["tensors"]
    assert (tensor["dtype"], tensor["min"], tensor["max"], tensor["zeros"]) == ("uint3", 10, 70, 0)


def test_the_figures_of_a_large_int8_weight_include_the_offset_of_each_channel(tmp_path):
    codes = np.random.default_rng(0).integers(-127, 128, (64, 512)).astype(np.int8)
    scales, offsets = np.arange(1, 65) / 1024, np.arange(64) + 20.0
    settings = {"numberOfBits": 8, "linearQuantization": {"scale": scales, "bias": offsets}}
    weights = {"int8RawValue": codes.tobytes(), "quantization": settings}
    folder = save(tmp_path, network([dense(512, 64, weights=weights)], {"x": (512,)}))
    (tensor,) = audit_folder(folder)["tensors"]
    values = codes.T * scales + offsets
    assert (tensor["min"], tensor["max"], tensor["zeros"]) == (values.min(), values.max(), 0)
    assert (tensor["mean"], tensor["std"]) == pytest.approx((values.mean(), values.std()))


@pytest.mark.parametrize(
    ("change", "rule", "words"),
    [
        ({"weights": floats(31)}, "weights.shape-mismatch", "has 31 values"),
        ({"weights": {}}, "weights.shape-mismatch", "is empty"),
        ({"hasBias": True, "bias": floats(5)}, "weights.shape-mismatch", "y/bias has 5 values"),
        (
            {"hasBias": True, "bias": {"float16Value": b"\0<" * 4}},
            "graph.invalid-node",
            "float16 and float32",
        ),
        ({"inputChannels": 9, "weights": floats(4, 9)}, "weights.shape-mismatch", "is given 8 features"),
        (
            {"weights": quantised(4, 15, linearQuantization={"scale": [1]})},
            "weights.shape-mismatch",
            "needs 16",
        ),
        (
            {"weights": quantised(9, 36, linearQuantization={"scale": [1]})},
            "weights.shape-mismatch",
            "9 bits",
        ),
        (
            {"weights": quantised(8, 32, linearQuantization={"scale": [1, 1]})},
            "weights.shape-mismatch",
            "2 scales",
        ),
        (
            {"weights": quantised(2, 8, lookupTableQuantization={"floatValue": [1]})},
            "weights.shape-mismatch",
            "need 4",
        ),
        (
            {"weights": quantised(8, 32, linearQuantization={"scale": [0], "bias": [1]})},
            "weights.bad-scale",
            "zero",
        ),
        ({"weights": {"floatValue": [np.nan, *b.normal(31)]}}, "weights.nan", "1 NaN"),
    ],
)
def test_a_weight_that_does_not_fit_its_layer_is_one_error(tmp_path, change, rule, words):
    (error,) = errors(audit_folder(save(tmp_path, network([dense(8, 4, **change)], VECTOR))))
    assert (error["rule"], error["node"]) == (rule, "y")
    assert words in error["message"]


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([layer("sin", "z", "y"), layer("sin", "x", "z")], ["graph.undefined-input"]),
        ([layer("sin"), layer("cos")], ["graph.duplicate-value"]),
        ([layer("sin", "x", "z")], ["graph.missing-output"]),
        ([{"input": ["x"], "output": ["y"]}], ["graph.invalid-node"]),
        ([layer("custom", className="Swish", weights=[floats(3)])], ["graph.unknown-op"]),
        ([layer("sin", "x", "z") | {"name": "a"}, layer("sin", "z", "y") | {"name": "a"}], []),
        ([layer("sin"), layer("copy")], []),
        ([dense(8, 4, weights=quantised(8, 40, linearQuantization={"scale": [0.01]}))], []),
    ],
)
def test_layers_are_judged_as_the_validator_judges_them(tmp_path, layers, expected):
    assert rules(save(tmp_path, network(layers, VECTOR))) == expected


def test_a_value_outlives_a_branch_only_if_both_sides_make_it(tmp_path):
    side = {"layers": [layer("sin")]}
    for sides, expected in (({"elseBranch": side}, []), ({}, ["graph.missing-output"])):
        branch = layer("branch", "x", "", ifBranch=side, **sides)
        assert rules(save(tmp_path, network([branch], {"x": (1,)}))) == expected
    assert rules(SAMPLES / "neuralnetwork-control") == []


def test_an_old_network_sees_its_input_at_rank_5_and_gives_its_output_as_declared(tmp_path):
    layers = [layer("flatten", "x", "flat"), dense(24, 5, "flat")]
    folder = save(tmp_path, network(layers, {"x": (2, 3, 4)}, {"y": (5,)}, exact=False))
    assert measured(folder) == ([5], 120)
    assert graph_of(folder)["nodes"][0]["outputs"][0]["shape"] == [1, 1, 24, 1, 1]


def test_an_old_network_may_turn_a_sequence_of_any_length_into_a_width(tmp_path):
    layers = [
        layer("permute", "x", "wide", axis=(3, 1, 2, 0)),
        layer("flatten", "wide", "flat"),
        dense(40, 2, "flat"),
    ]
    assert rules(save(tmp_path, network(layers, {"x": (4,)}, exact=False))) == []


def test_a_recurrent_layer_has_every_gate_checked_and_counted(tmp_path):
    gates = {f"{gate}GateWeightMatrix": floats(3, 8) for gate in ("update", "reset", "output")}
    gates |= {f"{gate}GateRecursionMatrix": floats(3, 3) for gate in ("update", "reset", "output")}

    def gru(**change):
        only = layer("gru", inputVectorSize=8, outputVectorSize=3, **gates | change)
        return save(tmp_path, network([only], {"x": (7, 1, 8, 1, 1)}))

    assert measured(gru()) == ([1, 1, 3, 1, 1], 7 * 3 * (24 + 9))
    (error,) = errors(audit_folder(gru(resetGateRecursionMatrix=floats(3, 8))))
    assert error["tensor"] == "y/resetGateRecursionMatrix"


def test_a_classifier_makes_its_label_from_the_scores_that_it_names(tmp_path):
    description = b.described(VECTOR, {"label": (), "odds": ()})
    description |= {"predictedFeatureName": "label", "predictedProbabilitiesName": "odds"}
    for scores, expected in (("y", []), ("", []), ("z", ["graph.undefined-input"])):
        body = {"layers": [dense(8, 2)], "arrayInputShapeMapping": 1, "labelProbabilityLayerName": scores}
        model = {"specificationVersion": 4, "description": description, "neuralNetworkClassifier": body}
        assert rules(save(tmp_path, model)) == expected
    assert audit_folder(tmp_path)["summary"]["nodes"] == 1


def test_a_size_that_may_vary_is_unknown_until_it_is_given(tmp_path):
    model = network([dense(8, 4)], VECTOR)
    ranges = [{"lowerBound": 1, "upperBound": -1}, {"lowerBound": 8, "upperBound": 8}]
    model["description"]["input"][0]["type"]["multiArrayType"]["shapeRange"] = {"sizeRanges": ranges}
    assert measured(save(tmp_path, model)) == ([None, 4], None)
    assert measured(tmp_path, x=(3, 8)) == ([3, 4], 96)


def test_stages_of_a_pipeline_may_reuse_names(tmp_path):
    first = network([dense(8, 4, "x", "h"), layer("sin", "h", "y")], VECTOR, {"y": (1, 4)})
    scaler = {
        "specificationVersion": 1,
        "description": b.described({"y": (1, 4)}, {"y": (1, 4)}),
        "scaler": {},
    }
    last = network([dense(4, 2, "y", "h"), layer("sin", "h", "z")], {"y": (1, 4)}, {"z": (1, 2)})
    inner = pipeline([first, scaler], VECTOR, {"y": (1, 4)})
    assert measured(save(tmp_path, pipeline([inner, last], VECTOR, {"z": (1, 2)}))) == ([1, 2], 40)
    assert rules(save(tmp_path, pipeline([last], VECTOR, {"z": (1, 2)}))) == ["graph.undefined-input"]
    first["neuralNetwork"]["layers"].pop()
    assert rules(save(tmp_path, pipeline([first, last], VECTOR, {"z": (1, 2)}))) == ["graph.missing-output"]


def other_kind(folder, **kind):
    return save(
        folder, {"specificationVersion": 1, "description": b.described({"x": (3,)}, {"y": ()}), **kind}
    )


def test_the_numbers_of_a_linear_model_are_measured(tmp_path):
    def linear(row, offset):
        return other_kind(tmp_path, glmRegressor={"weights": [{"value": row}], "offset": offset})

    summary = audit_folder(linear([1, 2, 3], [4]))["summary"]
    assert (summary["parameters"], summary["macs"]) == (4, 3)
    assert rules(linear([1, np.nan, 3], [4])) == ["weights.nan"]
    assert rules(linear([1, 2, 3], [4, 5])) == ["weights.shape-mismatch"]


def test_a_model_that_only_apples_systems_read_says_so(tmp_path):
    (note,) = audit_folder(other_kind(tmp_path, textClassifier={"modelParameterData": b"?"}))["findings"]
    assert (note["rule"], note["severity"]) == ("audit.incomplete", "info")


def test_a_model_without_a_specification_version_fails(tmp_path):
    assert rules(save(tmp_path, network([layer("sin")], VECTOR, specificationVersion=0))) == ["file.corrupt"]


@pytest.mark.parametrize("new", ["nothing", "layer", "kind"])
def test_a_newer_specification_version_is_read_with_a_warning(tmp_path, new):
    last = layer("unheardOf" if new == "layer" else "sin", "h")
    model = network([dense(8, 2, "x", "h"), last], VECTOR, specificationVersion=99)
    if new == "kind":
        del model["neuralNetwork"]
    data = b.encoded(model) + (delimited(9999, b"") if new == "kind" else b"")
    report = audit_folder(write_files(tmp_path, {"Model.mlmodel": data}))
    assert (errors(report), report["findings"][0]["rule"]) == ([], "audit.incomplete")
    assert report["summary"]["parameters"] == (0 if new == "kind" else 16)


def test_a_newer_model_still_fails_for_what_is_known(tmp_path):
    model = network([dense(8, 2, weights=floats(3))], VECTOR, specificationVersion=99)
    assert [error["rule"] for error in errors(audit_folder(save(tmp_path, model)))] == [
        "weights.shape-mismatch"
    ]


def test_a_truncated_file_is_one_error_wherever_it_ends(tmp_path):
    data = b.encoded(network([dense(8, 2, "x", "h"), layer("sin", "h", "y")], VECTOR))
    for size in range(3, len(data)):
        (error,) = audit_folder(write_files(tmp_path, {"Model.mlmodel": data[:size]}))["findings"]
        assert error["rule"] == "file.corrupt", size


def test_a_download_that_stops_inside_weights_is_told_as_such(tmp_path):
    data = (SAMPLES / "network/Model.mlmodel").read_bytes()
    report = audit_folder(write_files(tmp_path, {"Model.mlmodel": data[:4096]}))
    assert [error["cause"] for error in errors(report)] == ["cut-download"]
    ((_, model),) = find_models([tmp_path])
    assert model.problems[0].in_weights


def test_it_is_recognised_by_content_and_takes_no_other_file(tmp_path):
    def matches(data):
        return match(File.at("m", write_files(tmp_path, {"m": data}) / "m"))

    assert matches((SAMPLES / "network/Model.mlmodel").read_bytes()) == "coreml"
    others = [data for name in WRITERS if name in ("onnx", "ort") for data in files_in(name).values()]
    others += [b"\x08\x04\x12" + random.Random(seed).randbytes(300) for seed in range(50)]
    assert not any(map(matches, others))


@pytest.mark.parametrize("name", ["network-linear-5", "neuralnetwork-control"])
def test_damage_ends_in_a_report(name):
    assert_survives_damage(SAMPLES / name, rounds=25)


def test_the_last_state_of_a_recurrent_layer_may_be_left_unused_as_the_converter_leaves_it(tmp_path):
    weights = {"weightMatrix": floats(3, 8), "recursionMatrix": floats(3, 3)}
    rnn = layer("simpleRecurrent", "x", "y h", inputVectorSize=8, outputVectorSize=3, **weights)
    layers = [rnn, layer("squeeze", "h", "state", axes=(3, 4))]
    assert rules(save(tmp_path, network(layers, {"x": (7, 1, 8, 1, 1)}))) == []
    assert graph_of(tmp_path)["nodes"][1]["outputs"][0]["shape"] == [1, 1, 3]
    layers.append(layer("sin", "y", "unused"))
    assert rules(save(tmp_path, network(layers, {"x": (7, 1, 8, 1, 1)}))) == ["graph.dead-node"]


def test_an_output_that_a_later_layer_reads_keeps_its_rank(tmp_path):
    layers = [layer("squeeze", "x", "y", axes=(0,)), dense(8, 2, "y", "z")]
    model = network(layers, {"x": ()}, {"y": (3, 4, 8), "z": ()}, exact=False)
    model["neuralNetwork"]["imageInputShapeMapping"] = 1
    model["description"]["input"][0]["type"] = {"imageType": {"height": 4, "width": 8}}
    assert rules(save(tmp_path, model)) == []


def test_every_type_of_layer_with_arbitrary_settings_ends_in_a_report(tmp_path, seed=0):
    rng = random.Random(seed)
    inputs = {f"x{rank}": (2, 4, 8, 4, 2)[:rank] for rank in range(1, 6)}
    layers = [
        layer(
            kind,
            " ".join(rng.sample([*inputs], rng.choice((0, 1, 1, 1, 2)))),
            kind,
            **b.arbitrary(rng, message),
        )
        for kind, message in b.fields_of("NeuralNetworkLayer")
        if message.endswith("Params") and not kind.startswith(("branch", "loop"))
    ]
    report = audit_folder(save(tmp_path, network(layers, inputs, {"sin": ()})))
    assert_no_crash(report)
    assert report["summary"]["nodes"] == len(layers) > 150
