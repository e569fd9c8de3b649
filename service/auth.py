"""Who is calling and whether they may. It is settled before a view runs, and so before a body is read."""

from collections.abc import Callable
from datetime import timedelta
from typing import Literal, TypeVar
from urllib.parse import quote, urlsplit

import structlog
from apiflask import HTTPError
from flask import Flask, current_app, g, redirect, request, session, url_for
from flask_wtf.csrf import ValidationError, validate_csrf  # type: ignore[import-untyped]
from sqlalchemy import select
from werkzeug.wrappers import Response

from service.problems import is_for_program
from service.state import context, state
from store.access import people, tokens
from store.access.grants import Grant, models_with
from store.access.logins import token_of_login
from store.database.columns import now
from store.database.names import matches
from store.database.tables import Audit, Model, Person, Scope, Token
from store.errors import Forbidden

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
        # The error page has the navigation of whoever is logged in.
        is_page = request.method == "GET" and not is_for_program()
        if is_page and (visitor := _logged_in()) and (held := _grants_of(visitor)):
            _admit(visitor, held, "read")
        return None
    access = access_of(current_app, request.endpoint)
    if access == "public":
        # A browser names the origin of every form that it posts. A script needs no guard against forgery.
        if "Origin" in request.headers or "Sec-Fetch-Site" in request.headers:
            _refuse_forgery()
        return None
    token = _bearer() if is_for_program() and "Authorization" in request.headers else _logged_in()
    grants = _grants_of(token) if token else []
    if token is None or not grants:
        if not is_for_program() or _is_opened_in_browser():
            return redirect(url_for("login.form", next=_page_to_return_to()))
        raise HTTPError(
            401,
            "The token is missing, unknown, expired or revoked. Send one as Authorization: Bearer TOKEN.",
            headers={"WWW-Authenticate": "Bearer"},
        )
    _admit(token, grants, access)
    return None


def _admit(token: Token, grants: list[Grant], access: Scope) -> None:
    g.grants = grants
    if token.is_person:
        _admit_person(token, grants, access)
    else:
        _admit_token(token, grants, access)


def requested_model() -> str | None:
    """The name of the model that the address is about, if the caller may read it."""
    if "requested_model" not in g:
        arguments = request.view_args or {}
        name = arguments.get("name")
        if "audit_id" in arguments:
            with context().database.read() as database:
                name = database.scalar(
                    select(Model.name)
                    .select_from(Audit)
                    .join(Audit.model)
                    .where(Audit.id == arguments["audit_id"])
                )
        g.requested_model = name if name and matches(models_with(g.grants, "read"), name) else None
    found: str | None = g.requested_model
    return found


def _grants_of(token: Token) -> list[Grant]:
    if not token.is_person:
        return [Grant.of(token)]
    with context().database.read() as database:
        return people.grants_of(database.get_one(Person, token.id), context().settings)


def _admit_person(person: Token, grants: list[Grant], access: Scope) -> None:
    g.caller = people.acting_as(person, grants, access)
    structlog.contextvars.bind_contextvars(person_id=person.id)
    if g.caller.models == []:
        raise Forbidden(f"This needs the scope {access}, and none of your groups has it.")
    # The narrowed token is what protects the model. This only spares a 404 for one that they can see.
    if access != "read" and (name := requested_model()) and not matches(g.caller.models, name):
        raise Forbidden(f"This needs the scope {access} on the model {name}, and none of your groups has it.")


def _admit_token(token: Token, grants: list[Grant], access: Scope) -> None:
    g.caller = token
    structlog.contextvars.bind_contextvars(token_id=token.id)
    if models_with(grants, access) == []:
        raise Forbidden(f"This needs a token with the scope {access}, and this one has {token.scope}.")
    if token.last_used_at is None or token.last_used_at < now() - _USE_PRECISION:
        with context().database.write() as database:
            tokens.note_use(database, token.id)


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
        _refuse_forgery()
    return token


def _refuse_forgery() -> None:
    """Each login has a new CSRF token, which tabs that were already open lack. Their origin is proof too."""
    if request.method in _SAFE_METHODS or _is_from_own_page():
        return
    # A page's script sends it as a header, so that an upload's body stays unread. A form has a field.
    sent = request.headers.get("X-CSRF-Token") or (
        None if is_for_program() else request.form.get("csrf_token")
    )
    try:
        validate_csrf(sent)
    except ValidationError:
        raise Forbidden(
            "The CSRF token is missing or out of date. Open the page that sent this again, and retry."
        ) from None


def _is_from_own_page() -> bool:
    """No page can set these headers. Browsers send Sec-Fetch-Site only over HTTPS and to localhost."""
    if "Sec-Fetch-Site" in request.headers:
        return request.headers["Sec-Fetch-Site"] == "same-origin"
    public = urlsplit(state().url)
    return request.origin in {f"{public.scheme}://{host}" for host in (public.netloc, request.host)}


def _is_opened_in_browser() -> bool:
    """As by a link to a file. Accept does not tell: Java's HTTP client asks for HTML too."""
    if request.method != "GET" or "Authorization" in request.headers:
        return False
    if "Sec-Fetch-Dest" in request.headers:
        return request.headers["Sec-Fetch-Dest"] == "document"
    return "Upgrade-Insecure-Requests" in request.headers


def _page_to_return_to() -> str | None:
    """Without the path of the public URL."""
    page = f"{quote(request.path)}?{request.query_string.decode(errors='replace')}".removesuffix("?")
    return page if request.method == "GET" and page != "/" else None
