"""An upload with several models, and a model's companions, through the API and the webhooks."""

import json

import numpy as np
import pytest

import weighbridge
from service.api.reports import ReportDocument
from tests.servers import Receiver, unique
from tests.service.uploads import cut, noise, sound, tensors, under
from weighbridge._loading import load
from workers.chat import chat_body
from workers.events import MAX_BODY_BYTES, event_body

A, B, HEAD = "a/net.param", "b/net.param", "head/model.safetensors"


@pytest.fixture(scope="module")
def audit(service):
    head = tensors(w=np.full(8, np.nan, np.float32))
    files = under(a=sound(), b=sound(outputs=6, start=100), head=head) | {"README.md": b"Notes"}
    return service.audit(files)


def test_several_models_are_one_audit_with_parts(service, audit):
    assert (audit["format"], audit["verdict"], audit["parameters"]) == ("bundle", "fail", 32 + 48 + 8)
    report = service.get(f"/audits/{audit['id']}/report")
    assert {part["entry"]: (part["format"], part["verdict"]) for part in report["parts"]} == {
        A: ("ncnn", "pass"),
        B: ("ncnn", "pass"),
        HEAD: ("safetensors", "fail"),
    }
    assert [found["id"] for found in service.get(f"/models/{audit['model']}/history")["items"]] == [
        audit["id"]
    ]
    assert audit["id"] in [found["id"] for found in service.get("/audits", format="bundle")["items"]]


def test_the_report_is_as_the_openapi_document_says(service, audit):
    report = service.get(f"/audits/{audit['id']}/report")
    assert ReportDocument.model_validate(report).model_dump() == report


def test_the_python_api_gives_the_parts(service, audit):
    report = load(weighbridge.Report, service.get(f"/audits/{audit['id']}/report"))
    assert [(part.entry, part.summary.parameters) for part in report.parts] == [(A, 32), (B, 48), (HEAD, 8)]
    assert (report.findings[0].parts, report.tensors[0].part) == ((HEAD,), A)


def test_findings_and_tensors_are_listed_by_part(service, audit):
    route = f"/audits/{audit['id']}"
    assert service.get(f"{route}/findings", part=A)["items"] == []
    assert [f["rule"] for f in service.get(f"{route}/findings", part=HEAD)["items"]] == ["weights.nan"]
    assert [(t["file"], t["count"]) for t in service.get(f"{route}/tensors", part=B)["items"]] == [
        ("b/net.bin", 48)
    ]
    assert (
        len(service.api.get(f"{route}/tensors", params={"part": B, "format": "csv"}).text.splitlines()) == 2
    )
    for what in ("findings", "tensors", "graph"):
        assert service.api.get(f"{route}/{what}", params={"part": "c"}).status_code == 404


def test_a_name_that_two_parts_have_needs_its_part(service, audit):
    route = f"/audits/{audit['id']}"
    name = service.get(f"{route}/tensors", part=A)["items"][0]["name"]
    firsts = [
        service.get(f"{route}/tensors/values", name=name, part=part, limit=1)["values"] for part in (A, B)
    ]
    assert firsts == [[1 / 8], [100 / 8]]
    assert service.get(f"{route}/tensors/values", name="w", limit=1)["values"] == ["nan"]
    assert [service.get(f"{route}/graph", part=part)["outputs"][0]["shape"][-1] for part in (A, B)] == [4, 6]
    for path, query in (("tensors/values", {"name": name}), ("graph", {})):
        reply = service.api.get(f"{route}/{path}", params=query)
        assert (reply.status_code, f"{A}, {B}" in reply.text) == (422, True)
    assert service.api.get(f"{route}/graph", params={"part": HEAD}).status_code == 404


def test_every_file_is_kept_with_its_use(service, audit):
    files = {f["path"]: (f["role"], f["parts"]) for f in service.get(f"/audits/{audit['id']}/files")["items"]}
    assert (len(files), files["b/net.bin"], files["README.md"]) == (6, ("model", [B]), ("kept", []))
    assert service.api.get(f"/audits/{audit['id']}/files/README.md").content == b"Notes"


def test_a_model_is_related_to_a_bundle_that_has_it_as_a_part(service):
    shared = tensors(w=noise(unique()))
    alone, whole = service.audit(shared), service.audit(under(a=sound(), b=shared))
    (relative,) = service.get(f"/audits/{alone['id']}/related")["items"]
    assert (relative["audit"]["id"], relative["share"]) == (whole["id"], 1)


def test_a_part_that_is_gone_fails_unless_entry_passed_it_over(service):
    files = under(a=sound(), b=sound(outputs=6))
    fields = {"model": service.audit(files)["model"], "policy": "max_shrink_percent = 5", "branch": "try"}
    assert service.audit(files, entry=A, **fields)["verdict"] == "pass"
    (finding,) = service.audit(under(a=sound()), **fields)["findings"]
    assert (finding["rule"], finding["severity"], finding["file"]) == ("policy.max-shrink", "error", B)


def test_a_hint_from_history_is_about_the_files_of_its_own_part(service):
    model = service.audit(under(a=sound(), b=sound(outputs=6)))["model"]
    (finding,) = service.audit(under(a=sound(start=9), b=cut(outputs=6)), model=model)["findings"]
    assert finding["parts"] == [B]
    assert finding["hint"].startswith("net.param is the same as in version 1, but net.bin has changed.")


def test_webhooks_and_slack_name_the_parts(service):
    model = unique()
    with Receiver() as receiver:
        service.add_webhook(receiver, ["gate.failed"], models=[model])
        service.audit(under(a=sound(), b=cut()), model=model)
        (received,) = receiver.wait_for(1)
    data = received.event["data"]
    assert [(part["entry"], part["verdict"]) for part in data["parts"]] == [(B, "fail"), (A, "pass")]
    assert (data["parts_total"], data["parts_failed"], data["findings"][0]["parts"]) == (2, 1, [B])
    assert f"1 of 2 parts fails: `{B}`" in json.loads(chat_body("slack", received.body.decode()))["text"]


def test_a_body_stays_small_however_many_parts_there_are():
    entries = [f"{number}{'é' * 900}" for number in range(1000)]
    parts = [{"entry": entry, "format": "onnx", "verdict": "fail"} for entry in entries]
    body = event_body("gate.failed", {"parts": parts}, [{"message": "Shared", "parts": entries}])
    data = json.loads(body)["data"]
    assert len(body) < MAX_BODY_BYTES
    assert data["parts"][0]["entry"].startswith("0é")
    assert data["findings"][0]["parts"][0].startswith("0é")


def test_audits_are_filtered_by_branch_and_pull_request(service):
    branch = unique()
    push, pull = (
        service.audit(sound(), branch=branch, pull_request=flag)["id"] for flag in ("false", "true")
    )
    for query, ids in (
        ({}, [pull, push]),
        ({"pull_request": True}, [pull]),
        ({"pull_request": False}, [push]),
    ):
        assert [found["id"] for found in service.get("/audits", branch=branch, **query)["items"]] == ids
