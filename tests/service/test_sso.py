"""The login protocol of single sign-on, against a provider on loopback."""

import hashlib
import hmac
import json
import socket
import threading
from html import unescape

import httpx
import pytest
from flask import Response
from joserfc import jwt
from joserfc.jwk import ECKey
from sqlalchemy import select

from service import oidc
from store.database.tables import Person
from tests.servers import unique
from tests.service.logins import GROUPS, attempt, is_logged_in, once
from tests.service.provider import (
    CLIENT_ID,
    DISCOVERY,
    KEYS,
    TOKEN,
    USERINFO,
    base64url,
    callback_for,
    web_beside,
)


def assert_refused(browser, reply, cause, status=401):
    assert (reply.status_code, is_logged_in(browser)) == (status, False)
    assert cause in unescape(reply.text)


def without(name):
    return lambda claims: {key: value for key, value in claims.items() if key != name}


@once
def test_a_login_uses_pkce_and_keeps_its_verifier_from_the_address(web, provider):
    browser = web.browser()
    started = browser.get("/login/sso")
    asked = httpx.URL(started.headers["Location"]).params
    assert (asked["response_type"], asked["redirect_uri"]) == ("code", f"{web.url}/login/callback")
    assert {base64url(hashlib.sha256(value.encode()).digest()) for value in asked.values()}.isdisjoint(
        {asked["code_challenge"]}
    )
    assert {"Secure", "HttpOnly", "SameSite=Lax"} < set(started.headers["Set-Cookie"].split("; "))
    callback = provider.answer(started.headers["Location"], sub=provider.person(groups=["staff"]))
    assert browser.get(callback).status_code == 303
    assert provider.verified_codes[-1] == httpx.URL(callback).params["code"]
    assert list(browser.cookies) == ["weighbridge_session"]
    assert is_logged_in(browser)


@once
def test_a_callback_works_only_in_the_browser_that_began_it_with_its_own_state(web, provider):
    browser, stranger = web.browser(), web.browser()
    subject = provider.person(groups=["staff"])
    callback, strangers = (httpx.URL(callback_for(one, provider, subject)) for one in (browser, stranger))
    state = callback.params["state"]
    for wrong in (callback.copy_set_param("state", text) for text in ("", "wrong", f"{state[:-1]}x", "é;\n")):
        assert_refused(browser, browser.get(wrong), "began in another browser", 400)
    assert_refused(stranger, stranger.get(callback), "began in another browser", 400)
    stolen_code = strangers.copy_set_param("code", callback.params["code"])
    assert_refused(stranger, stranger.get(stolen_code), "PKCE verification failed")
    assert browser.get(callback).status_code == 303


@once
def test_a_replayed_callback_is_refused_even_with_a_copy_of_its_cookie(web, provider):
    browser, copy = web.browser(), web.browser()
    callback = callback_for(browser, provider, provider.person(groups=["staff"]))
    copy.cookies.update(browser.cookies)
    assert browser.get(callback).status_code == 303
    browser.cookies.delete("weighbridge_session")
    assert_refused(browser, browser.get(callback), "was used already", 400)
    assert_refused(copy, copy.get(callback), "invalid_grant")


@once
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"nonce": "other"}, "'nonce'"),
        ({"aud": "other"}, "'aud'"),
        ({"aud": "other", "azp": CLIENT_ID}, "'aud'"),
        ({"aud": [CLIENT_ID, "other"], "azp": "other"}, "'azp'"),
        ({"iss": "https://other.test"}, "'iss'"),
        ({"exp": 1_700_000_000}, "expired"),
        ({"sub": ""}, "'sub'"),
        ({"sub": 7}, "'sub'"),
        *(({name: None}, f"'{name}'") for name in ("nonce", "aud", "iss", "exp", "sub")),
    ],
    ids=str,
)
def test_an_id_token_with_a_wrong_or_missing_claim_is_refused(web, provider, changes, cause):
    provider.reissue(lambda claims: {k: v for k, v in (claims | changes).items() if v is not None})
    assert_refused(*attempt(web, provider), cause)


def unsigned(header, claims, _key):
    parts = (header | {"alg": "none"}, claims)
    return "".join(f"{base64url(json.dumps(part).encode())}." for part in parts)


def signed_by_a_stranger(header, claims, _key):
    return jwt.encode(header, claims, ECKey.generate_key())


def signed_with_the_public_key_as_secret(header, claims, key):
    signed = ".".join(base64url(json.dumps(part).encode()) for part in (header | {"alg": "HS256"}, claims))
    return f"{signed}.{base64url(hmac.digest(key.as_pem(private=False), signed.encode(), 'sha256'))}"


@once
@pytest.mark.parametrize(
    "sign", [unsigned, signed_by_a_stranger, signed_with_the_public_key_as_secret, lambda *_: "not.a.token"]
)
def test_an_id_token_that_the_provider_did_not_sign_is_refused(other_web, provider, sign):
    listed = {"id_token_signing_alg_values_supported": ["none", "HS256", "ES256"]}
    provider.edits[DISCOVERY] = lambda document: document | listed
    provider.reissue(sign=sign)
    with other_web() as web:
        assert_refused(*attempt(web, provider), "ID token is not valid")


@once
def test_a_new_key_works_at_once_and_a_withdrawn_one_does_not(web, provider):
    assert is_logged_in(attempt(web, provider)[0])
    provider.reissue()
    assert is_logged_in(attempt(web, provider)[0])
    del provider.edits[TOKEN]
    assert_refused(*attempt(web, provider), "ID token is not valid")


@once
def test_a_refusal_by_the_provider_is_shown_as_text_and_keeps_the_page(web, provider):
    browser = web.browser()
    callback = httpx.URL(callback_for(browser, provider, provider.person(), next="/models/a"))
    reply = browser.get(callback.copy_merge_params({"error": "access_denied", "error_description": "<b>No"}))
    assert_refused(browser, reply, "refused the login: access_denied (<b>No)")
    assert "<b>" not in reply.text
    assert "/login/sso?next=%2Fmodels%2Fa" in reply.text
    callback = httpx.URL(callback_for(browser, provider, provider.person(groups=["staff"])))
    assert_refused(browser, browser.get(callback.copy_set_param("iss", "https://other.test")), "from another")


@once
@pytest.mark.parametrize(
    ("path", "edit", "cause", "status"),
    [
        (TOKEN, without("id_token"), "sent no ID token", 401),
        (TOKEN, lambda _: Response("down", 502), "token endpoint answered with status 502", 503),
        (TOKEN, lambda _: Response("<html>"), "token endpoint", 503),
        (TOKEN, lambda _: Response("[]"), "token endpoint", 503),
        (KEYS, lambda _: {"keys": []}, "key set gave a reply that cannot be read", 503),
        (USERINFO, lambda _: Response("", 500), "userinfo endpoint answered with status 500", 503),
        (USERINFO, lambda claims: claims | {"sub": "other", "groups": ["owners"]}, "another person", 401),
    ],
)
def test_a_bad_reply_of_the_provider_is_named(web, provider, path, edit, cause, status):
    provider.edits[path] = edit
    assert_refused(*attempt(web, provider, name="In no group"), cause, status)


@once
def test_a_provider_that_is_down_hangs_or_is_another_leaves_token_login_working(
    service, other_web, provider, monkeypatch
):
    def assert_unavailable(web, cause):
        browser = web.browser()
        assert_refused(browser, browser.get("/login/sso"), cause, 503)

    with other_web() as web:
        for changes, cause in (
            ({"issuer": "https://other.test"}, "calls itself https://other.test"),
            ({"jwks_uri": None}, "has no valid jwks_uri"),
            ({"authorization_endpoint": "javascript:0"}, "must start with https://"),
        ):
            provider.edits[DISCOVERY] = lambda document, changes=changes: document | changes
            assert_unavailable(web, cause)
        provider.edits.clear()
        assert is_logged_in(attempt(web, provider)[0])

    monkeypatch.setattr(oidc, "TIMEOUT_SECONDS", 0.05)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with other_web(oidc_issuer=f"http://127.0.0.1:{silent.getsockname()[1]}") as web:
            assert_unavailable(web, "cannot be reached")
            silent.listen()
            assert_unavailable(web, "did not answer within")
            browser = web.browser()
            browser.post("/login", data={"token": service.new_token("read")["token"]})
            assert is_logged_in(browser)


@once
def test_logins_that_wait_for_the_provider_hold_only_so_many_threads(other_web, provider, monkeypatch):
    monkeypatch.setattr(oidc, "MAX_AT_ONCE", 1)
    meanwhile = []

    def start_another_login(document):
        del provider.edits[DISCOVERY]
        meanwhile.append(web.browser().get("/login/sso").text)
        return document

    provider.edits[DISCOVERY] = start_another_login
    with other_web() as web:
        assert is_logged_in(attempt(web, provider)[0])
    assert "Too many logins are waiting" in meanwhile[0]


@once
@pytest.mark.parametrize("path", [DISCOVERY, KEYS])
def test_a_provider_that_never_finishes_its_reply_ends_the_login_in_time(
    other_web, provider, monkeypatch, path
):
    answered = threading.Event()

    def drip(document):
        for _ in range(600):
            yield " "
            if answered.wait(0.05):
                break
        yield json.dumps(document)

    with other_web() as web, monkeypatch.context() as patch:
        browser = web.browser()
        subject = provider.person(groups=["staff"])
        address = "/login/sso" if path == DISCOVERY else callback_for(browser, provider, subject)
        provider.edits[path] = lambda document: Response(drip(document), mimetype="application/json")
        patch.setattr(oidc, "DEADLINE_SECONDS", 0.3)
        reply = browser.get(address)
        answered.set()
        assert_refused(browser, reply, "took more than 0.3 seconds", 503)


@once
def test_an_issuer_may_end_in_a_slash(other_web, provider):
    issuer = f"{provider.url}/"
    with other_web(oidc_issuer=issuer) as web:
        assert is_logged_in(attempt(web, provider)[0])
    provider.edits[DISCOVERY] = lambda document: document | {"issuer": issuer}
    provider.reissue(lambda claims: claims | {"iss": issuer})
    with other_web() as web:
        assert is_logged_in(attempt(web, provider)[0])


@once
@pytest.mark.parametrize(
    ("listed", "setting", "expected"),
    [
        (["openid", "email", "profile"], None, "openid profile email"),
        (["openid", "groups", "email", "profile", "phone"], None, "openid profile email groups"),
        (None, None, "openid profile email"),
        (["openid", "groups"], "email roles", "openid email roles"),
    ],
)
def test_the_groups_scope_is_asked_for_where_it_is_listed(other_web, provider, listed, setting, expected):
    provider.edits[DISCOVERY] = lambda document: document | {"scopes_supported": listed}
    with other_web(oidc_scopes=setting) as web:
        assert httpx.URL(web.browser().get("/login/sso").headers["Location"]).params["scope"] == expected


@once
@pytest.mark.parametrize(
    ("claim", "claims"),
    [
        ("groups", {"groups": "staff"}),
        ("groups", {"groups": [7, None, {"a": 1}, "staff"]}),
        ("realm_access.roles", {"realm_access": {"roles": ["staff"]}}),
        ("https://example.com/groups", {"https://example.com/groups": ["staff"]}),
    ],
)
def test_groups_are_read_in_the_forms_that_providers_use(other_web, provider, claim, claims):
    provider.edits[DISCOVERY] = lambda document: (
        document | {"token_endpoint_auth_methods_supported": ["client_secret_post"]}
    )
    with other_web(oidc_groups_claim=claim) as web:
        assert is_logged_in(attempt(web, provider, **claims)[0])


@once
def test_groups_come_from_userinfo_if_the_id_token_has_none(web, provider):
    provider.reissue(without("groups"))
    assert is_logged_in(attempt(web, provider, groups=["staff"], name="Ada")[0])
    assert_refused(*attempt(web, provider, _claim_names={"groups": "src1"}), "too many groups")
    provider.reissue(lambda claims: without("groups")(claims) | {"_claim_names": None})
    assert is_logged_in(attempt(web, provider, groups=["staff"])[0])


@pytest.mark.parametrize(
    "claims", [{"groups": ["Staff", "<i>"]}, {"groups": "staff, owners"}, {"name": "Ada"}]
)
@once
def test_a_person_in_no_mapped_group_gets_nothing(web, provider, database, claims):
    browser, reply = attempt(web, provider, subject=(subject := unique()), **claims)
    assert_refused(browser, reply, "You are in no group that has access", 403)
    assert "<i>" not in reply.text
    with database.read() as session:
        assert session.scalar(select(Person).filter_by(subject=subject)) is None


@once
def test_two_tabs_log_in_through_any_web_process_under_a_path(service, provider):
    url, subject = "https://weighbridge.test/ml/audit", provider.person(groups=["staff"])
    pages = {
        "/models/a?b=c%20d;é": "/ml/audit/models/a?b=c%20d;%C3%A9",
        "//other.test": "/ml/audit/",
        "https://other.test": "/ml/audit/",
        "/" + "a" * 5000: "/ml/audit/",
    }
    settings = provider.settings(GROUPS)
    with web_beside(service, url, **settings) as first, web_beside(service, url, **settings) as second:
        browser, same_browser = first.browser(), second.browser()
        assert f'href="{url}/login/sso"' in browser.get("/login").text
        callbacks = [callback_for(browser, provider, subject, next=page) for page in pages]
        same_browser.cookies.update(browser.cookies)
        assert [same_browser.get(one).headers["Location"] for one in callbacks] == list(pages.values())
        assert is_logged_in(same_browser)
