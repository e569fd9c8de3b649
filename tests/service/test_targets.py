import re

from click.testing import CliRunner

import weighbridge
from cli.commands import weighbridge as command
from tests.audit.needing import from_1_18, from_1_19, onnx_file
from tests.auditing import write_files
from tests.servers import ADMIN_TOKEN, unique
from tests.service.test_scopes import browser_of
from tests.service.uploads import under


def messages(audit):
    return [found["message"] for found in audit["findings"]]


def test_an_uploads_targets_add_to_a_stored_policy_reuse_the_analysis_and_outlast_a_rerun(service):
    model, files = unique(), from_1_19(count=2)
    first = service.audit(files, model=model)
    stored = service.api.put(f"/models/{model}/policy", content='targets = ["onnxruntime@1.18"]')
    stored.raise_for_status()
    audit = service.audit(
        files, model=model, target=["onnxruntime@1.17", "onnxruntime@1.19"], policy="targets = []"
    )
    again = service.api.post(f"/audits/{audit['id']}/rerun", params={"wait": 60}).json()
    assert (first["verdict"], audit["verdict"], audit["analysis_reused"]) == ("pass", "fail", True)
    named = [re.search(r"; (.*\d)\. ", message)[1] for message in messages(audit)]
    assert named == ["the policy names 1.18", "the target is 1.17"]
    assert messages(again) == messages(audit)


def test_an_unknown_target_is_refused_wherever_it_is_given(service):
    model, policy = service.audit(onnx_file())["model"], 'targets = ["onnxruntime@1.2"]'
    for reply in (
        service.upload(onnx_file(), target="onnxruntime@1.2"),
        service.upload(onnx_file(), policy=policy),
        service.api.put(f"/models/{model}/policy", content=policy),
        service.api.get("/targets", params={"require": "onnxruntime@1.17,onnxruntime@1.2"}),
        service.api.get("/targets/models", params={"target": "onnxruntime@1.2"}),
    ):
        assert (reply.status_code, "Known: 1.16 to" in reply.json()["detail"]) == (422, True), reply.url


def test_a_stored_report_has_runs_on_as_it_was_judged(service):
    nan = onnx_file("Add", weight=[[1, 2], [3, float("nan")]])
    audit = service.audit(under(a=from_1_18(), b=nan))
    report = service.get(f"/audits/{audit['id']}/report")
    assert [m["runs_on"] and m["runs_on"][0]["oldest"] for m in (report, *report["parts"])] == [
        None,
        "1.18.0",
        None,
    ]


def test_the_inventory_and_the_pages_say_what_stops_working(service):
    team = unique("team")
    released = service.audit(from_1_19(), model=f"{team}-a")
    service.api.put(
        f"/models/{team}-a/aliases/production", json={"audit_id": released["id"]}
    ).raise_for_status()
    latest = service.audit(onnx_file(), model=f"{team}-a")
    service.audit(onnx_file(), model=f"{team}-b")
    service.audit(from_1_18())
    token = service.new_token("read", models=[f"{team}-*"])["token"]

    answer = service.client(token).get("/targets/models", params={"target": "onnxruntime@1.17"}).json()
    assert (answer["release"], answer["counts"]) == ("1.17.3", {"loads": 1, "unknown": 0, "refused": 1})
    (model,) = answer["items"]
    assert [(v["audit"]["id"], v["latest"], v["aliases"], v["reason"]) for v in model["versions"]] == [
        (released["id"], False, ["production"], "Trilu on bool"),
        (latest["id"], True, [], None),
    ]

    browser = browser_of(service, token)
    for query, shown in (("", ["a"]), ("&outcome=loads", ["b"]), ("&outcome=loads&alias=production", [])):
        page = browser.get(f"/?target=onnxruntime@1.17{query}").text
        assert re.findall(rf">{team}-(\w)</a>", page) == shown
    assert '"onnxruntime@1.17"' in browser.get("/choices").text
    assert "Trilu on bool sets the bound" in browser.get(f"/audits/{released['id']}").text
    assert "Now also runs on onnxruntime 1.16 to 1.18" in browser.get(f"/audits/{latest['id']}/compare").text


def test_a_client_sends_its_targets_and_leaves_it_to_the_server_to_know_them(service, tmp_path):
    folder = write_files(tmp_path / "out", from_1_18(count=7))
    (tmp_path / "next.toml").write_text('targets = ["onnxruntime@9.9"]')
    for arguments in (["--target", "onnxruntime@9.9"], ["--policy", str(tmp_path / "next.toml")]):
        done = CliRunner(env={"WEIGHBRIDGE_TOKEN": ADMIN_TOKEN}).invoke(
            command, ["upload", str(folder), "--model", unique(), "--url", service.url, *arguments]
        )
        assert done.exit_code == 2
        assert "refused the request" in done.stderr
        assert "onnxruntime@9.9 is not a known release" in done.stderr
        assert "Sent" not in done.stderr
    result = weighbridge.upload(
        folder, model=unique(), targets="onnxruntime@1.17", url=service.url, token=ADMIN_TOKEN
    )
    (report,) = result.reports
    assert (result.verdict, report.policy.targets) == ("fail", ("onnxruntime@1.17",))
    assert (report.runs_on[0].oldest, report.runs_on[0].reason) == ("1.18.0", "IR version 10")
