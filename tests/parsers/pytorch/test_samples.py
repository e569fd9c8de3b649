"""Files that torch wrote, against the figures that torch gives for them."""

import json

import pytest

from parsers.paths import find_models
from tests.auditing import audit_folder, errors
from tests.parsers.pytorch.builders import SAMPLES, sample

FIGURES = json.loads((SAMPLES / "figures.json").read_text())
WARNINGS = {
    "meta.pt": ["audit.incomplete"],
    "subclasses.pt": ["security.unknown-class"],
    "custom-module.pt": ["security.unknown-class"],
}


def model_of(folder):
    ((_, model),) = find_models([folder])
    return model


@pytest.mark.parametrize("file", FIGURES)
def test_report_agrees_with_torch(tmp_path, file):
    expected = FIGURES[file]
    report = audit_folder(
        sample(tmp_path, file), **{k: tuple(v) for k, v in expected.get("inputs", {}).items()}
    )

    assert [f["rule"] for f in report["findings"] if f["severity"] != "info"] == WARNINGS.get(file, [])
    tensors = {tensor["name"]: tensor for tensor in report["tensors"]}
    for name, figures in expected["tensors"].items():
        for key, value in figures.items():
            close = pytest.approx(value, rel=1e-5, abs=1e-7) if isinstance(value, float) else value
            assert tensors[name][key] == close, (name, key)
    if "outputs" in expected:
        assert [output["shape"] for output in report["summary"]["outputs"]] == expected["outputs"]
    if "macs" in expected:
        assert report["summary"]["macs"] == expected["macs"]


@pytest.mark.parametrize("file", ["views.pt", "cnn-module.pt", "custom-module.pt", "lstm-scripted.pt"])
def test_tied_tensors_are_listed_once_under_their_first_path(tmp_path, file):
    report = audit_folder(sample(tmp_path, file))

    assert {tensor["name"] for tensor in report["tensors"]} == set(FIGURES[file]["tensors"])


def test_settings_of_a_packed_convolution_are_attributes_and_no_tensor(tmp_path):
    model = model_of(sample(tmp_path, "int8-frozen.pt"))

    (node,) = [node for node in model.graph.nodes if node.op == "quantized::conv2d"]
    assert (node.setting("stride"), node.setting("padding")) == ((2, 2), (1, 1))
    assert "int16" not in {tensor.dtype for tensor in model.tensors}


def test_optimizer_state_has_the_role_of_state(tmp_path):
    roles = {tensor.name: tensor.role for tensor in model_of(sample(tmp_path, "training.pt")).tensors}

    assert roles["model.weight"] == "weight"
    assert {role for name, role in roles.items() if name.startswith("adam.")} == {"state"}


def test_frozen_constants_take_their_role_and_node_from_their_use(tmp_path):
    model = model_of(sample(tmp_path, "cnn-frozen.pt"))

    (node,) = [node for node in model.graph.nodes if node.op == "aten::linear"]
    assert [(w.name, w.tensor.role, w.tensor.node) for w in node.weights] == [
        ("weight", "weight", node.name),
        ("bias", "bias", node.name),
    ]


def test_nodes_are_named_by_module_path_and_hold_their_weights(tmp_path):
    nodes = {node.name: node for node in model_of(sample(tmp_path, "transformer-traced.pt")).graph.nodes}

    node = nodes["decoder.layers.0.linear1"]
    assert node.weight("weight").tensor.name == "decoder.layers.0.linear1.weight"
    assert nodes["decoder.layers.0/relu"].inputs == node.outputs


def test_every_form_of_the_language_is_followed(tmp_path):
    graph = model_of(sample(tmp_path, "language.pt")).graph

    nodes = {node.name: node for inner in graph.walk() for node in inner.nodes}
    assert [value.name for value in graph.inputs] == ["x", "steps", "extra"]
    assert [value.name for value in graph.outputs] == ["output.0.0", "output.0.1", "output.1.x"]
    assert nodes["heads.from"].weight("bias").tensor.name == "heads.from.bias"
    assert nodes["restored"].weight("other").tensor.name == "restored.table"
    assert [[node.op for node in arm.nodes] for arm in nodes["CallMethod"].graphs] == [
        ["aten::relu"],
        ["aten::tanh"],
    ]
    assert nodes["cat"].inputs[0] in nodes["Loop"].outputs
    assert {"aten::softplus", "aten::sigmoid", "aten::erf"} <= {node.op for node in nodes.values()}


def test_input_that_a_scripted_check_refuses_is_an_error(tmp_path):
    report = audit_folder(sample(tmp_path, "int8.pt"), input=(3, 10, 9))

    (error,) = errors(report)
    assert error["rule"] == "graph.shape-conflict"
    assert "Input shape must be" in error["message"]


def test_pickled_state_dict_is_refused_and_its_tensors_are_listed(tmp_path):
    report = audit_folder(sample(tmp_path, "dumped.pkl"))

    (error,) = errors(report)
    assert "torch.storage._load_from_bytes" in error["message"]
    assert [(tensor["name"], tensor["shape"]) for tensor in report["tensors"]] == [("weight", [4, 6])]
