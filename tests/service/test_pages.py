import re

import pytest
from sqlalchemy import delete

from store.access.logins import MAX_FAILURES
from store.database.tables import FailedLogin
from tests.servers import ADMIN_TOKEN
from tests.service.uploads import cut, sound


def csrf_token(browser):
    return re.search(r'name="csrf_token" value="([^"]+)"', browser.get("/login").text)[1]


def log_in(browser, token=ADMIN_TOKEN, **params):
    return browser.post("/login", params=params, data={"token": token, "csrf_token": csrf_token(browser)})


@pytest.fixture
def browser(service):
    return service.client(prefix="")


def test_a_page_leads_to_the_login_and_back(service, browser):
    page = f"/audits/{service.audit(sound())['id']}"
    assert browser.get(page).next_request.url.params["next"] == page
    reply = log_in(browser, next=page)
    assert reply.headers["Location"] == page
    assert all(flag in reply.headers["Set-Cookie"] for flag in ("HttpOnly", "SameSite=Lax"))
    assert browser.get(page).status_code == 200


@pytest.mark.parametrize(
    "elsewhere", ["//example.org", "/\\example.org", "/\t/example.org", "https://example.org"]
)
def test_the_login_never_leads_to_another_site(browser, elsewhere):
    assert log_in(browser, next=elsewhere).headers["Location"] == "/"


def test_pages_show_the_audit_and_keep_names_as_text(service, browser):
    audit = service.audit(cut(layer="<script>"), version="<i>")
    log_in(browser)
    inventory, page = browser.get("/"), browser.get(audit["url"])
    assert audit["model"] in inventory.text
    assert "&lt;i&gt;" in inventory.text
    assert "weights.size-mismatch" in page.text
    assert "&lt;script&gt;" in page.text
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    missing = browser.get("/audits/999999999")
    assert (missing.status_code, missing.headers["Content-Type"]) == (404, "text/html; charset=utf-8")


def test_a_cookie_changes_nothing_without_the_csrf_token(service, browser):
    assert browser.post("/login", data={"token": ADMIN_TOKEN}, headers={"Origin": "null"}).status_code == 403
    log_in(browser)
    request = {"url": "/api/v1/tokens", "json": {"name": "from a page", "scope": "read"}}
    assert browser.post(**request).status_code == 403
    assert browser.post(**request, headers={"X-CSRF-Token": csrf_token(browser)}).status_code == 201


def test_a_login_ends_with_logging_out_and_with_its_token(service, browser):
    token = service.new_token("read")
    log_in(browser, token["token"])
    copied = service.client(prefix="")
    copied.cookies.update(browser.cookies)
    assert copied.get("/").status_code == 200
    browser.post("/logout", data={"csrf_token": csrf_token(browser)})
    assert copied.get("/").status_code == 302

    log_in(browser, token["token"])
    service.api.delete(f"/tokens/{token['id']}")
    assert browser.get("/").status_code == 302


def test_failed_logins_are_limited_and_a_lasting_token_is_no_link(browser, database):
    try:
        assert browser.get("/login", params={"token": ADMIN_TOKEN}).status_code == 401
        assert {log_in(browser, "wrong").status_code for _ in range(MAX_FAILURES - 1)} == {401}
        assert log_in(browser).status_code == 429
    finally:
        with database.write() as session:
            session.execute(delete(FailedLogin))


def test_an_unknown_address_keeps_the_navigation_of_whoever_is_logged_in(browser):
    before = browser.get("/no-such-page")
    log_in(browser)
    after = browser.get("/no-such-page")
    assert (before.status_code, after.status_code) == (404, 404)
    assert ("Log out" in before.text, "Log out" in after.text) == (False, True)
    assert "There is nothing at this address." in after.text
