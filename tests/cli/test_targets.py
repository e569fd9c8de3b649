import json

import pytest
from click.testing import CliRunner

import weighbridge
from cli.commands import weighbridge as command
from parsers.runtimes import RUNTIMES
from tests.audit.needing import from_1_19, onnx_file
from tests.auditing import write_files
from tests.service.uploads import noise, tensors, under


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cut = {"model.onnx": from_1_19()["model.onnx"][:-20]}
    nowhere = onnx_file("Erf", 16)
    write_files(
        tmp_path, under(new=from_1_19(ir=10), cut=cut, nowhere=nowhere, weights=tensors(w=noise("w")))
    )
    return lambda line: CliRunner(env={"GITHUB_STEP_SUMMARY": None}).invoke(command, line.split())


def test_without_a_path_it_lists_the_runtimes(run):
    listed = json.loads(run("targets --format json").stdout)["runtimes"]
    assert [runtime["name"] for runtime in listed] == list(RUNTIMES)
    assert "1.16, 1.17," in run("targets").stdout
    assert "1.16.0, 1.16.1," in run("targets --all").stdout


def test_it_says_why_each_other_release_refuses_a_model(run):
    done = run("targets new weights")
    assert done.exit_code == 0
    assert "not on   1.16 to 1.18: Trilu on bool, at node trilu0." in done.stdout
    assert "not on   1.16 to 1.17: IR version 10." in done.stdout
    assert "There are no targets for the format safetensors." in done.stdout
    (model,) = json.loads(run("targets new --format json").stdout)["models"]
    assert (model["entry"], model["runs_on"][0]["oldest"]) == ("new/model.onnx", "1.19.0")
    assert [(cause["reason"], cause["releases"][-1]) for cause in model["refusals"]] == [
        ("Trilu on bool", "1.18.1"),
        ("IR version 10", "1.17.3"),
    ]


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("targets cut", 1, "`weighbridge check` gives the whole report"),
        ("targets nowhere", 1, "no known release of onnxruntime"),
        ("targets absent", 2, "does not exist"),
        (
            "check new --target onnxruntime@1.19 --target onnxruntime@1.20",
            0,
            "onnxruntime@1.19, onnxruntime@1.20",
        ),
        ("check new --target onnxruntime@1.18 --target onnxruntime@1.20", 1, "the target is 1.18"),
        ("check new --target onnxruntime@1.2", 2, "not a known release"),
    ],
)
def test_exit_codes(run, line, status, words):
    done = run(line)
    assert (done.exit_code, words in " ".join(done.output.split())) == (status, True), done.output


def test_the_python_api_takes_targets(run):
    result = weighbridge.check("new", targets=["onnxruntime@1.18"])
    assert [found.rule for found in result.findings if not result] == ["target.unsupported"]
