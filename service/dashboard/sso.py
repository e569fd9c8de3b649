"""Logging in through the identity provider."""

from __future__ import annotations

import secrets
from datetime import timedelta
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

import structlog
from flask import Blueprint, Response, current_app, make_response, redirect, render_template, request
from flask.blueprints import BlueprintSetupState
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import NotFound

from service.auth import requires
from service.dashboard.login import enter
from service.state import State, context, state
from store.access import people

if TYPE_CHECKING:
    from service.oidc import Provider

blueprint = Blueprint("sso", __name__)

_START, _CALLBACK = "/login/sso", "/login/callback"
_ATTEMPT_LIFETIME = timedelta(minutes=15)
# Browsers drop a cookie of over 4,096 bytes.
_MAX_PAGE_LENGTH = 1500

log = structlog.get_logger()


@blueprint.record_once
def _install(setup: BlueprintSetupState) -> None:
    found: State = setup.app.extensions["weighbridge"]
    if found.context.settings.oidc_issuer:
        from service.oidc import Provider

        setup.app.extensions["oidc"] = Provider(found.context.settings, found.url + _CALLBACK)
        # With the public host, since the provider returns there and the attempt's cookie must too.
        setup.app.jinja_env.globals["SSO_URL"] = found.url + _START


@blueprint.get(_START)
@requires("public")
def start() -> ResponseReturnValue:
    """Reached by a link: the pages' `form-action` would stop a form that is redirected to another site."""
    provider, secret = _provider(), secrets.token_urlsafe(32)
    from service.oidc import LoginFailed, derive

    page = request.args.get("next", "")
    try:
        response = make_response(redirect(provider.authorization_url(secret)))
    except LoginFailed as failure:
        return _failed(str(failure), failure.status, page)
    kept = quote(page, safe="")
    value = f"{secret}.{kept if len(kept) <= _MAX_PAGE_LENGTH else ''}"
    _set_attempt(response, derive(secret, "state"), value, _ATTEMPT_LIFETIME)
    return response


@blueprint.get(_CALLBACK)
@requires("public")
def callback() -> ResponseReturnValue:
    provider, sent_state = _provider(), request.args.get("state", "")
    from service.oidc import LoginFailed, derive

    secret, _, page = request.cookies.get(_cookie_name(sent_state), "").partition(".")
    if not secret or derive(secret, "state") != sent_state:
        return _failed("This login has expired, was used already, or began in another browser.", 400, "")
    try:
        response = make_response(_admit(provider.identify(secret, request.args), unquote(page)))
    except LoginFailed as failure:
        response = make_response(_failed(str(failure), failure.status, unquote(page)))
    _set_attempt(response, sent_state, "", timedelta())
    return response


def _provider() -> Provider:
    if "oidc" not in current_app.extensions:
        raise NotFound("Single sign-on is not set up.")
    provider: Provider = current_app.extensions["oidc"]
    return provider


def _admit(identity: people.Identity, page: str) -> ResponseReturnValue:
    settings = context().settings
    with context().database.write() as database:
        if people.grants_of(identity, settings):
            person_id = people.note_login(database, identity)
            log.info("Logged in", person_id=person_id)
            return enter(database, person_id, page, timedelta(hours=settings.oidc_login_hours))
        people.note_refusal(database, identity)
    log.warning("A person in no mapped group was refused", subject=identity.subject)
    return render_template("no_access.html", identity=identity, claim=settings.oidc_groups_claim), 403


def _failed(error: str, status: int, page: str) -> ResponseReturnValue:
    log.warning("Single sign-on failed", error=error)
    return render_template("login.html", error=error, next=page), status


def _cookie_name(attempt_state: str) -> str:
    """Each attempt has its own cookie, so that two tabs can log in at once, through any web process."""
    return f"weighbridge_sso_{attempt_state[:16]}"


def _set_attempt(response: Response, attempt_state: str, value: str, lifetime: timedelta) -> None:
    response.set_cookie(
        _cookie_name(attempt_state),
        value,
        max_age=lifetime,
        path=unquote(urlsplit(state().url).path) + _CALLBACK,
        secure=current_app.config["SESSION_COOKIE_SECURE"],
        httponly=True,
        # Strict would keep it from the provider's redirect.
        samesite="Lax",
    )
