"""The releases that load a model. Each expectation was seen on the real interpreter of those releases."""

import zipfile

import numpy as np
import pytest

from audit.support import Support
from parsers.runtimes import RUNTIMES
from tests.auditing import analyses_of, write_files
from tests.parsers.targets import refusals
from tests.parsers.tflite.builders import SAMPLES, Net, dense, normal, scales
from tools.tflite_profiles.trials import running_trials

GELU = {0: np.int8(127), 3: 150}


def dense_in_version(version):
    net = dense(normal(4, 8))
    net.codes[0][2] = version
    return net


def int8_dense(*weight_scales, version=4):
    net = Net(1, 8, dtype="int8", fields=scales(0.1))
    weights = net.constant("w", np.arange(16, dtype=np.int8).reshape(2, 8), scales(*weight_scales))
    net.apply("FULLY_CONNECTED", [0, weights, -1], (1, 2), dtype="int8", fields=scales(0.1))
    net.codes[0][2] = version
    return net


@pytest.mark.parametrize(("version", "before", "first"), [(10, "2.12", "2.13"), (12, "2.16", "2.17")])
def test_an_operator_needs_the_release_that_registers_its_version(tmp_path, version, before, first):
    (error,) = refusals(dense_in_version(version).save(tmp_path), f"tflite@{before}")
    assert error["message"].startswith(f"FULLY_CONNECTED version {version} needs tflite {first};")
    assert error["node"] == "fully_connected0"
    assert ("_disable_per_channel_" in error["hint"]) == (version == 12)
    assert not refusals(tmp_path, f"tflite@{first}")


def test_litert_counts_its_releases_apart(tmp_path):
    dense_in_version(12).save(tmp_path)
    assert not refusals(tmp_path, "ai-edge-litert@1.0")
    (error,) = refusals(dense_in_version(14).save(tmp_path), "ai-edge-litert@1.4")
    assert error["message"].startswith("FULLY_CONNECTED version 14 needs ai-edge-litert 2.")
    assert not refusals(tmp_path, "ai-edge-litert@2.4")


def test_an_operator_code_counts_though_nothing_uses_it(tmp_path):
    net = dense(normal(4, 8))
    net.codes.append(GELU)
    (error,) = refusals(net.save(tmp_path), "tflite@2.7")
    assert error["message"].startswith("The operator GELU needs tflite 2.8;")
    assert "No operator uses this entry" in error["hint"]
    assert not refusals(tmp_path, "tflite@2.8")


def test_versions_need_not_start_at_one():
    profile = RUNTIMES["tflite"].profile()
    refusing = [len(list(profile.refusals(("operator", 130, "BROADCAST_TO", v, True)))) for v in (1, 2)]
    assert refusing == [len(profile.releases()), 0]


def test_a_custom_operator_is_left_to_the_application(tmp_path):
    net = Net(1, 4)
    net.apply("Mine", [0], (1, 4))
    assert not refusals(net.save(tmp_path), "tflite@2.7")


def test_int8_dense_layers_with_a_scale_per_channel_are_wrong_before_2_10(tmp_path):
    (error,) = refusals(int8_dense(0.1, 0.2).save(tmp_path), "tflite@2.9")
    assert error["message"].startswith(
        "FULLY_CONNECTED on int8 with int8 weights and a scale per channel needs tflite 2.10;"
    )
    assert "loads the model" in error["message"]
    assert not refusals(tmp_path, "tflite@2.10")
    assert not refusals(int8_dense(0.1).save(tmp_path), "tflite@2.9")


def test_a_layer_whose_version_is_refused_gets_no_second_error(tmp_path):
    (error,) = refusals(int8_dense(0.1, 0.2, version=12).save(tmp_path), "tflite@2.9")
    assert error["message"].startswith("FULLY_CONNECTED version 12 ")


def test_a_tensor_of_a_newer_type_is_refused(tmp_path):
    net = dense(normal(4, 8))
    net.tensor("spare", (2,), "int4")
    (error,) = refusals(net.save(tmp_path), "tflite@2.10")
    assert error["message"].startswith("The tensor type int4 needs tflite 2.11;")


def test_each_model_in_a_task_has_its_own_needs(tmp_path):
    with zipfile.ZipFile(tmp_path / "both.task", "w") as task:
        for version in (1, 12):
            task.writestr(f"version{version}.tflite", dense_in_version(version).written())
    firsts = [Support(RUNTIMES["tflite"], each["needs"]).loading()[0] for each in analyses_of(tmp_path)]
    assert firsts == ["2.7.0", "2.17.0"]


def test_a_truncated_model_states_no_needs(tmp_path):
    write_files(tmp_path, {"model.tflite": (SAMPLES / "two-signatures.tflite").read_bytes()[:-40]})
    assert analyses_of(tmp_path)[0]["needs"] is None


def test_the_model_of_each_trial_is_refused_by_the_releases_that_failed_it(tmp_path):
    """So the parser and the tool mean the same by a fact, and no trial fails everywhere."""
    for trial in {trial.fact: trial for trial in running_trials()}.values():
        (analysis,) = analyses_of(write_files(tmp_path, {"model.tflite": trial.model}))
        for runtime in (RUNTIMES["tflite"], RUNTIMES["ai-edge-litert"]):
            failed = set().union(*dict(runtime.profile().table.facts(f"{trial.fact} ")).values())
            support = Support(runtime, analysis["needs"])
            assert set(support.releases) - set(support.loading()) == failed, trial.fact
        assert support.loading(), trial.fact
