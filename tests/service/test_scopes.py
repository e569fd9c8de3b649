"""Every route of the application, API and pages alike, against every kind of caller."""

import hashlib
import re
from itertools import product

import pytest

from service.app import create_app
from store.database.schema import migrate
from store.settings import Settings
from tests.servers import Receiver, unique
from tests.service.provider import Provider, web_beside
from tests.service.uploads import sound
from workers.context import Context

SCOPES = ["read", "upload", "admin"]
# The first line that matches gives the scope. It is written apart from the views, so as to check them.
NEEDED = [
    (r"GET /(healthz|readyz|metrics|openapi\.json|static/.*|docs(/.*)?)|\w+ /login(/.*)?", "public"),
    (r"\w+ (/api/v1)?/(tokens|webhooks|deliveries|changes|people|settings)(/.*)?", "admin"),
    (r"\w+ /api/v1/blobs/.*|GET /name-note", "upload"),
    (r"(GET|HEAD) .*|POST /logout", "read"),
    (r"POST (/api/v1)?/audits(/<int:audit_id>/rerun)?", "upload"),
    (r".*", "admin"),
]
# Of a caller who is limited to some models, these need more than the scope.
FOR_TEAM_ADMINS = r"\w+ (/api/v1|/settings)/(tokens|webhooks|groups)(/.*)?"
FOR_ALL_MODELS = r"(PUT|DELETE) /api/v1/policies/.*|\w+ /api/v1/people(/.*)?"

TEAM, OTHER = unique("team"), unique("other")
GROUPS = {scope: {"scope": scope} for scope in SCOPES} | {
    "lead": {"scope": "admin", "models": [f"{TEAM}-*"], "team_admin": True},
    "other-upload": {"scope": "upload", "models": [f"{OTHER}-*"]},
    "other-admin": {"scope": "admin", "models": [f"{OTHER}-*"]},
}


@pytest.fixture(scope="module")
def member_of(service):
    """Gives the browser of a person in these groups."""
    with Provider() as provider, web_beside(service, **provider.settings(GROUPS)) as web:
        yield lambda *groups: web.log_in(provider, provider.person(groups=groups))


@pytest.fixture(scope="module")
def routes(tmp_path_factory):
    """Each method with its rule. Logging out comes last, since it ends the caller's session."""
    folder = tmp_path_factory.mktemp("routes")
    context = Context.open(Settings(data_dir=folder, database_url=None, broker_url=None, blob_url=None))
    migrate(context.database)
    rules = create_app(context, "http://127.0.0.1").url_map.iter_rules()
    context.database.close()
    found = [
        (method, rule.rule)
        for rule in rules
        for method in sorted(rule.methods - {"OPTIONS"} - ({"HEAD"} if "GET" in rule.methods else set()))
    ]
    assert {("POST", "/api/v1/audits"), ("GET", "/"), ("GET", "/metrics")} < set(found)
    return sorted(found, key=lambda route: route[1] == "/logout")


def fill(rule, **values):
    def value(match):
        if choices := re.match(r"any\(['\"]?(\w+)", match[1] or ""):
            return choices[1]
        return str(values.get(match[2], "999999999"))

    return re.sub(r"<(?:([^>]+):)?(\w+)>", value, rule)


def browser_of(service, token=None):
    browser = service.client(prefix="")

    def fetch_csrf_token():
        page = browser.get("/login").text
        browser.headers["X-CSRF-Token"] = re.search(r'name="csrf_token" value="([^"]+)"', page)[1]

    fetch_csrf_token()
    if token:
        assert browser.post("/login", data={"token": token}).status_code == 303
        fetch_csrf_token()
    return browser


def scope_of(route):
    return next(scope for pattern, scope in NEEDED if re.fullmatch(pattern, route))


def outcome(reply):
    assert reply.status_code < 500, reply.request.url
    if reply.status_code == 401 or (reply.status_code == 302 and reply.next_request.url.path == "/login"):
        return "unknown"
    return "forbidden" if reply.status_code == 403 else "admitted"


def test_every_route_takes_its_scope_and_no_less(service, routes, member_of):
    tokens = {scope: service.new_token(scope)["token"] for scope in SCOPES}
    revoked = service.new_token("admin")
    browsers = [(None, browser_of(service)), (None, browser_of(service, revoked["token"]))]
    browsers += [(scope, browser_of(service, token)) for scope, token in tokens.items()]
    browsers += [(scope, member_of(scope)) for scope in SCOPES]
    programs = [(None, service.client(token, prefix="")) for token in (None, "wrong", revoked["token"])]
    programs += [(scope, service.client(token, prefix="")) for scope, token in tokens.items()]
    service.api.delete(f"/tokens/{revoked['id']}").raise_for_status()

    wrong = []
    for method, rule in routes:
        if (method, rule) == ("POST", "/login"):
            continue
        needed = scope_of(f"{method} {rule}")
        for scope, client in browsers + (programs if rule.startswith("/api/") else []):
            if needed == "public" or (scope and SCOPES.index(scope) >= SCOPES.index(needed)):
                expected = "admitted"
            else:
                expected = "forbidden" if scope else "unknown"
            if (found := outcome(client.request(method, fill(rule)))) != expected:
                wrong.append(f"{method} {rule}: {scope} is {found}, not {expected}")
    assert wrong == []


def test_no_route_shows_or_changes_a_model_outside_a_tokens_patterns(service, routes):
    team = unique("team")
    # The two models have the same files, so they share an analysis and each is related to the other.
    other, own = (service.audit(sound(), model=name) for name in (unique("hidden"), f"{team}-a"))
    service.api.put(f"/models/{other['model']}/policy", content="max_opset = 17").raise_for_status()
    before = service.get(f"/models/{other['model']}")
    browser = browser_of(service, service.new_token("admin", models=[f"{team}-*"], team_admin=True)["token"])

    for method, rule in routes:
        if re.search(r"audit_id>|/models/<", rule):
            reply = browser.request(
                method, fill(rule, audit_id=other["id"], name=other["model"], path="net.bin")
            )
            assert reply.status_code in (400, 403, 404, 415, 422), (method, rule)
        if method == "GET":
            reply = browser.get(fill(rule, audit_id=own["id"], name=own["model"], path="net.bin"))
            assert reply.status_code < 500, rule
            assert other["model"] not in reply.text, rule
    # A result that another token asked for is no more visible than the audits are.
    for ours, theirs in ((own, other), (other, own)):
        query = {"against": theirs["id"], "basis": "values"}
        service.get(f"/audits/{ours['id']}/diff", **query, wait=60)
        for route in (f"/api/v1/audits/{ours['id']}/diff", f"/audits/{ours['id']}/compare"):
            assert browser.get(route, params=query).status_code == 404
    assert service.get(f"/models/{other['model']}") == before


class Belongings:
    """A model with one of everything that a route can name, and a valid request for each route."""

    def __init__(self, service, prefix, receiver):
        def made(method, route, **options):
            return service.api.request(method, route, **options).raise_for_status().json()

        self.name, self.spare, pattern = unique(prefix), unique(prefix), unique(prefix)
        model, models, policy = f"/models/{self.name}", [self.name], {"content": "max_opset = 17"}
        first, second = (service.audit(sound(), model=self.name, version=version)["id"] for version in "12")
        for audit_id in (first, second):
            made("PUT", f"{model}/aliases/production", json={"audit_id": audit_id})
        for route in (f"{model}/policy", f"/models/{self.spare}/policy", f"/policies/{pattern}"):
            service.api.put(route, **policy).raise_for_status()
        waiver = {"rule": "graph.cycle", "reason": "Known"}
        hook = {"url": receiver.url, "events": ["audit.errored"], "models": models}
        reaudit = {"models": models, "dry_run": True}
        starter = service.client_with("admin", models=models)
        webhook_id = made("POST", "/webhooks", json=hook)["id"]
        self.values = {
            "name": self.name,
            "audit_id": second,
            "path": "net.bin",
            "ref": "2",
            "alias": "production",
            "pattern": pattern,
            "sha256": hashlib.sha256(sound()["net.bin"]).hexdigest(),
            "waiver_id": made("POST", f"{model}/waivers", json=waiver)["id"],
            "token_id": service.new_token("read", models=models)["id"],
            "webhook_id": webhook_id,
            "delivery_id": made("POST", f"/webhooks/{webhook_id}/ping")["id"],
            "reaudit_id": starter.post("/reaudits", json=reaudit).raise_for_status().json()["id"],
        }
        files = [{"path": path, "sha256": hashlib.sha256(data).hexdigest()} for path, data in sound().items()]
        self.bodies = {
            "GET /audits/<int:audit_id>/tensors/values": {"params": {"name": "dense.weight"}},
            "POST /audits": {"json": {"model": self.name, "files": files}},
            "PUT /blobs/<sha256>": {"content": sound()["net.bin"]},
            "PUT /blobs/<sha256>/partial": {"json": {"bytes": len(sound()["net.bin"])}},
            "PATCH /blobs/<sha256>/partial": {"content": sound()["net.bin"]},
            "PATCH /models/<name>": {"json": {"default_branch": "release"}},
            "PUT /models/<name>/aliases/<alias>": {"json": {"audit_id": second}},
            "PUT /models/<name>/policy": {"content": "max_opset = 18"},
            "POST /models/<name>/waivers": {"json": waiver},
            "PUT /policies/<pattern>": {"content": "max_opset = 18"},
            "POST /reaudits": {"json": reaudit},
            "POST /tokens": {"json": {"name": "ci", "scope": "read", "models": models}},
            "POST /webhooks": {"json": hook},
            "PATCH /webhooks/<int:webhook_id>": {"json": {"format": "slack"}},
        }

    def send(self, client, method, rule):
        route = f"{method} {rule.removeprefix('/api/v1')}"
        # A model with an alias or a queued audit cannot be deleted.
        values = self.values | ({"name": self.spare} if route == "DELETE /models/<name>" else {})
        return client.request(method, fill(rule, **values), **self.bodies.get(route, {}))


@pytest.fixture
def belongings(service):
    with Receiver() as receiver:
        yield lambda prefix: Belongings(service, prefix, receiver)


def guarded(routes):
    """In an order in which each request can succeed."""
    found = [(method, rule) for method, rule in routes if scope_of(f"{method} {rule}") != "public"]
    order = ["GET", "PUT", "PATCH", "POST", "DELETE"]
    return sorted((one for one in found if one[1] != "/logout"), key=lambda one: order.index(one[0]))


def test_a_team_administrator_who_may_read_all_models_keeps_both_rights(
    service, routes, member_of, belongings
):
    own, other = belongings(TEAM), belongings(OTHER)
    person, reader, admin = member_of("lead", "read"), member_of("read"), member_of("admin")
    # The newest person, who is not used below.
    member_of("read")
    own.values["person_id"] = service.get("/people", limit=1)["items"][0]["id"]
    for method, rule in guarded(routes):
        route = f"{method} {rule}"
        if method == "GET" and not re.fullmatch(FOR_ALL_MODELS, route):
            target, peer = (other, reader) if scope_of(route) == "read" else (own, admin)
            status = target.send(person, method, rule).status_code
            assert status == 200 or status == target.send(peer, method, rule).status_code < 500, route
        else:
            # This also shows that the request is valid, so that below only a lack of rights refuses it.
            reply = own.send(admin if re.fullmatch(FOR_ALL_MODELS, route) else person, method, rule)
            assert reply.is_success, (route, reply.text)
    # The scope `read` and the scope `admin` give this person different models.
    person = member_of("lead", "other-upload")
    assert person.get(own.send(person, "POST", "/api/v1/reaudits").headers["Location"]).status_code == 200


def test_no_right_on_one_team_combines_with_the_models_of_another(service, routes, member_of, belongings):
    other = belongings(OTHER)
    token = service.new_token("admin", models=[f"{TEAM}-*"], team_admin=True)["token"]
    # Each administers TEAM, and has these scopes on OTHER.
    callers = [
        (browser_of(service, token), []),
        (member_of("lead", "read"), SCOPES[:1]),
        (member_of("lead", "other-upload"), SCOPES[:2]),
        (member_of("lead", "other-admin"), SCOPES),
    ]
    changes, audits = service.get("/changes", limit=1), service.get("/audits", model=other.name)
    for (method, rule), (client, scopes) in product(guarded(routes), callers):
        route = f"{method} {rule}"
        is_reserved = re.fullmatch(f"{FOR_TEAM_ADMINS}|{FOR_ALL_MODELS}", route)
        # Content belongs to no model.
        if (scope_of(route) in scopes and not is_reserved) or "/blobs/" in rule:
            continue
        reply = other.send(client, method, rule)
        if re.fullmatch(FOR_ALL_MODELS, route):
            assert reply.status_code == 403, (route, scopes)
        elif route == "POST /api/v1/reaudits" and reply.is_success:
            assert client.get(f"{reply.headers['Location']}/results").json()["items"] == []
        elif method != "GET" or re.search(r"_id>|/models/<", rule):
            assert reply.status_code in (403, 404), (route, scopes, reply.text)
        else:
            assert reply.status_code < 500 and other.name not in reply.text, (route, scopes)
    assert (service.get("/changes", limit=1), service.get("/audits", model=other.name)) == (changes, audits)


def test_a_team_administrator_cannot_loosen_a_company_policy(service, member_of):
    name = unique(TEAM)
    service.api.put(f"/policies/{name}*", content="max_bytes = 1").raise_for_status()
    assert service.audit(sound(), model=name)["verdict"] == "fail"
    token = service.new_token("admin", models=[f"{TEAM}-*"], team_admin=True)["token"]
    child = service.client(token).post("/tokens", json={"name": "ci", "scope": "admin", "models": [name]})
    loose = {"content": "max_bytes = 1000000"}
    for client in (
        browser_of(service, token),
        service.client(child.json()["token"], ""),
        member_of("lead", "read"),
    ):
        for method, route, options in (
            ("PUT", f"/policies/{name}*", loose),
            ("PUT", f"/policies/{name}", loose),
            ("DELETE", f"/policies/{name}*", {}),
            ("PUT", f"/models/{name}/policy", loose),
            ("POST", f"/models/{name}/waivers", {"json": {"rule": "policy.max-bytes", "reason": "Ours"}}),
        ):
            assert client.request(method, f"/api/v1{route}", **options).status_code == 403, (method, route)
    sent = service.audit(sound(), client=service.client(token), model=f"{name}-new", policy=loose["content"])
    assert sent["verdict"] == "fail"
