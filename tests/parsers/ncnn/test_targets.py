"""The releases that run a model. Each expectation was seen on the real wheels of those releases."""

from pathlib import Path

import ncnn
import pytest

from audit.support import Support
from parsers.runtimes import RUNTIMES
from parsers.runtimes.ncnn import NCNN, TABLE
from tests.auditing import analyses_of
from tests.parsers.ncnn.builders import CLASSIFIER, write_model
from tests.parsers.targets import refusals
from tools.fact_tables import recorded
from tools.ncnn_profiles.facts import facts_of, reference_results
from tools.ncnn_profiles.trials import trials

ATTENTION = "MultiHeadAttention 0=32 1=2 2=1024"


def one_layer(folder, layer, **options):
    op, _, settings = layer.partition(" ")
    return write_model(folder, ("Input x 0 1 x", f"{op} layer 1 1 x y {settings}"), **options)


def loading(folder):
    (analysis,) = analyses_of(folder)
    return Support(RUNTIMES["ncnn"], analysis["needs"]).loading()


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    ("layer", "before", "statement", "is_silent"),
    [
        ("RMSNorm 0=4", "20240410", "The layer RMSNorm needs ncnn 20240820", False),
        ('Reshape 6="0w,-1"', "20241226", "A setting that is a string needs ncnn 20250428", False),
        ("UnaryOp 0=18", "20230517", "UnaryOp round (type 18) needs ncnn 20230816", True),
        ("BinaryOp 0=12 1=1 2=2.0", "20260114", "BinaryOp fmod (type 12) needs ncnn 20260526", True),
        ("Gemm 5=1 8=2 9=4 18=2", "20240820", "Gemm with int8 weights needs ncnn 20241226", True),
        (
            f"{ATTENTION} 6=1.0",
            "20240410",
            "MultiHeadAttention with a scale of its own (id 6) needs ncnn 20240820",
            True,
        ),
    ],
)
def test_a_layer_or_setting_needs_the_release_that_brought_it(
    tmp_path, binary, layer, before, statement, is_silent
):
    (error,) = refusals(one_layer(tmp_path, layer, binary=binary), f"ncnn@{before}")
    assert error["message"].startswith(f"{statement};")
    assert ("loads the model" in error["message"]) == is_silent
    assert error["node"].endswith("_1" if binary else "layer")
    assert loading(tmp_path)[0] == statement.split()[-1]


@pytest.mark.parametrize(
    "layer",
    [
        f"{ATTENTION} 3=32 4=32 6=2.500000e-01",
        "Crop -23309=1,1 -23310=1,3",
        "Clip 0=0 1=6.0",
        "BinaryOp 0=2 1=1 2=0",
        "ReLU 30=1,4,1,1",
        "Reduction 1=0 -23303=1,-1 5=1",
        "ArgMax",
        "Mine 0=1",
    ],
)
def test_what_changes_nothing_or_is_left_to_the_application_passes_everywhere(tmp_path, layer):
    assert loading(one_layer(tmp_path, layer)) == list(NCNN.releases())


def test_floats_of_a_binary_graph_are_not_taken_for_integers(tmp_path):
    assert loading(one_layer(tmp_path, "Clip 0=0.0 1=6.0", binary=True)) == list(NCNN.releases())


def test_a_setting_that_was_dropped_is_refused_by_later_releases(tmp_path):
    (error,) = refusals(one_layer(tmp_path, "ExpandDims 1=1"), "ncnn@20260114")
    assert error["message"].startswith(
        "ExpandDims with flags in place of axes was dropped after ncnn 20250916;"
    )


def test_bfloat16_weights_are_found_in_the_weights_file(tmp_path):
    (error,) = refusals(write_model(tmp_path, storage="bfloat16"), "ncnn@20260526")
    assert error["message"].startswith("A weight in bfloat16 needs ncnn 20261020;")
    assert error["node"] == "conv1"
    assert loading(write_model(tmp_path, storage="float16")) == list(NCNN.releases())


def test_a_graph_with_missing_layers_states_no_needs(tmp_path):
    graph = write_model(tmp_path) / "model.param"
    graph.write_text(graph.read_text().replace(CLASSIFIER[-1], ""))
    assert analyses_of(tmp_path)[0]["needs"] is None


def test_a_release_is_named_by_its_tag_or_its_wheel():
    spellings = ("20260113", "20260114", "1.0.20260114", "20260115")
    assert [NCNN.release_for(version) for version in spellings] == ["20260114"] * 3 + [None]


def test_the_model_of_each_trial_is_refused_by_the_releases_that_failed_it(tmp_path):
    """So the parser and the tool mean the same by a fact."""
    for number, (name, trial) in enumerate(trials().items()):
        trial.write(tmp_path / str(number))
        failed = set().union(*dict(TABLE.facts(f"{name} ")).values())
        if name == "syntax text-2017 header":
            assert failed == set(TABLE.releases)
        refusing = set(TABLE.releases) - set(loading(tmp_path / str(number)))
        assert failed <= refusing, name
        # What came with this trial's setting may also be needed, but nothing later.
        assert not failed or max(failed) == max(refusing), name


def test_the_table_has_what_the_installed_runtime_does():
    release, folder = NCNN.release_for(ncnn.__version__), Path(ncnn.__file__).parents[1]
    assert release, "Add the installed release with `make ncnn-profiles`."
    assert facts_of(folder, reference_results(folder)) == recorded(TABLE)[release]
