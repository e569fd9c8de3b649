"""The systems that load a Core ML model. The versions are those in the comments of Apple's Model.proto."""

import pytest

from parsers.runtimes import RUNTIMES
from tests.parsers.coreml.builders import MODEL, copy_sample, dense, described, network, save
from tests.parsers.targets import refusals


def small(version):
    return network([dense(3, 2)], {"x": (3,)}, specificationVersion=version)


def pipeline(*models):
    description = described({"x": (3,)}, {"y": ()})
    return {"specificationVersion": 1, "description": description, "pipeline": {"models": models}}


@pytest.mark.parametrize(
    ("version", "before", "first"),
    [
        (2, "ios@11", "ios@11.2"),
        (3, "macos@10.13.2", "macos@10.14"),
        (4, "macos@10.14", "macos@10.15"),
        (5, "macos@10.15", "macos@11"),
        (8, "ios@16", "ios@17"),
        (9, "macos@14", "macos@15"),
        (10, "ios@18", "ios@26"),
    ],
)
def test_a_specification_version_needs_the_system_that_brought_it(tmp_path, version, before, first):
    (error,) = refusals(save(tmp_path, small(version)), before)
    assert error["message"].startswith(
        f"Core ML specification version {version} needs {first.replace('@', ' ')};"
    )
    assert not refusals(tmp_path, first)


def test_each_stage_of_nested_pipelines_counts(tmp_path):
    save(tmp_path, pipeline(pipeline(small(5))))
    (error,) = refusals(tmp_path, "ios@13")
    assert 'minimum_deployment_target=coremltools.target.iOS13, convert_to="neuralnetwork"' in error["hint"]
    assert not refusals(tmp_path, "ios@14")


def test_a_package_is_judged_by_its_model_unless_that_is_truncated(tmp_path):
    copy_sample("program-int4", tmp_path)
    (error,) = refusals(tmp_path, "macos@14")
    assert "`minimum_deployment_target=coremltools.target.macOS14`" in error["hint"]
    (tmp_path / MODEL).write_bytes((tmp_path / MODEL).read_bytes()[:-9])
    assert [error["rule"] for error in refusals(tmp_path, "macos@14")] == ["file.corrupt"]


@pytest.mark.parametrize(
    ("name", "meanings"),
    [
        (
            "ios",
            {"17.4": "17", "17.0.1": "17", "11": "11", "11.4": "11.2", "26.1": "26", "19": None, "10": None},
        ),
        ("macos", {"10.13": "10.13", "10.13.6": "10.13.2", "10.15.7": "10.15", "14.2": "14", "10": None}),
    ],
)
def test_a_version_means_the_last_change_to_core_ml_in_its_major_release(name, meanings):
    assert {version: RUNTIMES[name].profile().release_for(version) for version in meanings} == meanings
