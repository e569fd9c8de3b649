"""The expected weights and shapes are those of the same layers in TF.js 4.22.0."""

import numpy as np
import pytest

from tests.auditing import audit_folder, graph_of
from tests.parsers.tfjs.builders import (
    convnet_layers,
    convnet_weights,
    dense_weights,
    entry,
    floats,
    functional,
    input_layer,
    layer,
    only_error,
    rules,
    sequential,
    write_convnet,
    write_model,
)

IMAGE, STEPS = (9, 10, 4), (7, 5)
CONV = {"filters": 5, "kernel_size": [3, 2], "strides": [2, 2], "use_bias": False}
RNN = {"units": 3, "use_bias": False}
SIMPLE = {"kernel": (5, 3), "recurrent_kernel": (3, 3)}
CELLS = layer("StackedRNNCells", "stack", cells=[layer("SimpleRNNCell", name, **RNN) for name in "ab"])


def write_layer(folder, kind, config, shape, weights):
    topology = functional("net", [input_layer("x", *shape), layer(kind, "y", ["x"], **config)], ["x"], ["y"])
    return write_model(folder, topology, {f"y/{name}": floats(*size) for name, size in weights.items()})


def with_settings(index, **settings):
    layers = convnet_layers()
    layers[index]["config"].update(settings)
    return layers


def tower(name, *calls):
    layers = [input_layer("in", None, 4), layer("Dense", "inner", ["in"], units=3)]
    return functional(name, layers, ["in"], ["inner"], *calls)


CASES = [
    ("Dense", {"units": 3}, STEPS, {"kernel": (5, 3), "bias": (3,)}, [7, 3], 7 * 15),
    ("Conv1D", {**CONV, "kernel_size": [3], "strides": [2]}, STEPS, {"kernel": (3, 5, 5)}, [3, 5], 3 * 75),
    ("Conv2D", {**CONV, "padding": "same"}, IMAGE, {"kernel": (3, 2, 4, 5)}, [5, 5, 5], 25 * 120),
    (
        "Conv2D",
        {**CONV, "data_format": "channels_first"},
        IMAGE,
        {"kernel": (3, 2, 9, 5)},
        [5, 4, 2],
        8 * 270,
    ),
    ("Conv2DTranspose", CONV, IMAGE, {"kernel": (3, 2, 5, 4)}, [19, 20, 5], 90 * 120),
    (
        "DepthwiseConv2D",
        {"kernel_size": 3, "depth_multiplier": 2},
        IMAGE,
        {"depthwise_kernel": (3, 3, 4, 2), "bias": (8,)},
        [7, 8, 8],
        56 * 72,
    ),
    (
        "SeparableConv2D",
        {**CONV, "depth_multiplier": 2},
        IMAGE,
        {"depthwise_kernel": (3, 2, 4, 2), "pointwise_kernel": (1, 1, 8, 5)},
        [4, 5, 5],
        20 * 88,
    ),
    (
        "LSTM",
        {"units": 3},
        STEPS,
        {"kernel": (5, 12), "recurrent_kernel": (3, 12), "bias": (12,)},
        [3],
        7 * 96,
    ),
    (
        "GRU",
        {**RNN, "return_sequences": True},
        STEPS,
        {"gru_cell/kernel": (5, 9), "gru_cell/recurrent_kernel": (3, 9)},
        [7, 3],
        7 * 72,
    ),
    (
        "Bidirectional",
        {"layer": layer("SimpleRNN", "r", **RNN)},
        STEPS,
        {f"{way}_r/{name}": size for way in ("forward", "backward") for name, size in SIMPLE.items()},
        [6],
        7 * 48,
    ),
    (
        "RNN",
        {"cell": CELLS},
        STEPS,
        {f"RNNCell_0/{name}": size for name, size in SIMPLE.items()}
        | {f"RNNCell_1/{name}": (3, 3) for name in SIMPLE},
        [3],
        7 * 42,
    ),
    (
        "ConvLSTM2D",
        {"filters": 2, "kernel_size": [3, 3], "use_bias": False},
        (6, *IMAGE),
        {"kernel": (3, 3, 4, 8), "recurrent_kernel": (3, 3, 2, 8)},
        [7, 8, 2],
        6 * 56 * 432,
    ),
    ("TimeDistributed", {"layer": layer("Dense", "d", **RNN)}, STEPS, {"kernel": (5, 3)}, [7, 3], 7 * 15),
    ("Embedding", {"input_dim": 9, "output_dim": 2}, (6,), {"embeddings": (9, 2)}, [6, 2], 0),
    (
        "BatchNormalization",
        {"axis": [1], "scale": False},
        STEPS,
        dict.fromkeys(("beta", "moving_mean", "moving_variance"), (7,)),
        [7, 5],
        0,
    ),
    ("LayerNormalization", {"axis": [1, 2]}, STEPS, {"gamma": (7, 5), "beta": (7, 5)}, [7, 5], 0),
    ("PReLU", {"shared_axes": [1, 2]}, IMAGE, {"alpha": (1, 1, 4)}, [*IMAGE], 0),
    ("MaxPooling2D", {"pool_size": [3, 2]}, IMAGE, {}, [3, 5, 4], 0),
    ("GlobalAveragePooling1D", {}, STEPS, {}, [5], 0),
    ("ZeroPadding2D", {"padding": [[0, 1], [2, 2]]}, IMAGE, {}, [10, 14, 4], 0),
    ("Cropping2D", {"cropping": [[0, 1], [2, 2]]}, IMAGE, {}, [8, 6, 4], 0),
    ("UpSampling2D", {"size": [2, 3]}, IMAGE, {}, [18, 30, 4], 0),
    ("Reshape", {"target_shape": [-1, 8]}, IMAGE, {}, [45, 8], 0),
    ("Permute", {"dims": [2, 1]}, STEPS, {}, [5, 7], 0),
    ("RepeatVector", {"n": 3}, (4,), {}, [3, 4], 0),
]


@pytest.mark.parametrize(
    ("kind", "config", "given", "weights", "shape", "macs"), CASES, ids=[c[0] for c in CASES]
)
def test_a_layer_gives_its_shape_and_cost(tmp_path, kind, config, given, weights, shape, macs):
    report = audit_folder(write_layer(tmp_path, kind, config, given, weights), x=(2, *given))
    assert report["findings"] == []
    assert (report["summary"]["outputs"][0]["shape"], report["summary"]["macs"]) == ([2, *shape], 2 * macs)


@pytest.mark.parametrize("case", [case for case in CASES if case[3]], ids=lambda case: case[0])
def test_every_size_of_every_weight_is_checked(tmp_path, case):
    kind, config, given, weights, *_ = case
    for name, size in weights.items():
        for axis in range(len(size)):
            wrong = {**weights, name: (*size[:axis], size[axis] + 1, *size[axis + 1 :])}
            error = only_error(write_layer(tmp_path, kind, config, given, wrong))
            assert (error["rule"], error["node"], error["tensor"]) == (
                "weights.shape-mismatch",
                "y",
                f"y/{name}",
            )


@pytest.mark.parametrize(
    "topology",
    [
        sequential("net", convnet_layers()),
        {"class_name": "Sequential", "config": convnet_layers()},
        {"keras_version": "2.1.4", "model_config": sequential("net", convnet_layers())},
    ],
)
def test_a_sequential_is_read_in_each_of_its_forms(tmp_path, topology):
    report = audit_folder(write_model(tmp_path, topology, convnet_weights()))
    assert (report["findings"], report["format_version"], report["summary"]["nodes"]) == (
        [],
        "layers-model",
        4,
    )
    assert report["summary"]["inputs"] == [
        {"name": "conv_input", "dtype": "float32", "shape": [None, 8, 8, 1]}
    ]
    assert report["summary"]["outputs"] == [{"name": "scores", "dtype": "float32", "shape": [None, 3]}]


def test_a_shared_layer_counts_once_costs_each_call_and_may_feed_itself(tmp_path):
    layers = [input_layer("x", 4), layer("Dense", "twice", ["x"], ["twice"], units=4)]
    write_model(tmp_path, functional("net", layers, ["x"], [["twice", 1, 0]]), dense_weights("twice", 4, 4))
    report = audit_folder(tmp_path, x=(1, 4))
    assert report["findings"] == []
    assert [report["summary"][key] for key in ("nodes", "parameters", "macs")] == [2, 20, 32]


def test_a_nested_model_is_laid_out_at_each_call_with_the_shapes_that_it_is_given(tmp_path):
    layers = [input_layer("a", 2, 4), input_layer("b", 5, 4), tower("tower", ["a"], ["b"])]
    layers.append(layer("Concatenate", "both", [["tower", 1, 0], ["tower", 2, 0]], axis=1))
    write_model(tmp_path, functional("net", layers, ["a", "b"], ["both"]), dense_weights("inner", 4, 3))
    report = audit_folder(tmp_path, a=(1, 2, 4), b=(1, 5, 4))
    assert report["findings"] == []
    assert (report["summary"]["outputs"][0]["shape"], report["summary"]["macs"]) == ([1, 7, 3], 7 * 12)
    assert report["summary"]["ops"] == {"InputLayer": 3, "Dense": 1, "Functional": 1, "Concatenate": 1}
    assert "tower#2/inner" in [node["name"] for node in graph_of(tmp_path)["nodes"]]


def test_a_model_may_start_a_sequential_or_be_applied_to_each_step(tmp_path):
    write_model(tmp_path / "first", sequential("net", [tower("tower")]), dense_weights("inner", 4, 3))
    steps = layer("TimeDistributed", "steps", layer=tower("tower"), batch_input_shape=[2, 6, 5, 4])
    write_model(tmp_path / "steps", sequential("net", [steps]), dense_weights("inner", 4, 3))
    for name, shape, macs in (("first", [None, None, 3], None), ("steps", [2, 6, 5, 3], 60 * 12)):
        report = audit_folder(tmp_path / name)
        summary = report["summary"]
        assert (report["findings"], summary["outputs"][0]["shape"], summary["macs"]) == ([], shape, macs)


def test_shared_models_that_multiply_without_end_are_past_a_limit(tmp_path):
    inner = layer("ReLU", "leaf", ["in"])
    for depth in range(30):
        inner = functional(f"m{depth}", [input_layer("in", 4), inner], ["in"], ["in"], ["in"], ["in"])
    assert only_error(write_model(tmp_path, inner))["rule"] == "file.limit"


@pytest.mark.parametrize(
    ("calls", "output", "rule"),
    [
        (["b"], "b", "graph.cycle"),
        (["gone"], "b", "graph.undefined-input"),
        ([["x", 1, 0]], "b", "graph.undefined-input"),
        ([["x", 0, 1]], "b", "graph.undefined-input"),
        (["x"], "gone", "graph.missing-output"),
    ],
)
def test_a_broken_edge_is_one_error(tmp_path, calls, output, rule):
    layers = [input_layer("x", 4), layer("Dense", "a", calls, units=4), layer("ReLU", "b", ["a"])]
    write_model(tmp_path, functional("net", layers, ["x"], [output]), dense_weights("a", 4, 4))
    assert rules(tmp_path) == [("error", rule)]


@pytest.mark.parametrize(
    ("kind", "config"), [("Add", {}), ("Concatenate", {"axis": 1}), ("Dot", {"axes": 2})]
)
def test_inputs_that_cannot_be_merged_conflict(tmp_path, kind, config):
    layers = [input_layer("a", 2, 4), input_layer("b", 2, 5), layer(kind, "y", ["a", "b"], **config)]
    write_model(tmp_path, functional("net", layers, ["a", "b"], ["y"]))
    assert rules(tmp_path) == [("error", "graph.shape-conflict")]


def test_a_changed_setting_is_one_error_and_not_another_in_the_next_layer(tmp_path):
    error = only_error(write_convnet(tmp_path, with_settings(2, units=13)))
    assert (
        error["message"] == "hidden (Dense) stores hidden/kernel as [144, 12], but its settings need [?, 13]."
    )


@pytest.mark.parametrize(
    ("weights", "rule", "tensor"),
    [
        ({"hidden/bias": None}, "weights.missing", "hidden/bias"),
        ({"hidden/bias": None, "hidden/offset": floats(12)}, "weights.missing", "hidden/bias"),
        ({"old/kernel": floats(2, 2)}, "weights.unused", "old/kernel"),
        ({"hidden/bias": np.zeros(12, np.int32)}, "graph.invalid-node", "hidden/bias"),
    ],
)
def test_weights_that_the_loader_cannot_assign_are_one_error(tmp_path, weights, rule, tensor):
    stored = {name: value for name, value in (convnet_weights() | weights).items() if value is not None}
    error = only_error(write_convnet(tmp_path, weights=stored))
    assert (error["rule"], error["tensor"]) == (rule, tensor)


def test_a_model_without_a_manifest_would_run_on_random_weights(tmp_path):
    error = only_error(write_model(tmp_path, sequential("net", convnet_layers())))
    assert error["rule"] == "weights.missing" and "random weights" in error["hint"]


def test_the_weights_of_a_layer_that_no_output_needs_are_refused(tmp_path):
    layers = [input_layer("x", 4), layer("Dense", "idle", ["x"], units=2), layer("ReLU", "y", ["x"])]
    topology = functional("net", layers, ["x"], ["y"])
    assert rules(write_model(tmp_path / "bare", topology)) == [("warning", "graph.dead-node")]
    assert (
        "idle" in only_error(write_model(tmp_path / "stored", topology, dense_weights("idle", 4, 2)))["hint"]
    )


def test_optimizer_state_belongs_to_no_layer(tmp_path):
    fields, data = entry("hidden/bias/m", np.zeros(12, np.float32))
    weights = convnet_weights() | {fields["name"]: (fields | {"group": "optimizer"}, data)}
    report = audit_folder(write_convnet(tmp_path, weights=weights))
    assert (report["findings"], report["tensors"][-1]["role"]) == ([], "state")


def test_weights_may_be_numbered_instead_of_named(tmp_path):
    weights = {n.replace("kernel", "0").replace("bias", "1"): v for n, v in convnet_weights().items()}
    assert rules(write_convnet(tmp_path, weights=weights)) == []


def test_two_layers_of_one_name_are_one_error(tmp_path):
    layers = [*convnet_layers(), layer("Dense", "scores", units=3)]
    assert rules(write_convnet(tmp_path, layers)) == [("error", "graph.duplicate-node")]


def test_an_unknown_class_warns_and_keeps_the_weights_under_its_name(tmp_path):
    layers = convnet_layers()
    layers[2]["class_name"] = "MultiHeadAttention"
    assert rules(write_convnet(tmp_path, layers)) == [("warning", "graph.unknown-op")]
    assert audit_folder(tmp_path)["tensors"][2]["node"] == "hidden"


@pytest.mark.parametrize(
    "settings", [{"activation": "silu"}, {"kernel_regularizer": {"class_name": "L2", "config": {}}}]
)
def test_an_unknown_object_in_the_settings_warns(tmp_path, settings):
    assert rules(write_convnet(tmp_path, with_settings(2, **settings))) == [("warning", "graph.unknown-op")]


@pytest.mark.parametrize(
    "settings", [{"filters": "many"}, {"strides": [0, 1]}, {"padding": "full"}, {"batch_input_shape": None}]
)
def test_settings_that_tfjs_refuses_are_invalid(tmp_path, settings):
    error = only_error(write_convnet(tmp_path, with_settings(0, **settings)))
    assert (error["rule"], error["node"]) == ("graph.invalid-node", "conv")


def test_a_gru_with_reset_after_is_invalid(tmp_path):
    weights = {"kernel": (5, 9), "recurrent_kernel": (3, 9), "bias": (2, 9)}
    write_layer(tmp_path, "GRU", {"units": 3, "reset_after": True}, STEPS, weights)
    assert "reset_after" in only_error(tmp_path)["message"]


def test_dropout_warns_only_when_called_in_training_mode(tmp_path):
    dropout = layer("Dropout", "y", ["x"], rate=0.5)
    topology = functional("net", [input_layer("x", 4), dropout], ["x"], ["y"])
    assert rules(write_model(tmp_path, topology)) == []
    dropout["inbound_nodes"][0][0][3]["training"] = True
    assert rules(write_model(tmp_path, topology)) == [("warning", "graph.training-op")]


def test_a_keras_3_model_is_one_error_and_still_a_graph(tmp_path):
    dense = layer("Dense", "y", units=2)
    tensor = {"class_name": "__keras_tensor__", "config": {"shape": [None, 4], "keras_history": ["x", 0, 0]}}
    dense["inbound_nodes"] = [{"args": [tensor], "kwargs": {}}]
    topology = functional("net", [layer("InputLayer", "x", batch_shape=[None, 4]), dense], ["x"], ["y"])
    assert "Keras 3" in only_error(write_model(tmp_path, topology, dense_weights("net/y", 4, 2)))["message"]
    assert audit_folder(tmp_path)["summary"]["outputs"][0]["shape"] == [None, 2]


def test_edges_go_by_the_outer_name_and_weights_by_the_name_in_the_config(tmp_path):
    renamed = layer("Dense", "old", ["x"], units=3) | {"name": "new"}
    topology = functional("net", [input_layer("x", 4), renamed], ["x"], ["new"])
    assert rules(write_model(tmp_path, topology, dense_weights("old", 4, 3))) == []


@pytest.mark.parametrize(
    "odd",
    [
        layer("ReLU", "my layer", ["x"]),
        layer("Softmax", "y", ["x"], axis=1),
        layer("Add", "y", ["x"]),
        layer("ReLU", "y", []),
    ],
)
def test_a_layer_that_tfjs_cannot_make_or_run_is_invalid(tmp_path, odd):
    write_model(tmp_path, functional("net", [input_layer("x", 2, 4), odd], ["x"], [odd["name"]]))
    assert only_error(tmp_path)["rule"] == "graph.invalid-node"


def test_a_grouped_convolution_says_why_its_kernel_does_not_fit(tmp_path):
    write_layer(tmp_path, "Conv2D", {**CONV, "filters": 4, "groups": 2}, IMAGE, {"kernel": (3, 2, 2, 4)})
    assert "no grouped convolution" in only_error(tmp_path)["message"]


def test_output_from_a_later_call_has_the_name_of_its_layer(tmp_path):
    layers = [input_layer("x", 3), layer("Dense", "twice", ["x"], ["twice"], units=3)]
    write_model(tmp_path, functional("net", layers, ["x"], [["twice", 1, 0]]), dense_weights("twice", 3, 3))

    report = audit_folder(tmp_path)

    assert [output["name"] for output in report["summary"]["outputs"]] == ["twice"]
    assert [node["name"] for node in graph_of(tmp_path)["nodes"]] == ["x", "twice#1", "twice"]
    assert report["findings"] == []


def test_batch_shape_does_not_start_a_sequential_model(tmp_path):
    topology = sequential("net", [layer("Dense", "y", units=2, batch_shape=[None, 4])])

    error = only_error(write_model(tmp_path, topology, dense_weights("y", 4, 2)))

    assert (error["rule"], error["node"]) == ("graph.invalid-node", "y")
