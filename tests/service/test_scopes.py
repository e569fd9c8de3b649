"""Every route of the application, API and pages alike, against every kind of caller."""

import re

import pytest

from service.app import create_app
from store.database.schema import migrate
from store.settings import Settings
from tests.servers import unique
from tests.service.uploads import sound
from workers.context import Context

SCOPES = ["read", "upload", "admin"]
# The first line that matches gives the scope. It is written apart from the views, so as to check them.
NEEDED = [
    (r"GET /(healthz|readyz|metrics|openapi\.json|static/.*|docs(/.*)?)|\w+ /login(/.*)?", "public"),
    (r"\w+ (/api/v1)?/(tokens|webhooks|deliveries|changes|settings)(/.*)?", "admin"),
    (r"\w+ /api/v1/blobs/.*|GET /name-note", "upload"),
    (r"(GET|HEAD) .*|POST /logout", "read"),
    (r"POST (/api/v1)?/audits(/<int:audit_id>/rerun)?", "upload"),
    (r".*", "admin"),
]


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


def outcome(reply):
    assert reply.status_code < 500, reply.request.url
    if reply.status_code == 401 or (reply.status_code == 302 and reply.next_request.url.path == "/login"):
        return "unknown"
    return "forbidden" if reply.status_code == 403 else "admitted"


def test_every_route_takes_its_scope_and_no_less(service, routes):
    tokens = {scope: service.new_token(scope)["token"] for scope in SCOPES}
    revoked = service.new_token("admin")
    browsers = [(None, browser_of(service)), (None, browser_of(service, revoked["token"]))]
    browsers += [(scope, browser_of(service, token)) for scope, token in tokens.items()]
    programs = [(None, service.client(token, prefix="")) for token in (None, "wrong", revoked["token"])]
    programs += [(scope, service.client(token, prefix="")) for scope, token in tokens.items()]
    service.api.delete(f"/tokens/{revoked['id']}").raise_for_status()

    wrong = []
    for method, rule in routes:
        if (method, rule) == ("POST", "/login"):
            continue
        needed = next(scope for pattern, scope in NEEDED if re.fullmatch(pattern, f"{method} {rule}"))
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
    browser = browser_of(service, service.new_token("admin", models=[f"{team}-*"])["token"])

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
