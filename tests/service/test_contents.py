import csv
import hashlib
import io
from urllib.parse import quote

import numpy as np
import pytest

from audit.exports import FORMS, Subject, render
from tests.servers import Receiver, eventually, unique
from tests.service.uploads import cut, halved, noise, sound, tensors, zipped

MARKUP = "=<script>alert(1)</script>"


def rerun(client, audit, **options):
    return client.post(f"/audits/{audit['id']}/rerun", params={"wait": 60}, **options)


@pytest.mark.parametrize("form", [form for form in FORMS if form != "json"])
def test_the_report_comes_in_each_form(service, form):
    audit = service.audit(cut(layer=MARKUP), version='2 "é"')
    reply = service.api.get(f"/audits/{audit['id']}/report", params={"format": form})
    assert reply.headers["Content-Type"].split(";")[0] == FORMS[form].media_type
    assert (
        reply.headers["Content-Disposition"] == f"inline; filename={audit['model']}-2_e{FORMS[form].suffix}"
    )
    if form == "cyclonedx":
        (component,) = reply.json()["components"]
        assert (component["name"], component["version"]) == (audit["model"], audit["version"])
    else:
        report = service.get(f"/audits/{audit['id']}/report")
        assert reply.text == render(
            form, [Subject(report, "", audit["model"], audit["version"], audit["url"])]
        )


def test_the_html_report_can_run_nothing_in_our_origin(service):
    route = f"/audits/{service.audit(cut(layer=MARKUP))['id']}/report"
    reply = service.api.get(route, params={"format": "html"})
    assert ("<script" in reply.text, "&lt;script&gt;" in reply.text) == (False, True)
    policy = reply.headers["Content-Security-Policy"]
    assert policy.startswith("sandbox ")
    assert "default-src 'none'" in policy
    assert not any(word in policy for word in ("allow-scripts", "allow-same-origin", "script-src"))
    assert service.api.get(route, params={"format": "pdf"}).status_code == 422


def test_the_tensor_table_is_whole_and_holds_no_formula(service):
    arrays = {f"w{number:02}": np.full(4, number, np.float32) for number in range(60)}
    audit = service.audit(tensors(**arrays, **{MARKUP: np.ones(2, np.float32)}))
    reply = service.api.get(f"/audits/{audit['id']}/tensors", params={"format": "csv"})
    rows = {row["name"]: row for row in csv.DictReader(io.StringIO(reply.text))}
    assert reply.headers["Content-Type"] == "text/csv; charset=utf-8"
    assert (set(rows), rows["w59"]["mean"]) == ({*arrays, f"'{MARKUP}"}, "59.0")


def test_the_very_file_is_served_as_an_attachment(service):
    files = {f'out/"é" 100%/{path}': data for path, data in sound().items()}
    files |= {"page.html": MARKUP.encode(), "empty": b""}
    route = f"/audits/{service.audit(files)['id']}/files"
    assert {file["path"] for file in service.get(route)["items"]} == set(files)
    for path, data in files.items():
        reply = service.api.get(f"{route}/{quote(path)}")
        assert (reply.content, reply.headers["Content-Type"]) == (data, "application/octet-stream")
        assert reply.headers["Content-Disposition"].startswith("attachment")
        assert reply.headers["ETag"] == f'"{hashlib.sha256(data).hexdigest()}"'
    assert service.api.get(f"{route}/net.bin").status_code == 404


def test_a_download_can_be_resumed_or_skipped(service):
    data = noise("download", 400_000).tobytes()
    route = f"/audits/{service.audit({'weights': data})['id']}/files/weights"
    rest = service.api.get(route, headers={"Range": "bytes=700001-"})
    assert (rest.status_code, rest.content) == (206, data[700_001:])
    assert service.api.get(route, headers={"If-None-Match": rest.headers["ETag"]}).status_code == 304
    assert service.api.get(route, headers={"Range": f"bytes={len(data)}-"}).status_code == 416
    assert service.api.head(route).headers["Content-Length"] == str(len(data))


def test_values_are_decoded_and_limited(service):
    audit = service.audit({"model.zip": zipped(halved())})
    (tensor,) = service.get(f"/audits/{audit['id']}/tensors")["items"]
    route = f"/audits/{audit['id']}/tensors/values"
    for limit in (3, 3, 10_000):
        found = service.get(route, name=tensor["name"], limit=limit)
        assert found["values"] == [(1 + index) / 8 for index in range(32)][:limit]
    assert (found["dtype"], found["count"]) == ("float16", 32)
    assert service.api.get(route, params={"name": "other"}).status_code == 404
    assert service.api.get(route, params={"name": tensor["name"], "limit": 10_001}).status_code == 422
    assert "model.zip" in service.api.get(f"/audits/{audit['id']}/files/model.zip/net.bin").json()["detail"]


def test_values_that_json_lacks_are_strings(service):
    audit = service.audit(tensors(odd=np.array([np.nan, -np.inf, 1], np.float32)))
    assert service.get(f"/audits/{audit['id']}/tensors/values", name="odd")["values"] == ["nan", "-inf", 1]


def test_removed_content_is_gone_and_the_report_stays(service):
    files = tensors(weight=noise(unique()))
    audit, digest = service.audit(files), hashlib.sha256(files["model.safetensors"]).hexdigest()
    (service.data_dir / "blobs" / digest[:2] / digest).unlink()
    route = f"/audits/{audit['id']}"
    replies = [
        service.api.get(f"{route}/{part}")
        for part in ("files/model.safetensors", "tensors/values?name=weight")
    ]
    assert [reply.status_code for reply in (*replies, rerun(service.api, audit))] == [410] * 3
    assert service.api.head(f"/blobs/{digest}").status_code == 404
    assert service.get(f"{route}/report")["verdict"] == "pass"


def test_a_limited_token_reaches_no_content_of_another_model(service):
    files = tensors(weight=noise(unique()))
    hidden, ours = service.audit(files), service.audit(files)
    limited = service.client_with("upload", models=[ours["model"]])

    def statuses(audit):
        parts = ("files", "files/model.safetensors", "tensors/values?name=weight")
        replies = [*(limited.get(f"/audits/{audit['id']}/{part}") for part in parts), rerun(limited, audit)]
        return {reply.status_code for reply in replies}

    assert (statuses(hidden), statuses(ours)) == ({404}, {200})


def test_a_rerun_is_judged_by_todays_waivers_and_keeps_the_first_audit(service):
    first = service.audit(sound(), version="rc", commit="abc", branch="main", policy="max_parameters = 1")
    assert first["verdict"] == "fail"
    waiver = {"rule": first["findings"][0]["rule"], "reason": "known"}
    service.api.post(f"/models/{first['model']}/waivers", json=waiver).raise_for_status()
    second, retried = (rerun(service.api, first, headers={"Idempotency-Key": "1"}).json() for _ in range(2))
    assert (second["verdict"], second["rerun_of_id"], retried["id"]) == ("pass", first["id"], second["id"])
    assert all(
        second[name] == first[name] for name in ("model", "version", "commit", "branch", "policy_source")
    )
    assert service.get(f"/audits/{first['id']}") == first | {"superseded_by_id": second["id"]}
    assert service.get(f"/models/{first['model']}")["latest"]["id"] == second["id"]
    assert service.audit(sound(), model=first["model"])["baseline_id"] == second["id"]
    assert rerun(service.client_with("read"), first).status_code == 403


def test_the_rerun_of_an_old_version_keeps_its_place_in_history(service):
    model = unique()
    with Receiver() as receiver:
        webhook = service.add_webhook(receiver, ["gate.recovered"], models=[model])
        first, second, third, broken = (service.audit(f, model=model) for f in (*[sound()] * 3, cut()))
        again = rerun(service.api, rerun(service.api, second).json()).json()
        assert (again["verdict"], again["baseline_id"], again["rerun_of_id"]) == (
            "pass",
            first["id"],
            second["id"],
        )
        assert service.get(f"/models/{model}")["latest"]["id"] == broken["id"]
        fixed = service.audit(sound(), model=model)
        assert fixed["baseline_id"] == third["id"]
        deliveries = service.get(f"/webhooks/{webhook['id']}/deliveries")["items"]
        assert [delivery["audit_id"] for delivery in deliveries] == [fixed["id"]]
        eventually(lambda: receiver.received)
