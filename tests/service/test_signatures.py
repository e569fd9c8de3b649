"""What the service signs, what `pull` gets from it, and the manual's commands."""

import base64
import contextlib
import hashlib
import json
import os
import pickle
import subprocess
from dataclasses import FrozenInstanceError

import onnx.parser
import pytest
from click.testing import CliRunner

import weighbridge
from audit.signatures import keys
from audit.signatures.coverage import audited_paths
from cli.client import Server
from cli.options import NoVerdict
from cli.pull import pull_model
from cli.verify import check_signature
from store.blobs import place_of
from tests.auditing import analyse, write_files
from tests.cli.running import environment
from tests.servers import ADMIN_TOKEN, unique
from tests.service.uploads import cut, noise, sound, tensors, under, zipped
from tests.test_docs import blocks

embedded = pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
IGNORED = {
    ".gitattributes": b"*",
    ".github/x.yml": b"x",
    "model.sig": b"{}",
    "a/.git/x": b"",
    ".DS_Store": b"",
}
ONNX = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
).SerializeToString()
KEPT = {"LICENSE": b"text", "docs/a b#?%41é.md": b"text", "docs/.gitattributes": b"*"}


def promote(service, audit):
    route = f"/models/{audit['model']}/aliases/production"
    service.api.put(route, json={"audit_id": audit["id"]}).raise_for_status()
    return audit


def signature_of(service, audit):
    return service.api.get(f"/audits/{audit['id']}/signature")


@pytest.fixture
def pull(service, tmp_path, monkeypatch):
    monkeypatch.setenv("WEIGHBRIDGE_TOKEN", service.new_token("read")["token"])
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def run(audit, ref="production"):
        with Server(service.url, 60) as server:
            return pull_model(server, f"{audit['model']}@{ref}", tmp_path / "out")

    return run


@embedded
def test_the_manuals_commands_give_a_folder_that_both_verifiers_accept_until_it_changes(service, tmp_path):
    from model_signing._cli import main as model_signing

    def run(script):
        variables = environment(WEIGHBRIDGE_URL=service.url, WEIGHBRIDGE_TOKEN=ADMIN_TOKEN)
        command = ["bash", "-e", "-c", script.replace("signs", name)]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    def statuses():
        """The reference takes seconds to start, so it is a process only once."""
        ours, theirs = verifying.splitlines()
        with contextlib.chdir(tmp_path):
            return [run(ours).returncode, CliRunner().invoke(model_signing, theirs.split()[1:]).exit_code]

    name, (deploying, verifying, making_key) = unique(), blocks("docs/signatures.md", "sh")
    write_files(tmp_path / "models", sound() | {"LICENSE": b"text", "model.sig": b"{}"})
    (tmp_path / "deployed").mkdir()
    done = run(deploying + verifying)
    assert done.returncode == 0, done.stderr
    assert statuses() == [0, 0]

    weights = sound()["net.bin"]
    write_files(tmp_path / "deployed", {"net.bin": weights[:-1] + bytes([weights[-1] ^ 1])})
    assert statuses() == [1, 1]
    write_files(tmp_path / "deployed", {"net.bin": weights, "added": b""})
    assert statuses() == [1, 1]
    (tmp_path / "deployed/added").unlink()
    other = keys.load_private_key(run(making_key + 'echo "$WEIGHBRIDGE_SIGNING_KEY"').stdout.encode())
    (tmp_path / "weighbridge.pub").write_bytes(keys.public_pem(other.public_key()))
    assert statuses() == [1, 1]


UPLOADS = {
    "folder": (sound() | KEPT, IGNORED, None),
    "bundle": (under(a=sound(), b=sound(start=2)) | KEPT, IGNORED, None),
    "archive": ({"model.zip": zipped(sound())} | KEPT, {}, "net.param"),
    "entry": (
        under(a=sound()) | KEPT,
        under(b=cut() | {"x.pkl": pickle.dumps(print)}) | {"c.onnx": b"no", "d.zip": zipped(sound())},
        "a/net.param",
    ),
}


@embedded
@pytest.mark.parametrize(("covered", "others", "entry"), UPLOADS.values(), ids=UPLOADS)
def test_pull_gives_the_audited_files_and_they_verify(service, pull, tmp_path, covered, others, entry):
    audit = promote(service, service.audit(covered | others, **({"entry": entry} if entry else {})))
    out = tmp_path / "out"
    result = pull(audit)
    assert {file.path for file in result.files} == set(covered)
    left_out = "Left out, since the audit does not cover them: b/net.bin, b/net.param, b/x.pkl, c.onnx"
    assert left_out in result.text if "c.onnx" in others else "Left out" not in result.text
    key = keys.load_public_key(service.api.get("/signing-key").content)
    assert check_signature(out, out / "model.sig", key, audit["model"])[0]
    assert {path: (out / path).read_bytes() for path in covered} == covered


@embedded
def test_an_archive_with_a_model_that_was_passed_over_is_neither_signed_nor_pulled(service, pull):
    audit = service.audit({"all.zip": zipped(under(a=sound(), b=cut()))}, entry="a/net.param")
    reply = signature_of(service, promote(service, audit))
    assert (reply.status_code, "all.zip also holds a model" in reply.text) == (409, True)
    with pytest.raises(NoVerdict, match=r"all\.zip also holds a model"):
        pull(audit)


@pytest.mark.parametrize("shared", ["tokenizer.model", "labels.txt"])
def test_an_entry_answers_for_a_pickle_among_the_files_that_it_shares_with_another_model(tmp_path, shared):
    files = tensors(w=noise("w")) | {"config.json": b"{}", shared: pickle.dumps(os.system)}
    files["onnx/model.onnx"] = ONNX
    write_files(tmp_path, files)
    analysis = analyse({path: tmp_path / path for path in files}, "onnx/model.onnx")
    assert shared in audited_paths(analysis, files)
    assert ("security.code-execution", shared) in {(f["rule"], f["file"]) for f in analysis["findings"]}


def test_an_earlier_releases_analysis_covers_only_the_files_that_it_read(tmp_path):
    files = {"model.zip": zipped(sound()), "unread.pkl": pickle.dumps(1.5), "LICENSE": b"text"}
    write_files(tmp_path, files)
    analysis = analyse({"model.zip": tmp_path / "model.zip"})
    del analysis["passed_over"]
    assert audited_paths(analysis, files) == {"model.zip"}


@embedded
def test_the_statement_names_the_audit_its_policy_and_its_waivers(service):
    policy = '[[waive]]\nrule = "weights.size-mismatch"\nreason = "Known"\nuntil = 2999-01-01\n'
    audit = promote(service, service.audit(cut(), policy=policy, version="1.0", commit="abc"))
    reply = signature_of(service, audit)
    statement = json.loads(base64.b64decode(reply.json()["dsseEnvelope"]["payload"]))
    # The format's schema allows no other fields in these two.
    assert set(statement) == {"_type", "subject", "predicateType", "predicate"}
    assert set(statement["predicate"]) == {"resources", "serialization"}
    assert statement["subject"][0]["annotations"]["weighbridge"] == {
        "model": audit["model"],
        "version": "1.0",
        "audit_id": audit["id"],
        "commit": "abc",
        "policy_source": "uploaded",
        "policy_pattern": None,
        "policy_sha256": hashlib.sha256(policy.encode()).hexdigest(),
        "waivers": [{"rule": "weights.size-mismatch", "reason": "Known", "until": "2999-01-01"}],
    }
    assert signature_of(service, audit).content == reply.content


@embedded
def test_only_an_audit_that_was_promoted_and_still_stands_is_signed(service, pull, tmp_path):
    first = service.audit(sound() | {"NOTES": b"first"}, version="a/1")
    assert (signature_of(service, first).status_code, pull(first, "a/1").signed) == (409, False)
    promote(service, first)
    second = promote(service, service.audit(sound(start=2), model=first["model"]))
    assert signature_of(service, first).status_code == 200
    assert pull(second).removed == ("NOTES",)

    service.api.put(f"/models/{first['model']}/policy", content="max_bytes = 1").raise_for_status()
    service.api.post(f"/audits/{second['id']}/rerun", params={"wait": 60}).raise_for_status()
    assert signature_of(service, second).status_code == 409
    for ref, reason in (("production", "failed when they were run again"), (second["version"], "failed its")):
        with pytest.raises(NoVerdict, match=reason):
            pull(second, ref)


@embedded
def test_a_promoted_version_keeps_its_signature_after_a_rerun_and_lends_it_to_no_other(service, pull):
    def rerun(audit):
        return service.api.post(f"/audits/{audit['id']}/rerun", params={"wait": 60}).json()

    first = promote(service, service.audit(sound(), version="1"))
    again = rerun(first)
    assert [(r.audit_id, r.signed) for r in (pull(first, "1"), pull(first, "latest"))] == [
        (again["id"], True)
    ] * 2

    proposed = rerun(service.audit(sound(), model=first["model"], version="1", pull_request="true"))
    result = pull(first, f"audit:{proposed['id']}")
    assert (result.signed, f"Pulled a pull request of {first['model']} (" in result.text) == (False, True)
    for files, version in ((sound(), "2"), (sound(start=2), "1")):
        rerun(service.audit(files, model=first["model"], version=version))
        assert not pull(first, version).signed


@pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
def test_with_several_processes_and_no_key_the_routes_say_what_to_set(service, pull):
    audit = promote(service, service.audit(sound()))
    replies = [signature_of(service, audit), service.api.get("/signing-key")]
    assert [reply.status_code for reply in replies] == [409, 404]
    for text in (*(reply.text for reply in replies), pull(audit).text):
        assert "Set WEIGHBRIDGE_SIGNING_KEY" in text
    assert not (service.data_dir / "signing-key.pem").exists()


@embedded
def test_a_file_that_is_no_longer_stored_is_named(service, pull, tmp_path):
    files = tensors(weight=noise(unique()))
    audit = service.audit(files)
    (service.data_dir / "blobs" / place_of(hashlib.sha256(files["model.safetensors"]).hexdigest())).unlink()
    with pytest.raises(NoVerdict, match=r"model\.safetensors is no longer stored"):
        pull(audit, "latest")
    assert list(tmp_path.iterdir()) == []


@embedded
def test_the_python_api_gives_a_frozen_result(service, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    audit = promote(service, service.audit(sound()))
    result = weighbridge.pull(f"{audit['model']}@production", tmp_path, url=service.url, token=ADMIN_TOKEN)
    assert (result.audit_id, result.signed, result.folder) == (audit["id"], True, str(tmp_path))
    assert [(file.path, file.bytes) for file in result.files] == sorted(
        (p, len(d)) for p, d in sound().items()
    )
    with pytest.raises(FrozenInstanceError):
        result.signed = False
