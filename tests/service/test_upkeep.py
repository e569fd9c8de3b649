import re
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import update

from store.database.columns import now
from store.database.tables import Audit, Blob
from tests.programs import program
from tests.servers import Receiver, unique
from tests.service.uploads import cut, sound

pytestmark = pytest.mark.slow

MANUAL = Path(__file__).parents[2] / "docs" / "operations.md"


def test_after_gc_the_report_stays_and_the_files_are_said_to_be_gone(service, database):
    files = sound(layer=unique("old"), start=7919)
    old = service.audit(files, branch="side")
    route, report = f"/audits/{old['id']}", service.get(f"/audits/{old['id']}/report")
    then = now() - timedelta(days=31)
    with database.write() as session:
        session.get(Audit, old["id"]).created_at = then
        hashes = [file["sha256"] for file in report["files"]]
        session.execute(update(Blob).where(Blob.sha256.in_(hashes)).values(touched_at=then))

    count = f"files       2 ({sum(map(len, files.values()))} bytes)"
    assert f"Would drop:\n  {count}" in service.run("gc", "--dry-run").stdout
    assert service.api.get(f"{route}/files/net.bin").content == files["net.bin"]
    assert f"Dropped:\n  {count}" in service.run("gc").stdout

    assert service.get(f"{route}/report") == report
    for reply in (
        service.api.get(f"{route}/files/net.bin"),
        service.api.get(f"{route}/tensors/values", params={"name": report["tensors"][0]["name"]}),
    ):
        assert (reply.status_code, "no longer stored" in reply.json()["detail"]) == (410, True), reply.text
    assert service.api.post(f"{route}/rerun").status_code in (409, 410)
    assert service.api.head(f"/blobs/{hashes[0]}").status_code == 404
    service.audit(files)
    assert service.api.get(f"{route}/files/net.bin").content == files["net.bin"]


def test_a_deleted_model_is_gone_and_its_name_starts_afresh(service):
    audit, other = service.audit(sound()), service.audit(sound())
    model = audit["model"]
    assert service.client_with("admin", models=[model]).delete(f"/models/{model}").status_code == 204
    for route in (f"/models/{model}", f"/audits/{audit['id']}"):
        assert service.api.get(route).status_code == 404
    assert service.api.delete(f"/models/{model}").status_code == 404
    assert service.get(f"/audits/{other['id']}/report")["verdict"] == "pass"
    again = service.audit(sound(), model=model)
    assert (again["version"], again["baseline_id"]) == ("1", None)


def test_every_change_is_logged_with_who_and_when_and_no_secret(service):
    token, model, start = service.new_token("admin"), service.audit(sound())["model"], now()
    admin = service.client(token["token"])

    def change(method, route, **body):
        reply = admin.request(method, route, json=body or None).raise_for_status()
        return reply.content and reply.json()

    admin.put(f"/models/{model}/policy", content="max_parameters = 5").raise_for_status()
    change("DELETE", f"/models/{model}/policy")
    waiver = change("POST", f"/models/{model}/waivers", rule="weights.inf", reason="a mask")
    change("DELETE", f"/models/{model}/waivers/{waiver['id']}")
    with Receiver() as receiver:
        webhook = change("POST", "/webhooks", url=receiver.url, events=["gate.failed"], models=[model])
        change("DELETE", f"/webhooks/{webhook['id']}")
    made = change("POST", "/tokens", name="ci", scope="read")
    change("DELETE", f"/tokens/{made['id']}")
    change("DELETE", f"/models/{model}")

    log = service.api.get("/changes", params={"limit": 9})
    changes = log.json()["items"][::-1]
    nouns = [entry["action"].partition(".")[0] for entry in changes]
    assert nouns == ["policy", "policy", "waiver", "waiver", "webhook", "webhook", "token", "token", "model"]
    assert {(entry["actor"], entry["token_id"]) for entry in changes} == {(token["name"], token["id"])}
    assert all(entry["created_at"] >= f"{start:%Y-%m-%dT%H:%M:%S}" for entry in changes)
    assert not any(secret in log.text for secret in (made["token"], webhook["secret"], "/hook"))
    of_model = service.client_with("admin", models=[model]).get("/changes").json()
    assert of_model == service.get("/changes", model=model)
    assert len(of_model["items"]) == 5


def run_from_manual(service, title):
    script = re.search(rf"```sh\n(# {title}\n.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    environment = service.environment
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    script = script.replace("/srv/weighbridge/blobs", str(service.data_dir / "blobs"))
    subprocess.run(["sh", "-ec", script], env=environment, cwd=service.folder, check=True)


def test_the_manuals_commands_back_up_a_running_service_and_restore_it(
    backend, new_service, tmp_path, request
):
    kind = "one process" if backend == "sqlite" else "PostgreSQL"
    if backend != "sqlite":
        program("pg_dump")
    with new_service(tmp_path) as service:
        token, audit = service.new_token("upload")["token"], service.audit(cut())
        report = service.get(f"/audits/{audit['id']}/report")
        public_key = service.api.get("/signing-key").text
        run_from_manual(service, f"Back up: {kind}")
    shutil.rmtree(service.data_dir)
    if backend != "sqlite":
        service.settings["database_url"] = request.getfixturevalue("postgres").new_database()
    run_from_manual(service, f"Restore: {kind}")
    with service:
        client = service.client(token)
        assert client.get(f"/audits/{audit['id']}/report").json() == report
        assert client.get(f"/audits/{audit['id']}/files/net.bin").content == cut()["net.bin"]
        assert client.get("/signing-key").text == public_key
        again = service.audit(sound(), client=client, model=audit["model"])
        assert (again["id"], again["version"], again["verdict"]) == (audit["id"] + 1, "2", "pass")
