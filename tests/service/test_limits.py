"""Each limit is passed by a request that never ends, so a reply shows that the rest was not waited for."""

import json
import re
import socket
from http.client import HTTPResponse
from pathlib import Path

import pytest

from audit.findings import MAX_PER_RULE
from parsers import limits
from service.bodies import CHUNK_BYTES, MAX_FIELD_BYTES, MAX_FIELDS, MAX_PATH_BYTES
from store.access.logins import MAX_FAILURES
from tests.servers import ADMIN_TOKEN, unique
from tests.service.uploads import sound

MULTIPART = "multipart/form-data; boundary=b"


def part(name, value=b"", filename=None):
    named = b"" if filename is None else b'; filename="%s"' % filename
    return b'--b\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n%s\r\n' % (name, named, value)


def refusal(service, start, route="/audits", kind=MULTIPART, length=8_000_000, header=""):
    """The problem document that answers a request of which only `start` is sent."""
    head = (
        f"POST /api/v1{route} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\n{header}"
        f"Content-Type: {kind}\r\nContent-Length: {length}\r\n\r\n"
    )
    # The service reads whole chunks, and gunicorn a little ahead of them.
    padding = bytes(-len(start) % CHUNK_BYTES + 2**14) if start else b""
    with socket.create_connection(("127.0.0.1", service.port), timeout=120) as client:
        client.sendall(head.encode() + start + padding)
        reply = HTTPResponse(client)
        reply.begin()
        return json.loads(reply.read())


OPEN_FILE = part(b"file", filename=b"last")
CASES = {
    "upload": ({"start": b"", "length": 2**40}, 413, "8,388,608 bytes"),
    "json": ({"start": b"", "route": "/tokens", "kind": "application/json"}, 413, "1,048,576 bytes"),
    "files": (
        {"start": b"".join(part(b"file", filename=b"%d" % n) for n in range(limits.MAX_FILES)) + OPEN_FILE},
        413,
        "10,000 files",
    ),
    "fields": ({"start": part(b"input_shape") * (MAX_FIELDS + 1) + OPEN_FILE}, 413, "200 fields"),
    "field": ({"start": part(b"policy", bytes(MAX_FIELD_BYTES + 1)) + OPEN_FILE}, 422, "262,144 bytes"),
    "name": ({"start": part(b"file", filename=b"n" * (MAX_PATH_BYTES + 1))}, 422, "1,024 bytes"),
    "key": ({"start": b"", "header": f"Idempotency-Key: {'k' * 256}\r\n"}, 422, "255 characters"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_request_past_a_limit_is_refused_before_it_ends(service, case):
    request, status, limit = CASES[case]
    problem = refusal(service, **request)
    assert (problem["status"], limit in problem["detail"]) == (status, True), problem


@pytest.mark.parametrize(
    ("field", "start", "limit"),
    [("model", "m", 128), ("version", "v", 255), ("branch", "b", 255), ("ci_url", "https://", 2000)],
)
def test_a_field_may_reach_its_limit_and_not_pass_it(service, field, start, limit):
    assert service.upload(sound(), **{field: unique(start).ljust(limit, "x")}).status_code == 200
    (error,) = service.upload(sound(), **{field: start.ljust(limit + 1, "x")}).json()["errors"]
    assert (error["field"], f"{limit:,}" in error["message"]) == (field, True)


@pytest.mark.parametrize(
    "name",
    ["../{}", "a/../../{}", "..\\\\{}", "{folder}/{}", "C:\\\\{}", "\\\\\\\\host\\\\{}", "a\t{}"],
)
def test_a_file_name_that_leads_out_is_refused(service, name):
    marker = unique("escaped")
    body = part(b"model", b"m") + part(b"file", b"x", name.format(marker, folder=service.folder).encode())
    reply = service.api.post("/audits", content=body + b"--b--\r\n", headers={"Content-Type": MULTIPART})
    assert (reply.status_code, reply.json()["errors"][0]["field"]) == (422, "file")
    assert not list(service.folder.rglob(f"*{marker}"))


def test_a_path_that_is_sent_with_a_hash_cannot_lead_out_either(service):
    sha256 = service.get(f"/audits/{service.audit(sound())['id']}/report")["files"][0]["sha256"]
    for path in ("../net.bin", "/net.bin", "a\\..\\..\\net.bin", "a\0b"):
        reply = service.api.post("/audits", json={"model": "m", "files": [{"path": path, "sha256": sha256}]})
        assert reply.status_code == 422, path


def test_odd_names_that_stay_inside_are_audited_as_they_are(service):
    names = ["~/x", "a", "a/b", "..a/...", "%2e%2e/x", "n" * 300, "d/" * 500 + "x", "-rf", "C:x", "模型"]
    audit = service.audit(sound() | dict.fromkeys(names, b"x"))
    assert audit["verdict"] == "pass"


def test_the_manual_states_the_limits_that_apply():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    stated = {
        "Files in an upload": f"{limits.MAX_FILES:,}",
        "Fields in an upload": f"{MAX_FIELDS}",
        "One field": f"{MAX_FIELD_BYTES // 1024} KiB",
        "A file's name": f"{MAX_PATH_BYTES:,} bytes",
        "Failed logins": f"{MAX_FAILURES} ",
        "Nodes": f"{limits.MAX_NODES:,}",
        "Tensors": f"{limits.MAX_TENSORS:,}",
        "Dimensions": f"{limits.MAX_RANK}",
        "Subgraphs": f"{limits.MAX_DEPTH} ",
        "Everything but the weights": f"{limits.MAX_STRUCTURE_BYTES // 2**20} MiB",
        "Archives inside": f"{limits.MAX_ARCHIVE_DEPTH} ",
        "Unpacked size": f"{limits.EXPANSION_ALLOWANCE // 2**30} GiB plus {limits.MAX_EXPANSION} times",
        "Elements of a strided view": f"{limits.VIEW_ALLOWANCE:,}",
        "Findings of one rule": f"{MAX_PER_RULE}",
    }
    assert [what for what, limit in stated.items() if not re.search(rf"\| {what}[^|]*\| {limit}", page)] == []
