"""What a release stored opens whole in today's service, and that release's client still works with it."""

import json
import subprocess
from contextlib import closing
from urllib.parse import urlencode, urlsplit

from audit.exports import FORMS
from service.app import create_app
from store.database.schema import migrate
from store.settings import Settings
from tests.auditing import write_files
from tests.cli.running import environment
from tests.programs import eventually
from tests.service.uploads import cut, sound
from tests.upgrade.filling import GUARDED, MISLED, POLICY, answer_of
from workers.context import Context

# Lists to which the upgraded service adds by itself: its own start-up token, and the queued upload.
_GROWING = ("/tokens", "/changes", "/audits?limit=100", "/models")

_NEED_AN_ISSUER = ("/login/sso", "/login/callback", "/settings/groups")


def losses(before, after, place):
    """Where `after` lacks or changes something of `before`. It may have more fields."""
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before.keys() - {"last_used_at"}:
            yield from losses(before[name], after.get(name, "absent"), f"{place} {name}")
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from losses(*pair, f"{place} {index}")
    elif before != after:
        yield f"{place}: {before!r:.200} became {after!r:.200}"


def test_every_stored_record_reads_as_it_did(upgraded):
    service, stored = upgraded
    assert sum(answer["status"] == 200 for answer in stored.answers.values()) > 300
    for route, before in stored.answers.items():
        after = answer_of(service, route)
        if route in _GROWING:
            key = "name" if route == "/models" else "id"
            known = {item[key] for item in before["body"]["items"]}
            after["body"]["items"] = [item for item in after["body"]["items"] if item[key] in known]
        assert list(losses(before, after, route)) == []


def test_a_stored_pull_request_stands_for_no_release_and_a_stored_rerun_overturns(upgraded):
    service, stored = upgraded
    route, ids = f"/models/{MISLED}", stored.misled
    found = [service.get(f"{route}/versions/{ref}")["id"] for ref in ("1", "2", "latest")]
    assert found == [ids["first"], ids["again"], ids["first"]]
    assert service.get(route)["latest"]["id"] == ids["again"]
    second = service.get(f"/audits/{ids['second']}")
    assert (second["overturned"], second["superseded_by_id"]) == (True, ids["again"])
    refused, promoted = (
        service.api.put(f"{route}/aliases/production", json={"audit_id": ids[name]})
        for name in ("second", "first")
    )
    assert (refused.status_code, promoted.json()["standing"]) == (409, "unchecked")
    assert service.audit(sound(), model=MISLED)["version"] == "3"


def _pages_of_audit(service, audit, other):
    page = f"/audits/{audit['id']}"
    yield from (page, f"{page}/tensors", f"{page}/graph", f"{page}/compare")
    yield f"{page}/waiver-warnings?rule=weights.size-mismatch&subject=dense"
    yield f"{page}/compare?against={other['id']}"
    yield f"/api/v1{page}/diff?against={other['id']}"
    yield f"/api/v1{page}/diff?against={other['id']}&basis=values&wait=60"
    yield f"{page}/compare?against={other['id']}"
    yield f"/api/v1{page}/tensors?format=csv"
    yield from (f"/api/v1{page}/report?format={name}" for name in FORMS)
    if (graph := service.api.get(f"{page}/graph")).is_success:
        yield from (f"{page}/graph/{part}" for part in ("drawing", "panel", "matches?q=a"))
        for node in graph.json()["nodes"][:1]:
            yield f"{page}/graph/drawing?{urlencode({'node': node['name']})}"
            yield f"{page}/graph/panel?at=0"


def _pages(service, stored):
    yield from ("/", "/choices", "/login", "/healthz", "/readyz", "/metrics", "/openapi.json")
    yield f"/name-note?name={GUARDED}"
    yield from ("/api/v1/targets", "/api/v1/targets/models?target=ios@17")
    yield from ("/reference", "/reference/swagger-ui.css", "/static/icon.svg")
    yield from (f"/settings{page}" for page in ("", "/tokens", "/changes", "/webhooks", "/signing-key"))
    yield "/api/v1/people"
    yield f"/settings/webhooks/{stored.webhook['id']}"
    for name in sorted({audit["model"] for audit in stored.audits}):
        yield from (f"/models/{name}", f"/models/{name}/policy", f"/models/{name}/aliases")
        yield from (
            f"/api/v1/models/{name}/{part}" for part in ("aliases", "alias-history", "applied-policy")
        )
    yield from (f"/api/v1/models/{GUARDED}/versions/{ref}" for ref in ("1.0", "latest"))
    yield from ("/api/v1/signing-key", f"/api/v1/audits/{stored.pinned['id']}/signature")
    for page in ("/policies", f"/policies/{GUARDED}*", "/reaudits", "/reaudits/1"):
        yield from (page, f"/api/v1{page}")
    yield "/api/v1/reaudits/1/results"
    for index, audit in enumerate(stored.audits):
        yield from _pages_of_audit(service, audit, stored.audits[index - 1])


def _views_left_out(paths, folder):
    """The views that answer GET, and that none of the paths leads to."""
    context = Context.open(Settings(data_dir=folder))
    with closing(context.database):
        migrate(context.database)
        routes = create_app(context, "http://localhost").url_map
    reached = {routes.bind("localhost").match(urlsplit(path).path)[0] for path in paths}
    return {rule.endpoint for rule in routes.iter_rules() if "GET" in rule.methods} - reached


def test_every_page_and_export_opens_with_the_stored_login(upgraded, tmp_path):
    service, stored = upgraded
    browser, pages = service.client(prefix=""), list(_pages(service, stored))
    browser.cookies.update(stored.cookies)
    promotion = {"audit_id": stored.pinned["id"]}
    service.api.put(f"/models/{GUARDED}/aliases/signed", json=promotion).raise_for_status()
    service.api.put(f"/policies/{GUARDED}*", content="max_bytes = 1").raise_for_status()
    service.api.post("/reaudits", json={"models": ["*"], "dry_run": True}).raise_for_status()
    reaudit = service.get("/reaudits/1", wait=60)
    assert (reaudit["changes"], reaudit["counts"]["unchanged"]) == ([], reaudit["total"])
    assert [browser.get(page).status_code for page in _NEED_AN_ISSUER] == [404] * len(_NEED_AN_ISSUER)
    assert (
        _views_left_out(
            [*pages, *_NEED_AN_ISSUER, *(f"/api/v1{route}" for route in stored.answers)], tmp_path
        )
        == set()
    )
    for page in pages:
        reply = browser.get(page, follow_redirects=True)
        assert reply.status_code == 200, page
        assert reply.url.path != "/login" or page == "/login", page


def test_a_stored_audit_does_not_differ_from_its_rerun(upgraded):
    service, stored = upgraded
    for audit in (
        audit for audit in stored.audits if audit["verdict"] == "pass" and not audit["counts"]["waived"]
    ):
        again = service.api.post(f"/audits/{audit['id']}/rerun", params={"wait": 60}).json()
        for basis in ("figures", "values"):
            found = service.get(f"/audits/{again['id']}/diff", against=audit["id"], basis=basis, wait=60)
            assert (found["basis"], found["differs"]) == (basis, False), (audit["model"], found["answer"])


def test_stored_tokens_keep_their_scopes(upgraded):
    service, stored = upgraded

    def statuses(token):
        client = service.client(token["token"])
        return [client.get(route).status_code for route in (f"/models/{GUARDED}", "/models/onnx", "/tokens")]

    assert {name: statuses(token) for name, token in stored.tokens.items()} == {
        "read": [200, 200, 403],
        "upload": [200, 200, 403],
        "admin": [200, 200, 200],
        "limited": [200, 404, 403],
        "limited admin": [200, 404, 403],
        "revoked": [401, 401, 401],
    }


def test_no_stored_token_becomes_a_team_administrator(upgraded):
    service, stored = upgraded
    assert {token["team_admin"] for token in service.get("/tokens")["items"]} == {False}
    client = service.client(stored.tokens["limited admin"]["token"])
    hook = {"url": stored.receiver.url, "events": ["gate.failed"], "models": [GUARDED]}
    replies = (
        client.post("/tokens", json={"name": "new", "scope": "read", "models": [GUARDED]}),
        client.delete(f"/tokens/{stored.tokens['limited']['id']}"),
        client.post("/webhooks", json=hook),
        client.get("/webhooks"),
    )
    assert [reply.status_code for reply in replies] == [403] * 4
    assert {change["model"] for change in client.get("/changes").json()["items"]} == {GUARDED}


def test_the_stored_policy_pin_and_waiver_judge_new_uploads(upgraded):
    service, stored = upgraded
    grown, waived = (service.audit(files, model=GUARDED) for files in (sound(outputs=16), cut(start=3)))
    assert (grown["verdict"], grown["policy_source"]) == ("fail", "stored")
    assert grown["baseline_id"] == stored.pinned["id"]
    assert [finding["rule"] for finding in grown["findings"]] == ["policy.max-growth"]
    assert (waived["verdict"], [finding["waiver"] for finding in waived["findings"]]) == ("pass", ["Known"])


def test_stored_files_and_queued_uploads_are_audited_as_before(upgraded):
    service, stored = upgraded
    for audit in stored.audits:
        again = (
            service.api.post(f"/audits/{audit['id']}/rerun", params={"wait": 60}).raise_for_status().json()
        )
        assert (again["verdict"], again["format"]) == (audit["verdict"], audit["format"]), audit["model"]
    if stored.queued:
        assert service.get(f"/audits/{stored.queued['id']}", wait=60)["verdict"] == "pass"


def test_the_released_client_uploads_and_the_stored_webhook_hears_of_it(upgraded, release, tmp_path):
    service, stored = upgraded
    variables = environment(WEIGHBRIDGE_URL=service.url, WEIGHBRIDGE_TOKEN=stored.tokens["upload"]["token"])

    def upload(files, version, *options):
        folder = write_files(tmp_path / version, files)
        command = [release, "upload", folder, "--model", "ncnn", "--version", version, *options]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert done.stdout and "Traceback" not in done.stderr, done.stderr
        return done

    outputs = [f"--output={tmp_path}/report{suffix}" for suffix in (".sarif", ".html", ".md", ".xml")]
    passed = upload(sound(start=11), "sound", *outputs)
    failed = upload(cut(start=12), "truncated", "--format=json")
    assert (passed.returncode, passed.stdout.split()[0]) == (0, "PASS")
    assert "since ncnn@1" in passed.stdout
    assert (failed.returncode, json.loads(failed.stdout)["verdict"]) == (1, "fail")

    def alerts():
        return [sent for sent in stored.receiver.received if sent.event["type"] == "weights.invalid_size"]

    alert = eventually(lambda: next((s for s in alerts() if s.event["data"]["version"] == "truncated"), None))
    # The release's own alert is not verified, since a signature is good for only five minutes.
    assert alert.verified(stored.webhook["secret"])["data"].keys() >= alerts()[0].event["data"].keys()


def test_stored_records_can_be_changed_and_removed(upgraded):
    service, stored = upgraded
    model, hook = f"/models/{GUARDED}", f"/webhooks/{stored.webhook['id']}"
    (waiver,) = stored.answers[f"{model}/waivers"]["body"]["items"]
    delivery = stored.answers[f"{hook}/deliveries"]["body"]["items"][0]
    for method, route, options in (
        ("PUT", f"{model}/policy", {"content": POLICY + "stable_interface = true\n"}),
        ("DELETE", f"{model}/policy", {}),
        ("POST", f"{model}/waivers", {"json": {"rule": "graph.cycle", "reason": "Known"}}),
        ("DELETE", f"{model}/waivers/{waiver['id']}", {}),
        ("PATCH", model, {"json": {"pinned_audit_id": None}}),
        ("POST", f"{hook}/deliveries/{delivery['id']}/redeliver", {}),
        ("POST", f"{hook}/ping", {}),
        ("POST", f"{hook}/rotate-secret", {}),
        ("PATCH", hook, {"json": {"format": "slack"}}),
        ("DELETE", hook, {}),
        ("POST", "/webhooks", {"json": {"url": stored.receiver.url, "events": ["gate.failed"]}}),
        ("POST", "/tokens", {"json": {"name": "new", "scope": "read"}}),
        ("DELETE", f"/tokens/{stored.tokens['read']['id']}", {}),
        ("PUT", f"{model}/aliases/signed", {"json": {"audit_id": stored.pinned["id"]}}),
        ("DELETE", f"{model}/aliases/signed", {}),
        ("DELETE", model, {}),
    ):
        reply = service.api.request(method, route, **options)
        assert reply.is_success, (method, route, reply.text)
    done = service.run("gc")
    assert done.returncode == 0, done.stderr
    kept = next(route for route in stored.answers if "/files/" in route)
    assert answer_of(service, kept) == stored.answers[kept]
