"""Who is calling and whether they may. It is settled before a view runs, and so before a body is read."""

from collections.abc import Callable
from datetime import timedelta
from typing import Literal, TypeVar

import structlog
from apiflask import HTTPError
from flask import Flask, current_app, g, redirect, request, session, url_for
from flask_wtf.csrf import ValidationError, validate_csrf  # type: ignore[import-untyped]
from werkzeug.wrappers import Response

from service.problems import is_for_program
from service.state import context
from store import tokens
from store.columns import now
from store.errors import Forbidden
from store.logins import token_of_login
from store.tables import Scope, Token

View = TypeVar("View", bound=Callable[..., object])
Access = Scope | Literal["public"]

LOGIN_KEY = "login"
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_BUILT_IN_VIEWS = ("static", "openapi.spec")
_USE_PRECISION = timedelta(minutes=5)


def requires(access: Access) -> Callable[[View], View]:
    """Every view states this, just under its route. The application does not start otherwise."""

    def mark(view: View) -> View:
        vars(view)["access"] = access
        return view

    return mark


def access_of(app: Flask, endpoint: str) -> Access:
    if endpoint in _BUILT_IN_VIEWS:
        return "public"
    access: Access | None = vars(app.view_functions[endpoint]).get("access")
    if access is None:
        raise TypeError(f"The view {endpoint} does not say what it @requires.")
    return access


def guard(app: Flask) -> None:
    for endpoint in app.view_functions:
        access_of(app, endpoint)
    app.before_request(_authorize)


def _authorize() -> Response | None:
    if request.endpoint is None:
        return None
    access = access_of(current_app, request.endpoint)
    if access == "public":
        # A browser names the origin of every form that it posts. A script needs no guard against forgery.
        if "Origin" in request.headers or "Sec-Fetch-Site" in request.headers:
            _require_csrf_token()
        return None
    token = _bearer() if is_for_program() and "Authorization" in request.headers else _logged_in()
    if token is None:
        if not is_for_program():
            return redirect(url_for("login.form", next=_page_to_return_to()))
        raise HTTPError(
            401,
            "This needs a token that is known, and neither expired nor revoked: Authorization: Bearer TOKEN.",
            headers={"WWW-Authenticate": "Bearer"},
        )
    g.caller = token
    structlog.contextvars.bind_contextvars(token_id=token.id)
    if not tokens.allows(token, access):
        raise Forbidden(f"This needs a token with the scope {access}, and this one has {token.scope}.")
    if token.last_used_at is None or token.last_used_at < now() - _USE_PRECISION:
        with context().database.write() as database:
            tokens.note_use(database, token.id)
    return None


def _bearer() -> Token | None:
    scheme, _, secret = request.headers["Authorization"].partition(" ")
    if scheme.lower() != "bearer":
        return None
    with context().database.read() as database:
        return tokens.find_token(database, secret.strip())


def _logged_in() -> Token | None:
    if LOGIN_KEY not in session:
        return None
    with context().database.read() as database:
        token = token_of_login(database, session[LOGIN_KEY])
    if token:
        _require_csrf_token()
    return token


def _require_csrf_token() -> None:
    """A page's script sends it as a header, so that an upload's body stays unread. A form has a field."""
    if request.method in _SAFE_METHODS:
        return
    sent = request.headers.get("X-CSRF-Token") or (
        None if is_for_program() else request.form.get("csrf_token")
    )
    try:
        validate_csrf(sent)
    except ValidationError:
        raise Forbidden("The CSRF token is missing or out of date. Reload the page and try again.") from None


def _page_to_return_to() -> str | None:
    page = request.full_path.removesuffix("?")
    return page if request.method == "GET" and page != "/" else None
