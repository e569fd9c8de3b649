import json

import pytest

from audit.bundles import judge_upload
from audit.diff import diff
from audit.diff.runtimes import runs_on_changes
from audit.exports import FORMS, changes, render
from audit.judgement import judge
from audit.policy import parse_policy
from audit.runs_on import summarised
from tests.audit.needing import from_1_18, from_1_19, onnx_file, support, upload_of
from tests.service.uploads import noise, tensors, under

NAN = [[1, 2], [float("nan"), 4]]


@pytest.mark.parametrize(
    ("refusing", "bounds", "text"),
    [
        ({}, ("1.16.0", "1.21.1", None), "onnxruntime 1.16 to 1.21, which is every known release"),
        (
            {"Gelu": "1.16", "Erf": "1.16 1.17"},
            ("1.18.0", "1.21.1", "Erf"),
            "onnxruntime 1.18 to 1.21; Erf sets the bound",
        ),
        (
            {"The layer Erf": "1.16"},
            ("1.17.0", "1.21.1", "The layer Erf"),
            "onnxruntime 1.17 to 1.21; the layer Erf sets the bound",
        ),
        ({"Erf": "1.16.0"}, ("1.16.1", "1.21.1", "Erf"), "onnxruntime 1.16.1 to 1.21; Erf sets the bound"),
        (
            {"Erf": "1.2"},
            ("1.16.0", "1.19.2", None),
            "onnxruntime 1.16 to 1.19; Erf rules out 1.20 to 1.21; nothing before 1.16 is known",
        ),
        (
            {"Erf": "1.16", "Gelu": "1.19"},
            ("1.17.0", "1.21.1", "Erf"),
            "onnxruntime 1.17 to 1.18 and 1.20 to 1.21; Erf sets the bound; Gelu rules out 1.19",
        ),
        (
            {"Erf": "1."},
            (None, None, "Erf"),
            "no known release of onnxruntime; Erf rules out 1.21, the newest",
        ),
    ],
)
def test_runs_on_gives_bounds_gaps_and_reasons(refusing, bounds, text):
    found = summarised(support(**refusing))
    assert ((found["oldest"], found["newest"], found["reason"]), found["text"]) == (bounds, text)


def test_nothing_is_claimed_of_a_broken_model(tmp_path):
    whole = onnx_file("Add", weight=[[1, 2], [3, 4]])
    broken = {
        "truncated": {"model.onnx": whole["model.onnx"][:-30]},
        "invalid": onnx_file("Add"),
        "nan": onnx_file("Add", weight=NAN),
    }
    assert judge(upload_of(tmp_path / "whole", whole))["runs_on"][0]["oldest"] == "1.16.0"
    for name, files in broken.items():
        assert judge(upload_of(tmp_path / name, files))["runs_on"] is None, name
        bundle = judge_upload(upload_of(tmp_path / f"{name}s", under(a=whole, b=files)))
        assert [bool(model["runs_on"]) for model in (bundle, *bundle["parts"])] == [False, True, False], name


def test_a_waiver_accepts_bad_values_and_cannot_make_a_model_load(tmp_path):
    waiving = parse_policy('[rules]\n"weights.nan" = "off"\n"graph.invalid-node" = "off"', "")
    nan = judge(upload_of(tmp_path / "a", onnx_file("Add", weight=NAN)), waiving)
    invalid = judge(upload_of(tmp_path / "b", onnx_file("Add")), waiving)
    assert (nan["verdict"], invalid["verdict"]) == ("pass", "pass")
    assert (nan["runs_on"][0]["oldest"], invalid["runs_on"]) == ("1.16.0", None)


def test_a_bundle_runs_where_all_its_parts_do(tmp_path):
    report = judge_upload(upload_of(tmp_path, under(a=from_1_19(), b=from_1_18(), c=tensors(w=noise("w")))))
    oldest = [[entry["oldest"] for entry in model["runs_on"]] for model in (report, *report["parts"])]
    assert oldest == [["1.19.0"], ["1.19.0"], ["1.18.0"], []]
    assert "needs" not in json.dumps(report)


@pytest.mark.parametrize("form", FORMS)
def test_each_export_gives_runs_on_and_opens_a_report_without_it(tmp_path, form):
    for name, files in {"one": from_1_18(), "two": under(a=from_1_18(), b=from_1_19())}.items():
        report = judge_upload(upload_of(tmp_path / name, files))
        assert "; IR version 10 sets the bound" in render(form, [report]) or (name, form) == ("two", "junit")
        for model in (report, *report.get("parts", ())):
            del model["runs_on"]
        del report["policy"]["targets"]
        assert "sets the bound" not in render(form, [report])


def test_a_diff_says_when_the_bound_rose_or_fell(tmp_path):
    old, new = judge(upload_of(tmp_path / "a", onnx_file())), judge(upload_of(tmp_path / "b", from_1_18()))
    rose, fell = diff(old, new), diff(new, old)
    text = "Now needs onnxruntime 1.18 for IR version 10, and no longer runs on 1.16 to 1.17"
    assert rose["runs_on"] == [
        {"runtime": "onnxruntime", "before": "1.16.0", "after": "1.18.0", "narrowed": True, "text": text}
    ]
    assert text in rose["answer"]
    assert text in changes.as_markdown(rose, "")
    assert not fell["runs_on"][0]["narrowed"]
    assert "Now also runs on onnxruntime 1.16 to 1.17" in changes.as_text(fell, "")
    del old["runs_on"]
    assert diff(old, new)["runs_on"] == diff(new, old)["runs_on"] == []


@pytest.mark.parametrize(
    ("before", "after", "texts"),
    [
        ({}, {"Erf": "1.19"}, ["No longer runs on onnxruntime 1.19, because of Erf"]),
        ({"Erf": "1.16"}, {"Erf": "1."}, ["No longer runs on onnxruntime 1.17 to 1.21, because of Erf"]),
        ({"Erf": "1.16"}, {"Gelu": "1.16"}, []),
        ({"up_to": "1.19"}, {"Erf": "1.2"}, []),
        ({"up_to": "1.19"}, {"Erf": "1.19 1.2"}, ["No longer runs on onnxruntime 1.19, because of Erf"]),
    ],
)
def test_a_diff_counts_the_releases_that_both_reports_knew(before, after, texts):
    old, new = (
        {"files": [{"sha256": name}], "runs_on": [summarised(support(**side))]}
        for name, side in (("a", before), ("b", after))
    )
    assert [change["text"] for change in runs_on_changes(old, new)] == texts
    assert runs_on_changes(old, {**new, "files": old["files"]}) == []
