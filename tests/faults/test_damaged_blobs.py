"""A stored file that is no longer what was uploaded, in a folder and in a bucket."""

import hashlib

import httpx
import pytest
from sqlalchemy import update

from cli.client import Server
from cli.options import NoVerdict
from cli.pull import pull_model
from store.blobs import FileBlobs, place_of
from store.database.tables import Blob
from tests.auditing import write_files
from tests.servers import ADMIN_TOKEN, Receiver, unique
from tests.service.uploads import noise, tensors

NAME = "model.safetensors"
DAMAGES = {"short": lambda data: data[:-8], "changed": lambda data: data[:-4] + b"\0\0\xc0\x7f"}


class Folder:
    def __init__(self, service):
        self.service = service

    def write(self, sha256, data):
        path = self.service.data_dir / "blobs" / place_of(sha256)
        path.chmod(0o644)
        path.write_bytes(data)

    def stamp(self, sha256):
        return FileBlobs(self.service.data_dir / "blobs").status(sha256).stamp


class Bucket:
    def __init__(self, service, s3):
        self.service, self._s3 = service, s3

    def _place(self, sha256):
        prefix = self.service.settings["blob_url"].rpartition("/")[2]
        return {"Bucket": self._s3.bucket, "Key": f"{prefix}/{place_of(sha256)}"}

    def write(self, sha256, data):
        self._s3.client.put_object(Body=data, **self._place(sha256))

    def stamp(self, sha256):
        return self._s3.client.head_object(**self._place(sha256))["ETag"]


@pytest.fixture(scope="module", params=["folder", "bucket"])
def storage(request, service, new_service, tmp_path_factory):
    if request.param == "folder":
        yield Folder(service)
        return
    s3 = request.getfixturevalue("s3")
    on_s3 = new_service(tmp_path_factory.mktemp("bucket"), blob_url=s3.new_prefix())
    on_s3.variables = s3.environment
    with on_s3:
        yield Bucket(on_s3, s3)
    assert "Traceback" not in on_s3.log


def new_model(count=64):
    data = tensors(weight=noise(unique(), count))[NAME]
    return data, hashlib.sha256(data).hexdigest()


def decay(storage, sha256, data):
    """Damage that leaves no trace in the file's stamp, as that of a failing disk."""
    storage.write(sha256, data)
    database = storage.service.database()
    with database.write() as session:
        session.execute(update(Blob).filter_by(sha256=sha256).values(checked_stamp=storage.stamp(sha256)))
    database.close()


def audit_listing(service, sha256, model):
    body = {"model": model, "files": [{"path": NAME, "sha256": sha256}]}
    return service.api.post("/audits?wait=60", json=body)


def test_an_audit_of_a_changed_file_gets_no_verdict_and_nothing_is_cached(storage):
    service, model, (data, sha256) = storage.service, unique(), new_model()
    service.api.put(f"/blobs/{sha256}", content=data).raise_for_status()
    storage.write(sha256, DAMAGES["changed"](data))
    with Receiver() as receiver:
        events = ["weights.invalid_size", "gate.failed", "audit.errored"]
        webhook = service.add_webhook(receiver, events, models=[model])
        audit = audit_listing(service, sha256, model).json()
        assert (audit["status"], audit["verdict"]) == ("errored", None)
        assert f"copy of {NAME} is damaged" in audit["error"]
        assert receiver.wait_for(1)[0].event["type"] == "audit.errored"
        assert len(service.get(f"/webhooks/{webhook['id']}/deliveries")["items"]) == 1
    again = service.audit({NAME: data})
    assert (again["verdict"], again["analysis_reused"]) == ("pass", False)


def test_a_short_file_is_not_audited(storage):
    service, (data, sha256) = storage.service, new_model()
    service.api.put(f"/blobs/{sha256}", content=data).raise_for_status()
    storage.write(sha256, DAMAGES["short"](data))
    refusal = audit_listing(service, sha256, unique())
    assert (refusal.status_code, f"does not have {NAME}" in refusal.text) == (422, True)


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_is_never_served_and_a_form_repairs_it(storage, damage):
    service, (data, sha256) = storage.service, new_model()
    route = f"/audits/{service.audit({NAME: data})['id']}"
    for part, headers in [
        (f"files/{NAME}", {}),
        (f"files/{NAME}", {"Range": "bytes=0-9"}),
        ("tensors/values?name=weight", {}),
    ]:
        storage.write(sha256, DAMAGES[damage](data))
        reply = service.api.get(f"{route}/{part}", headers=headers)
        assert (reply.status_code, "is damaged" in reply.text) == (410, True), part
        service.audit({NAME: data})
        assert service.api.get(f"{route}/files/{NAME}").content == data


def test_a_reused_analysis_gives_no_verdict_on_a_changed_file(storage):
    service, (data, sha256) = storage.service, new_model()
    first = service.audit({NAME: data})
    storage.write(sha256, DAMAGES["changed"](data))
    assert service.api.post(f"/audits/{first['id']}/rerun?wait=60").json()["status"] == "errored"


def test_the_upload_command_repairs_damage_that_nobody_has_noticed(storage, tmp_path, monkeypatch):
    service, (data, sha256) = storage.service, new_model()
    (tmp_path / NAME).write_bytes(data)
    audit = service.audit({NAME: data})
    storage.write(sha256, DAMAGES["changed"](data))
    monkeypatch.setattr(
        service, "variables", {"WEIGHBRIDGE_URL": service.url, "WEIGHBRIDGE_TOKEN": ADMIN_TOKEN}
    )
    result = service.run("upload", str(tmp_path / NAME), "--model", unique())
    assert (result.returncode, "Sent 1 file" in result.stderr) == (0, True), result.stderr
    assert service.api.get(f"/audits/{audit['id']}/files/{NAME}").content == data


def test_silent_corruption_aborts_a_download_and_the_file_is_asked_for_again(storage):
    service, (data, sha256) = storage.service, new_model(2**19)
    route = f"/audits/{service.audit({NAME: data})['id']}/files/{NAME}"
    decay(storage, sha256, DAMAGES["changed"](data))
    with pytest.raises(httpx.TransportError):
        service.api.get(route)
    assert (service.api.get(route).status_code, service.api.head(f"/blobs/{sha256}").status_code) == (
        410,
        404,
    )


def test_silent_corruption_is_found_by_an_audit(storage):
    service, (data, sha256) = storage.service, new_model()
    service.api.put(f"/blobs/{sha256}", content=data).raise_for_status()
    decay(storage, sha256, DAMAGES["changed"](data))
    assert audit_listing(service, sha256, unique()).json()["status"] == "errored"
    assert service.api.head(f"/blobs/{sha256}").status_code == 404


def test_a_restore_that_is_finished_later_needs_no_upload(storage):
    service, (data, sha256) = storage.service, new_model()
    route = f"/audits/{service.audit({NAME: data})['id']}/files/{NAME}"
    storage.write(sha256, DAMAGES["changed"](data))
    assert service.api.get(route).status_code == 410
    storage.write(sha256, data)
    assert service.api.get(route).content == data


def test_a_pull_continues_from_a_range_and_is_never_given_a_damaged_file(storage, tmp_path, monkeypatch):
    monkeypatch.setenv("WEIGHBRIDGE_TOKEN", ADMIN_TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    data, sha256 = new_model(300_000)
    reference = f"{storage.service.audit({NAME: data})['model']}@latest"
    write_files(tmp_path, {f".out.weighbridge-pull/parts/{sha256}-1": data[:1000]})
    with Server(storage.service.url, 60) as server:
        assert pull_model(server, reference, tmp_path / "out").downloaded_bytes == len(data) - 1000
        assert (tmp_path / "out" / NAME).read_bytes() == data
        decay(storage, sha256, DAMAGES["changed"](data))
        with pytest.raises(NoVerdict, match=f"copy of {NAME} is damaged"):
            pull_model(server, reference, tmp_path / "other")
    assert not (tmp_path / "other").exists()
