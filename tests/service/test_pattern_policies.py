"""Policies by name pattern, and every way round one."""

from urllib.parse import quote

import pytest

from store.inventory.applied_policy import by_precedence
from tests.servers import unique
from tests.service.uploads import cut, sound

SMALL, LAX = "max_bytes = 10\n", 'max_bytes = "1 GB"\n'
WAIVER = {"rule": "policy.max-bytes", "reason": "It is needed."}


@pytest.fixture
def team():
    return unique("team")


@pytest.fixture
def admin(service, team):
    """The team's own administrator."""
    return service.client_with("admin", models=[f"{team}-*"])


def route(pattern):
    return f"/policies/{quote(pattern)}"


def store(service, pattern, text):
    return service.api.put(route(pattern), content=text).raise_for_status()


def judged(service, audit):
    policy = service.get(f"/audits/{audit['id']}/report")["policy"]
    assert (audit["policy_source"], audit["policy_pattern"]) == (policy["source"], policy["pattern"])
    return audit["verdict"], policy["pattern"], policy["ignored"]


def test_a_new_name_cannot_escape_by_its_own_policy_waivers_or_letter_case(service, team):
    store(service, f"{team}-*", SMALL)
    uploader = service.client_with("upload", models=[f"{team}-*", f"{team.upper()}-*"])
    lax = LAX + '[rules]\n"policy.max-bytes" = "off"\n[[waive]]\nrule = "policy.max-bytes"\nreason = "Ours"'
    for name in (f"{team}-new", f"{team.upper()}-new"):
        audit = service.audit(sound(), model=name, client=uploader, policy=lax)
        assert judged(service, audit) == ("fail", f"{team}-*", ["uploaded-policy"])
    for form in ("text", "markdown", "html", "junit", "sarif", "cyclonedx"):
        text = uploader.get(f"/audits/{audit['id']}/report", params={"format": form}).text
        assert f"{team}-*" in text.replace("\\", "") and "uploaded" in text, form


def test_the_models_own_policy_comes_first_then_the_longest_pattern_then_the_uploads(service, team):
    model = f"{team}-big-1"
    first = service.audit(sound(), model=model, policy=LAX)
    assert (first["policy_source"], first["verdict"]) == ("uploaded", "pass")

    def rerun():
        return judged(service, service.api.post(f"/audits/{first['id']}/rerun?wait=60").json())[:2]

    store(service, f"{team}-big-?", LAX)
    store(service, f"{team}-*", SMALL)
    assert rerun() == ("pass", f"{team}-big-?")
    service.api.delete(route(f"{team}-big-?")).raise_for_status()
    assert rerun() == ("fail", f"{team}-*")
    service.api.put(f"/models/{model}/policy", content=LAX).raise_for_status()
    assert rerun() == ("pass", None)
    applied = service.get(f"/models/{model}/applied-policy")
    assert applied == {"source": "stored", "text": LAX, "pattern": None, "covered_by": f"{team}-*"}


def test_patterns_of_one_length_have_a_fixed_order():
    ordered = ["abc-*", "ab-c", "ab-?", "*b-c", "Ab-*", "ac-*", "*b-*", "*"]
    assert by_precedence(reversed(ordered)) == ordered


def test_edits_are_checked_guarded_by_etags_and_logged(service, team):
    path = route(f"{team}-*")
    refused = service.api.put(path, content="\nmax_byte = 1")
    assert (refused.status_code, "line 2" in refused.text) == (422, True)
    for pattern, text in ((f"{team} a", LAX), ("x" * 129, LAX), (f"{team}-*", ""), (f"{team}-*", "\ufeff")):
        assert service.api.put(route(pattern), content=text).status_code == 422
    for odd in ("\0", "%", "\u0130"):
        assert [service.api.request(method, route(odd)).status_code for method in ("GET", "DELETE")] == [
            404,
            404,
        ]
    assert service.api.put(path, content=LAX, headers={"If-Match": "*"}).status_code == 412
    assert (service.api.get(path).status_code, service.api.delete(path).status_code) == (404, 404)

    etag = service.api.put(path, content=LAX.encode("utf-16"), headers={"If-None-Match": "*"}).headers["ETag"]
    found = service.api.get(route(f"{team.upper()}-*"))
    assert (found.text, found.headers["ETag"]) == (LAX, etag)
    assert service.api.put(path, content=SMALL, headers={"If-None-Match": "*"}).status_code == 412
    assert service.api.put(route(f"{team.upper()}-*"), content=SMALL, headers={"If-Match": etag}).is_success
    assert service.api.put(path, content=LAX, headers={"If-Match": etag}).status_code == 412
    assert service.api.delete(path, headers={"If-Match": etag}).status_code == 412
    assert service.api.delete(path).status_code == 204
    changes = [(c["action"], c["detail"]) for c in service.get("/changes", q=f"{team}-*")["items"]]
    assert changes == [
        ("pattern_policy.removed", {"before": SMALL, "after": None}),
        ("pattern_policy.set", {"before": LAX, "after": SMALL}),
        ("pattern_policy.set", {"before": None, "after": LAX}),
    ]


def test_a_limited_token_reads_only_what_concerns_its_models(service, team, admin):
    other = unique("other")
    for pattern in (f"{team[:-1]}*", f"{team}-later-*", f"*-a-{team}", f"{other}-*", f"*-b-{team}"):
        store(service, pattern, LAX)
    for name in (f"{team}-a-{team}", f"{other}-a-{team}"):
        service.api.put(f"/models/{name}/policy", content=LAX).raise_for_status()
    first = admin.get("/policies", params={"limit": 2}).json()
    rest = admin.get("/policies", params={"cursor": first["next"]}).json()
    assert [(item["pattern"], item["model_count"]) for item in first["items"] + rest["items"]] == [
        (f"{team}-later-*", 0),
        (f"*-a-{team}", 1),
        (f"{team[:-1]}*", 0),
    ]
    assert admin.get(route(f"*-a-{team}")).text == LAX
    assert admin.get(route(f"{other}-*")).status_code == 404
    for pattern in (f"{team}-later-*", f"{team}-new-*", f"{other}-*"):
        assert admin.put(route(pattern), content=SMALL).status_code == 403
        assert admin.delete(route(pattern)).status_code == 403


def test_what_a_team_set_before_the_pattern_counts_only_once_it_is_approved(service, team, admin):
    model = f"{team}-a"
    admin.put(f"/models/{model}/policy", content=LAX).raise_for_status()
    admin.post(f"/models/{model}/waivers", json=WAIVER).raise_for_status()
    old = service.audit(sound(), model=model)
    assert judged(service, old) == ("pass", None, [])

    store(service, f"{team}-*", SMALL)
    new = service.audit(sound(), model=model)
    assert judged(service, new) == ("fail", f"{team}-*", ["team-policy", "team-waivers"])
    assert admin.get(f"/models/{model}/applied-policy").json()["text"] == SMALL
    assert admin.put(f"/models/{model}/aliases/production", json={"audit_id": old["id"]}).status_code == 409
    for name in (model, f"{team}-new"):
        assert admin.put(f"/models/{name}/policy", content=LAX).status_code == 403
    assert admin.get(f"/models/{team}-new").status_code == 404
    assert admin.post(f"/models/{model}/waivers", json=WAIVER).status_code == 403

    service.api.put(f"/models/{model}/policy", content=LAX).raise_for_status()
    assert admin.put(f"/models/{model}/aliases/production", json={"audit_id": old["id"]}).status_code == 409
    again = admin.post(f"/audits/{old['id']}/rerun?wait=60").json()
    assert judged(service, again) == ("pass", None, ["team-waivers"])
    assert admin.put(f"/models/{model}/aliases/production", json={"audit_id": old["id"]}).is_success


def test_a_team_cannot_drop_a_stricter_policy_and_a_company_waiver_applies(service, team, admin):
    model = f"/models/{team}-a"
    store(service, f"{team}-*", LAX)
    service.api.put(f"{model}/policy", content=SMALL).raise_for_status()
    assert [admin.delete(path).status_code for path in (f"{model}/policy", model)] == [403, 403]
    waiver = service.api.post(f"{model}/waivers", json=WAIVER).json()
    assert service.audit(sound(), model=f"{team}-a")["verdict"] == "pass"
    assert admin.delete(f"{model}/waivers/{waiver['id']}").is_success


def test_a_team_moves_or_drops_a_baseline_only_if_the_policy_uses_none(service, team, admin):
    store(service, f"{team}-*", "max_growth_percent = 10")
    first, model = service.audit(cut(), model=f"{team}-a"), f"/models/{team}-a"
    second = service.audit(sound(), model=f"{team}-a")
    assert first["verdict"] == "fail"

    def attempts():
        edits = ({"pinned_audit_id": second["id"]}, {"default_branch": "none"})
        return [
            *(admin.patch(model, json=edit).status_code for edit in edits),
            admin.delete(model).status_code,
        ]

    assert attempts() == [403, 403, 403]
    store(service, f"{team}-*", LAX)
    assert attempts() == [200, 200, 204]
