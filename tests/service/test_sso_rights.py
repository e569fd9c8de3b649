"""What a person may do after single sign-on, and for how long."""

import json
import re
from datetime import timedelta

from sqlalchemy import select

from service.auth import LOGIN_KEY
from store.database.columns import now
from store.database.tables import Login, Person, Reaudit, ReauditItem, Token
from tests.servers import unique
from tests.service.logins import TEAM, attempt, is_logged_in, once
from tests.service.uploads import sound


def test_a_login_follows_the_settings_the_latest_groups_and_its_lifetime(web, other_web, provider, database):
    subject = provider.person(groups=["owners", "unmapped"])
    browser = web.log_in(provider, subject)

    def statuses(**settings):
        with other_web(**settings) as changed:
            same = changed.browser()
            same.cookies.update(browser.cookies)
            return [same.get(f"/api/v1/{route}").status_code for route in ("models", "tokens")]

    assert statuses(groups={"unmapped": {"scope": "read"}}) == [200, 403]
    assert statuses(groups={"staff": {"scope": "read"}}) == [401, 401]
    assert statuses(oidc_issuer="https://other.test") == statuses(oidc_issuer=None) == [401, 401]
    assert browser.get("/api/v1/tokens").status_code == 200

    web.log_in(provider, provider.person(subject, groups=["staff"]))
    assert browser.get("/api/v1/tokens").status_code == 403
    assert attempt(web, provider, subject=subject, groups=[])[1].status_code == 403
    assert not is_logged_in(browser)

    browser = web.log_in(provider, subject := provider.person(groups=["staff"]))
    with database.write() as session:
        person = session.scalar(select(Person).filter_by(subject=subject))
        login = session.scalars(select(Login).filter_by(token_id=person.id)).one()
        assert round((login.expires_at - now()) / timedelta(hours=1)) == 12
        login.expires_at = now()
    assert not is_logged_in(browser)


def test_changes_and_waivers_name_the_person_who_stays_the_same_under_a_new_name(service, web, provider):
    model = service.audit(sound(), model=unique(TEAM))["model"]
    first, second = unique("person"), unique("person")
    for subject, name in ((first, "Ada\nByron"), (first, "Ada King"), (second, "Ada King")):
        provider.person(subject, groups=["leads"], name=name, email="ada@example.com")
        waiver = {"rule": "graph.cycle", "reason": "Known"}
        reply = web.log_in(provider, subject).post(f"/api/v1/models/{model}/waivers", json=waiver)
        assert reply.json()["created_by"] == f"{' '.join(name.split())} (ada@example.com)"
    namesake, renamed, original = service.get("/changes", model=model)["items"]
    assert (original["actor"], original["token_id"]) == ("Ada Byron (ada@example.com)", None)
    assert original["person_id"] == renamed["person_id"] != namesake["person_id"]
    assert service.get("/changes", person_id=original["person_id"])["items"] == [renamed, original]


def test_a_persons_login_is_no_api_token(service, web, provider, database):
    name = unique("Ada")
    browser = web.log_in(provider, provider.person(groups=["owners"], name=name))
    with database.read() as session:
        row = session.scalars(select(Token).filter_by(name=name)).one()
    assert name not in service.api.get("/tokens").text
    assert service.api.delete(f"/tokens/{row.id}").status_code == 404
    cookie = browser.cookies["weighbridge_session"]
    login = web.app.session_interface.get_signing_serializer(web.app).loads(cookie)[LOGIN_KEY]
    for secret in (cookie, login, row.secret_hash):
        reply = web.browser().get("/api/v1/models", headers={"Authorization": f"Bearer {secret}"})
        assert reply.status_code == 401
    assert browser.post("/logout").status_code == 303
    assert not is_logged_in(browser)


def test_an_administrator_of_all_models_finds_a_person_and_ends_their_logins(service, web, provider):
    name = unique("Ada")
    subject = provider.person(groups=["leads"], name=name)
    laptop, phone = (web.log_in(provider, subject) for _ in range(2))
    colleague = web.log_in(provider, provider.person(groups=["leads"]))
    (person,) = service.get("/people", q=name.upper())["items"]
    assert service.get("/people", q=subject)["items"] == [person]
    assert (person["name"], person["groups"], person["logins"]) == (name, ["leads"], 2)
    route = f"/people/{person['id']}/logins"
    assert colleague.delete(f"/api/v1{route}").status_code == 403
    assert is_logged_in(laptop)

    assert [service.api.delete(route).status_code for _ in range(2)] == [204, 204]
    assert list(map(is_logged_in, (laptop, phone, colleague))) == [False, False, True]
    assert service.get("/people", q=subject)["items"][0]["logins"] == 0
    (change,) = service.get("/changes", q=name)["items"]
    assert (change["action"], change["detail"]) == ("person.logged_out", {"id": person["id"], "logins": 2})
    assert service.api.delete(f"/people/{service.new_token('read')['id']}/logins").status_code == 404
    assert is_logged_in(web.log_in(provider, subject))


def test_what_a_person_makes_for_a_team_lasts_a_year_and_reaches_no_further(service, web, provider):
    browser = web.log_in(provider, provider.person(groups=["leads", "staff"], name="Ada"))

    def create(**fields):
        return browser.post("/api/v1/tokens", json={"name": "ci", "scope": "read"} | fields)

    assert [create(**fields).status_code for fields in ({}, {"models": ["other"]})] == [403, 403]
    late = (now() + timedelta(days=366)).isoformat()
    assert create(models=[f"{TEAM}-a"], expires_at=late).status_code == 422
    token = create(models=[f"{TEAM}-a"]).json()
    assert (token["created_by"], token["expires_at"][:7]) == ("Ada", f"{now() + timedelta(days=365):%Y-%m}")
    browser.post("/logout")
    assert service.client(token["token"]).get("/models").status_code == 200


@once
def test_a_reaudits_page_offers_to_cancel_it_only_to_those_who_may(service, web, provider, database):
    audit = service.audit(sound(), model=unique(TEAM))
    lead, owner = (
        web.log_in(provider, provider.person(groups=[name, "staff"])) for name in ("leads", "owners")
    )
    for limited_to, allowed in ((None, [False, True]), (json.dumps([f"{TEAM}-*"]), [True, True])):
        with database.write() as session:
            reaudit = Reaudit(models=["*"], dry_run=True, limited_to=limited_to, created_by="Ada")
            session.add(reaudit)
            session.flush()
            # With no due time, no worker takes it.
            job = {"status": "queued", "outcome": "waiting", "refs": []}
            session.add(ReauditItem(reaudit_id=reaudit.id, audit_id=audit["id"], **job))
        route = f"/reaudits/{reaudit.id}"
        assert [f"{route}/cancel" in one.get(route).text for one in (lead, owner)] == allowed
        assert [one.post(f"/api/v1{route}/cancel").is_success for one in (lead, owner)] == allowed


@once
def test_administrators_see_the_groups_that_are_theirs(web, provider):
    def shown(group):
        subject = provider.person(groups=[group])
        page = web.log_in(provider, subject).get("/settings/groups").text
        return re.findall(
            r'class="wraps">(staff|leads|owners)\b\s*<td data-label="Scope"', page
        ), subject in page

    assert shown("owners") == (["leads", "owners", "staff"], True)
    assert shown("leads")[0] == ["leads"]
    assert (
        "<h2>People"
        not in web.log_in(provider, provider.person(groups=["leads"])).get("/settings/groups").text
    )
