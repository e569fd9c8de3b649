"""Logging in with a token, and out."""

import re
from datetime import timedelta
from urllib.parse import quote

from flask import Blueprint, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy.orm import Session

from service.auth import LOGIN_KEY, requires
from service.problems import API_PREFIX
from service.state import context
from store.access import logins
from store.access.tokens import find_token

blueprint = Blueprint("login", __name__)


@blueprint.get("/login")
@requires("public")
def form() -> ResponseReturnValue:
    if "token" in request.args:
        return _log_in(request.args["token"], from_link=True)
    return render_template("login.html")


@blueprint.post("/login")
@requires("public")
def submit() -> ResponseReturnValue:
    return _log_in(request.form.get("token", "").strip(), from_link=False)


@blueprint.post("/logout")
@requires("read")
def log_out() -> ResponseReturnValue:
    with context().database.write() as database:
        logins.end_login(database, session[LOGIN_KEY])
    session.clear()
    return redirect(url_for("login.form"), 303)


def _log_in(secret: str, *, from_link: bool) -> ResponseReturnValue:
    address = request.remote_addr or ""
    with context().database.write() as database:
        if logins.is_locked_out(database, address):
            wait = {"Retry-After": str(logins.FAILURE_WINDOW.seconds)}
            return (
                render_template("login.html", error="Too many failed logins. Wait five minutes."),
                429,
                wait,
            )
        token = find_token(database, secret)
        # Links end up in histories and logs, so only the short-lived token that `serve` prints works in one.
        if token is None or (from_link and token.origin != "startup"):
            logins.note_failure(database, address)
            error = (
                "This link is no longer valid." if from_link else "This token is unknown, expired or revoked."
            )
            return render_template("login.html", error=error), 401
        return enter(database, token.id, request.args.get("next", ""), logins.LOGIN_LIFETIME)


def enter(database: Session, token_id: int, page: str, lifetime: timedelta) -> ResponseReturnValue:
    """Replaces the browser's login, and goes to the page."""
    if LOGIN_KEY in session:
        logins.end_login(database, session[LOGIN_KEY])
    login = logins.start_login(database, token_id, lifetime)
    session.clear()
    session[LOGIN_KEY] = login
    session.permanent = True
    return redirect(_safe_address(page), 303)


def _safe_address(page: str) -> str:
    # Browsers read `//host` and `/\host` as another site, and drop tabs and line ends first.
    if not re.fullmatch(r"/(?!/)[^\\\x00-\x1f]*", page):
        page = "/"
    # A download would leave the login form on the screen. So the audit's page opens, and starts it.
    if download := re.match(rf"{API_PREFIX}/audits/([0-9]{{1,18}})/", page):
        return f"{url_for('audit.page', audit_id=download[1])}#download={quote(page)}"
    return request.script_root + page
