"""The result types of the Python API against the JSON documents that they mirror."""

import copy
import dataclasses
import json
import pickle
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints

import pytest
from typing_extensions import is_typeddict

import weighbridge
from audit.diff import Diff, diff
from audit.report import Report
from tests.audit.models import report_of, tensor
from weighbridge._loading import load


def mismatches(ours, theirs, path):
    """Where the API's type cannot hold what the document's type allows."""
    origin, arguments = get_origin(theirs), get_args(theirs)
    if is_typeddict(theirs):
        known = get_type_hints(ours)
        for name, kind in get_type_hints(theirs).items():
            yield from (
                mismatches(known[name], kind, f"{path}.{name}") if name in known else [f"{path}.{name}"]
            )
        if ours.__name__ not in weighbridge.__all__:
            yield f"{path} is not exported"
    elif (origin in (Union, UnionType) and len(arguments) == 2 and NoneType in get_args(ours)) or (
        origin,
        get_origin(ours),
    ) == (list, tuple):
        yield from mismatches(get_args(ours)[0], arguments[0], path)
    elif (origin, get_origin(ours)) == (dict, Mapping):
        yield from mismatches(get_args(ours)[1], arguments[1], path)
    elif ours is str and (origin is Literal or (isinstance(theirs, type) and issubclass(theirs, str))):
        pass
    elif ours != theirs:
        yield f"{path}: {ours} is not {theirs}"


@pytest.mark.parametrize(("ours", "theirs"), [(weighbridge.Report, Report), (weighbridge.Diff, Diff)])
def test_the_result_types_have_every_field_with_its_type(ours, theirs):
    assert list(mismatches(ours, theirs, ours.__name__)) == []


@pytest.fixture
def report():
    return json.loads(json.dumps(report_of(tensors=[tensor("w", [1.0, float("nan"), 3.0])])))


def as_json(result):
    return json.loads(json.dumps(dataclasses.asdict(result)))


def test_no_value_of_a_report_or_a_diff_is_lost(report):
    for finding in report["findings"]:
        finding.setdefault("cause", None)
        finding["parts"] = ["a.onnx"]
    report["tensors"][0]["part"], report["parts"] = "a.onnx", []
    report["policy"] |= {"pattern": "prod-*", "ignored": ["team-policy"]}
    assert as_json(load(weighbridge.Report, report)) == report
    changes = diff(report_of(tensors=[tensor("w", [1.0, 2.0, 5.0])]), report) | {
        "text": "DIFF",
        "failures": [],
    }
    assert as_json(load(weighbridge.Diff, changes)) == changes


def test_a_report_of_an_older_server_loads(report):
    for name in ("cause", "graph", "waived_until"):
        report["findings"][0].pop(name, None)
    del report["tensors"][0]["graph"], report["summary"]["function_ops"], report["files"]
    loaded = load(weighbridge.Report, report)
    assert (loaded.findings[0].rule, loaded.findings[0].cause) == ("weights.nan", None)
    assert (loaded.tensors[0].graph, loaded.summary.function_ops, loaded.files) == (None, {}, ())


def test_a_report_of_a_newer_server_loads(report):
    expected = load(weighbridge.Report, report)
    for document in (report, report["summary"], report["findings"][0], report["tensors"][0]["histogram"]):
        document["added_later"] = [{"a": 1}]
    assert load(weighbridge.Report, report) == expected


def test_what_is_no_report_raises_error():
    with pytest.raises(weighbridge.Error, match="cannot read"):
        load(weighbridge.Report, {"tensors": 3})


def test_a_result_is_frozen_throughout_and_can_be_copied(report):
    result = load(weighbridge.Result, {"verdict": "fail", "reports": [report], "text": "FAIL\n"})
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.findings[0].waived = True
    with pytest.raises(TypeError, match="read-only"):
        result.reports[0].summary.ops["Conv"] = 1
    assert {result, pickle.loads(pickle.dumps(result)), copy.deepcopy(result)} == {result}


def test_every_public_name_has_a_docstring_of_its_own():
    public = [getattr(weighbridge, name) for name in weighbridge.__all__ if name != "__version__"]
    assert [
        item for item in public if (item.__doc__ or item.__name__ + "(").startswith(item.__name__ + "(")
    ] == []
