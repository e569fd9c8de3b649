import re
from datetime import timedelta

import pytest
from flask import Flask
from sqlalchemy import select

from service.auth import guard
from store.columns import now
from store.tables import Change, Token
from tests.servers import unique
from tests.service.uploads import sound

SCOPES = ["read", "upload", "admin"]


def needed_scope(method, path):
    if path.startswith(("/tokens", "/webhooks", "/changes")):
        return "admin"
    if method in ("get", "head"):
        return "read"
    return "upload" if path.startswith(("/audits", "/blobs")) else "admin"


def operations(service):
    for path, methods in service.client(prefix="").get("/openapi.json").json()["paths"].items():
        if path.startswith("/api/v1/"):
            yield from ((method, path.removeprefix("/api/v1")) for method in methods)


def test_every_route_takes_its_scope_and_no_less(service):
    clients = {scope: service.client_with(scope) for scope in SCOPES}
    strangers = [service.client(), service.client("wrong")]
    routes = list(operations(service))
    assert ("post", "/audits") in routes
    for method, path in routes:
        route = re.sub(r"{\w+}", "999999999", path)
        assert [client.request(method, route).status_code for client in strangers] == [401, 401], path
        for scope, client in clients.items():
            status = client.request(method, route).status_code
            too_narrow = SCOPES.index(scope) < SCOPES.index(needed_scope(method, path))
            assert (status == 403, status < 500) == (too_narrow, True), (method, path, scope)


def test_a_view_that_names_no_scope_stops_the_application():
    app = Flask(__name__)
    app.add_url_rule("/", "careless", lambda: "")
    with pytest.raises(TypeError, match="careless"):
        guard(app)


def test_a_token_tied_to_patterns_sees_no_other_model(service):
    team = unique("team")
    tied = service.client_with("admin", models=[f"{team}-*"])
    own = service.audit(sound(), client=tied, model=f"{team}-a")
    other = service.audit(sound(), model=f"{team.upper()}-a")

    assert [model["name"] for model in tied.get("/models").json()["items"]] == [own["model"]]
    for query in ("", "?op=InnerProduct"):
        assert [audit["id"] for audit in tied.get(f"/audits{query}").json()["items"]] == [own["id"]]
    assert tied.get(f"/audits/{own['id']}/report").json() == service.get(f"/audits/{own['id']}/report")
    for method, path in operations(service):
        if method == "get" and re.fullmatch(r"/(audits|models)/{\w+}[/\w]*", path):
            route = path.format(audit_id=other["id"], name=other["model"])
            assert tied.get(route).status_code in (404, 422), path
    assert service.upload(sound(), client=tied, model=other["model"]).status_code == 403
    assert tied.post("/tokens", json={"name": "wider", "scope": "read"}).status_code == 403
    assert tied.get("/webhooks").status_code == 403


def test_a_token_is_shown_once_stored_hashed_and_ends_when_revoked(service, database):
    token = service.new_token("read")
    client = service.client(token["token"])
    assert client.get("/models").status_code == 200
    assert token["token"] not in service.api.get("/tokens").text
    assert not any(token["token"].encode() in file.read_bytes() for file in service.data_dir.glob("*.db*"))
    assert service.api.delete(f"/tokens/{token['id']}").status_code == 204
    assert client.get("/models").status_code == 401
    with database.read() as session:
        changes = session.scalars(select(Change).filter_by(subject=token["name"]).order_by(Change.id))
        assert [change.action for change in changes] == ["token.created", "token.revoked"]


def test_a_token_ends_when_it_expires(service, database):
    token = service.new_token("read", expires_at=(now() + timedelta(hours=1)).isoformat())
    client = service.client(token["token"])
    assert client.get("/models").status_code == 200
    with database.write() as session:
        session.get(Token, token["id"]).expires_at = now()
    assert client.get("/models").status_code == 401


@pytest.mark.parametrize(
    "body", [b"{", b"[]", b"[" * 100_000, b'{"name": "\\ud800", "scope": "read"}'], ids=len
)
def test_bad_json_is_refused(service, body):
    reply = service.api.post("/tokens", content=body, headers={"Content-Type": "application/json"})
    assert reply.status_code in (400, 422)


def test_the_token_command_creates_lists_and_revokes(service):
    name = unique("ci")
    secret = service.run("token", "create", name, "--model", "asr-*", "--days", "3").stdout.strip()
    assert service.upload(sound(), client=service.client(secret), model=unique("asr")).status_code == 200
    row = next(line.split() for line in service.run("token", "list").stdout.splitlines() if name in line)
    assert row[1:5] == [name, "upload", "asr-*", "until"]
    assert service.run("token", "revoke", row[0]).returncode == 0
    assert service.client(secret).get("/models").status_code == 401
