"""The routes that take a blob in parts."""

import os

import pytest

from tests.servers import unique
from tests.service.test_blobs import has, post, sha256

LIMIT = 2**23


class Partial:
    def __init__(self, client, data=None):
        self.client, self.data = client, data or os.urandom(100)
        self.route = f"/blobs/{sha256(self.data)}/partial"

    def begin(self, size=None):
        return self.client.put(self.route, json={"bytes": len(self.data) if size is None else size})

    def send(self, start, end, data=None):
        return self.client.patch(self.route, params={"offset": start}, content=(data or self.data)[start:end])

    def finish(self):
        return self.client.post(f"{self.route}/finish?wait=60")


@pytest.fixture
def blob(service):
    return Partial(service.client_with("upload"))


def test_parts_may_overlap_but_leave_no_gap_and_count_only_once_finished(blob):
    assert (blob.send(0, 40).status_code, blob.finish().status_code) == (404, 404)
    assert blob.begin().json() == {"sha256": sha256(blob.data), "bytes": 100, "received": 0}
    assert [blob.send(*part).json()["received"] for part in ((0, 40), (10, 20), (30, 70))] == [40, 40, 70]
    assert blob.send(0, 70, bytes(70)).json()["received"] == blob.begin().json()["received"] == 70
    assert (blob.send(71, 100).status_code, blob.finish().status_code) == (409, 409)
    assert blob.send(70, 100).json()["received"] == 100
    assert (has(blob.client, blob.data), post(blob.client, {"a": blob.data}).status_code) == (False, 422)
    for _ in range(2):
        reply = blob.finish()
        assert (reply.status_code, reply.json()) == (201, {"sha256": sha256(blob.data), "bytes": 100})
    assert has(blob.client, blob.data)


def test_wrong_content_is_dropped_and_gives_no_right_to_the_stored_blob(service):
    model = unique()
    blob = Partial(service.client_with("upload", models=[model]))
    audit = service.audit({"secret.bin": blob.data})
    assert blob.finish().status_code == 404
    assert blob.begin().json()["received"] == 0
    blob.send(0, 100, bytes(100)).raise_for_status()
    reply = blob.finish()
    assert (reply.status_code, sha256(bytes(100)) in reply.text) == (422, True)
    assert (has(blob.client, blob.data), blob.finish().status_code) == (False, 404)
    assert service.api.get(f"/audits/{audit['id']}/files/secret.bin").content == blob.data
    assert blob.begin().json()["received"] == 0
    blob.send(0, 100).raise_for_status()
    assert (blob.finish().status_code, has(blob.client, blob.data)) == (201, True)


def test_no_other_token_sees_continues_finishes_or_deletes_it(service, blob):
    blob.begin()
    blob.send(0, 100).raise_for_status()
    for client in (service.api, service.client_with("upload", models=[unique()])):
        other = Partial(client, blob.data)
        assert (other.send(0, 100).status_code, other.finish().status_code) == (404, 404)
        assert client.delete(other.route).status_code == 204
        assert (other.begin().json()["received"], other.finish().status_code) == (0, 409)
    assert (blob.finish().status_code, other.finish().status_code) == (201, 409)
    assert not has(other.client, blob.data)


def test_deleting_it_or_naming_another_size_begins_anew(blob):
    for start_again in (lambda: blob.client.delete(blob.route), lambda: blob.begin(99)):
        blob.begin()
        blob.send(0, 40).raise_for_status()
        start_again().raise_for_status()
        assert blob.begin().json()["received"] == 0


def test_the_limits_hold_for_the_blob_its_parts_and_the_token(service, blob):
    assert [blob.begin(size).status_code for size in (LIMIT + 1, 0, 99)] == [413, 422, 200]
    assert blob.send(0, 100).status_code == 413
    assert blob.client.patch(blob.route, content=iter([blob.data])).status_code == 413
    assert blob.begin(99).json()["received"] == 0
    assert [Partial(blob.client).begin(LIMIT).status_code for _ in range(4)] == [200, 200, 200, 409]
    assert Partial(service.client_with("upload")).begin(LIMIT).status_code == 200
