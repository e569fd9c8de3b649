"""`weighbridge reaudit`, and what `upload` says under a pattern's policy, against a real service."""

import json

import pytest
from click.testing import CliRunner

from cli.commands import weighbridge
from cli.status import ModelFailed
from tests.auditing import write_files
from tests.servers import ADMIN_TOKEN, unique
from tests.service.uploads import sound


@pytest.fixture
def run(service):
    def invoke(*arguments):
        variables = {"WEIGHBRIDGE_URL": service.url, "WEIGHBRIDGE_TOKEN": ADMIN_TOKEN}
        done = CliRunner().invoke(weighbridge, list(map(str, arguments)), env=variables)
        assert done.exception is None or isinstance(done.exception, SystemExit | ModelFailed), done.exception
        return done

    return invoke


def test_a_verdict_that_turns_to_fail_exits_1_and_no_change_0(service, run):
    team = unique("team")
    audit = service.audit(sound(), model=f"{team}-a")
    service.api.put(f"/policies/{team}-*", content="max_bytes = 1").raise_for_status()
    dry = run("reaudit", f"{team}-*", "--dry-run")
    assert isinstance(dry.exception, ModelFailed)
    assert dry.stdout.startswith(f"FAIL     {team}-a@1 (latest), was pass\n         policy.max-bytes: ")
    assert "Dry run of 1 upload: 1 would change." in dry.stdout

    real = json.loads(run("reaudit", f"{team}-*", "--format", "json").stdout)
    (change,) = real["changes"]
    assert (change["audit_id"], real["skipped"], real["errored"]) == (audit["id"], [], [])
    assert service.get(f"/models/{team}-a")["latest"]["id"] == change["rerun_id"]
    again = run("reaudit", f"{team}-*")
    assert (again.exit_code, "0 changed, 1 unchanged." in again.stdout) == (0, True)
    ended = run("reaudit", "--cancel", real["id"], "--format", "json")
    assert (ended.exit_code, json.loads(ended.stdout)["status"]) == (0, "done")


def test_an_upload_that_cannot_be_judged_exits_2_and_dropped_files_0(service, run):
    audit = service.audit(sound(layer=unique()))
    files = service.get(f"/audits/{audit['id']}/files")["items"]
    sha256 = next(file["sha256"] for file in files if file["path"] == "net.param")
    blob = service.data_dir / "blobs" / sha256[:2] / sha256
    blob.unlink()
    dropped = run("reaudit", audit["model"])
    assert (dropped.exit_code, dropped.stdout.split()[0]) == (0, "SKIPPED")
    blob.write_bytes(b"short")
    damaged = run("reaudit", audit["model"])
    assert (damaged.exit_code, damaged.stdout.split()[0]) == (2, "ERRORED")


def test_no_pattern_a_bad_one_and_one_that_matches_nothing_exit_2(run):
    for arguments, words in (([], "Give a pattern"), (["a b"], "422"), ([unique()], "No model")):
        done = run("reaudit", *arguments)
        assert (done.exit_code, words in done.stderr) == (2, True)


def test_upload_names_the_pattern_whose_policy_took_the_place_of_its_own(service, run, tmp_path):
    team, policy = unique("team"), tmp_path / "lax.toml"
    policy.write_text('max_bytes = "1 GB"')
    service.api.put(f"/policies/{team}-*", content="max_bytes = 1").raise_for_status()
    upload = ("upload", write_files(tmp_path / "model", sound()), "--model", f"{team}-a", "--policy", policy)
    waited, queued = run(*upload), run(*upload, "--no-wait")
    assert f"stored for {team}-*" in waited.stdout
    for done in (waited, queued):
        assert f"was not used, because the model is under the policy for {team}-*." in done.stderr
