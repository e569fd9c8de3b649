"""People log in through the identity provider in a real browser, and get what their groups allow."""

import pytest
from playwright.sync_api import expect

from tests.servers import Service
from tests.service.dashboard.browsing import PATIENCE, press, violations
from tests.service.provider import Provider, callback_for
from tests.service.uploads import sound

GROUPS = {
    "vision": {"scope": "admin", "models": ["vision-*"], "team_admin": True},
    "speech": {"scope": "upload", "models": ["asr-*"]},
    "staff": {"scope": "read"},
}


@pytest.fixture(scope="module")
def provider():
    with Provider() as running:
        yield running


@pytest.fixture(scope="module")
def site(provider, tmp_path_factory):
    with Service(tmp_path_factory.mktemp("site"), **provider.settings(GROUPS)) as running:
        yield running
    assert "Traceback" not in running.log
    assert running.settings["oidc_client_secret"] not in running.log


@pytest.fixture(scope="module")
def audits(site):
    return {name: site.audit(sound(), model=name, version="1.0") for name in ("vision-faces", "asr-english")}


@pytest.fixture
def page(browser, site, provider, complaints):
    """Nobody is logged in yet. The provider's page links a style sheet on another host, which is blocked."""
    with browser.new_context(base_url=f"{site.url}/") as context:
        context.set_default_timeout(PATIENCE)
        context.route(
            lambda url: not url.startswith((f"{site.url}/", f"{provider.url}/")), lambda route: route.abort()
        )
        page = context.new_page()
        page.on("pageerror", complaints.append)
        yield page


def log_in(page, provider, **claims):
    page.get_by_role("link", name="Continue with single sign-on").click()
    page.get_by_placeholder("sub").fill(provider.person(**claims))
    press(page, "Authorize")
    page.wait_for_url(lambda url: not url.startswith(provider.url))


def test_two_people_see_only_their_models_and_one_promotes_a_version(page, site, provider, audits):
    faces = f"audits/{audits['vision-faces']['id']}"
    page.goto(faces)
    assert violations(page) == []
    log_in(page, provider, name="Ada King", email="ada@example.com", groups=["vision"])
    expect(page).to_have_url(f"{site.url}/{faces}")
    expect(page.get_by_role("banner")).to_contain_text("Ada King")
    press(page, "Promote")
    page.get_by_role("dialog").get_by_role("button", name="Promote").click()
    expect(page.locator("a.alias").first).to_contain_text("production")
    assert site.get("/models/vision-faces/versions/production")["id"] == audits["vision-faces"]["id"]
    for address in ("models/vision-faces/aliases", "settings/changes"):
        page.goto(address)
        expect(page.get_by_role("main")).to_contain_text("Ada King (ada@example.com)")
    page.goto("")
    expect(page.get_by_role("main")).to_contain_text("vision-faces")
    assert "asr-english" not in page.content()

    press(page, "Log out")
    log_in(page, provider, name="Grace Hopper", groups=["speech"])
    expect(page.get_by_role("main")).to_contain_text("asr-english")
    assert "vision-faces" not in page.content()
    expect(page.get_by_role("link", name="Settings")).to_have_count(0)
    assert page.goto(faces).status == 404

    page.goto("")
    press(page, "Log out")
    log_in(page, provider, name="Alan Turing", groups=["sales"])
    expect(page.get_by_role("main")).to_contain_text("You are in no group that has access")
    page.goto("")
    expect(page).to_have_url(f"{site.url}/login")


@pytest.mark.slow
def test_a_team_administrator_is_offered_just_what_the_team_may_do(page, site, provider, audits):
    page.goto("login")
    log_in(page, provider, name="Ada King", groups=["vision", "staff"])
    for name, offered in (("vision-faces", 1), ("asr-english", 0)):
        assert page.goto(f"audits/{audits[name]['id']}").ok
        for button in ("Promote", "Run again"):
            expect(page.get_by_role("button", name=button, exact=True)).to_have_count(offered)

    page.get_by_role("link", name="Settings").click()
    page.get_by_role("link", name="Groups").click()
    expect(page.get_by_role("rowheader")).to_have_text(["vision"])
    assert violations(page) == []
    page.goto("settings/tokens")
    press(page, "Create a token")
    page.get_by_label("Name").fill("vision-ci")
    press(page, "Create")
    expect(page.locator("#secret-text")).to_contain_text("wb_")
    token = site.get("/tokens")["items"][0]
    assert (token["name"], token["models"], token["created_by"]) == ("vision-ci", ["vision-*"], "Ada King")
    press(page, "Done")
    expect(page.get_by_role("rowheader")).to_contain_text(["vision-ci"])


@pytest.mark.slow
def test_an_administrator_finds_a_person_and_ends_their_logins(page, site, provider):
    with site.client(prefix="") as leaver:
        subject = provider.person(groups=["staff"], name="Edsger Dijkstra")
        leaver.get(callback_for(leaver, provider, subject))
        page.goto("login?next=/settings/groups")
        page.get_by_label("token").fill(site.settings["admin_token"])
        press(page, "Log in")
        page.get_by_label("Search people").fill("dijkstra")
        page.keyboard.press("Enter")
        page.wait_for_url("**/groups?q=dijkstra")
        assert violations(page) == []
        assert leaver.get("/api/v1/models").status_code == 200
        page.on("dialog", lambda dialog: dialog.accept())
        press(page, "End logins")
        expect(page.get_by_role("button", name="End logins")).to_have_count(0)
        assert leaver.get("/api/v1/models").status_code == 401


@pytest.mark.slow
def test_an_administrator_grants_the_right_on_the_tokens_page(page, site):
    page.goto("login")
    page.get_by_label("token").fill(site.settings["admin_token"])
    press(page, "Log in")
    page.get_by_role("link", name="Settings").wait_for()
    page.goto("settings/tokens")
    press(page, "Create a token")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Name").fill("asr-lead")
    dialog.get_by_label("Scope").select_option("admin")
    dialog.get_by_label("Models").fill("asr-*")
    dialog.get_by_label("Team administrator").select_option("Yes")
    press(page, "Create")
    expect(page.locator("#secret-text")).to_contain_text("wb_")
    lead = site.client(page.locator("#secret-text").inner_text())
    assert [token["name"] for token in lead.get("/tokens").json()["items"]] == ["asr-lead"]
