"""The administrator's pages: webhooks with their deliveries, tokens, groups, and the log of changes."""

from typing import Any

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug.exceptions import NotFound
from werkzeug.wrappers import Response

from service.auth import requires
from service.dashboard.listing import requested_id
from service.state import caller, context, reading
from store.access.changes import existing_webhooks, list_changes, logged_actions
from store.access.people import list_people
from store.access.tokens import latest_expiry, list_tokens
from store.database import visibility
from store.database.columns import now
from store.database.names import within
from store.database.paging import Window
from store.database.tables import Event
from store.queues.deliveries import list_deliveries
from store.queues.webhooks import get_webhook, list_webhooks

blueprint = Blueprint("settings", __name__, url_prefix="/settings")

EVENTS: dict[Event, str] = {
    "weights.invalid_size": "Weights are truncated, missing, zero-filled or the wrong size",
    "gate.failed": "An audit fails",
    "gate.recovered": "An audit passes after a failure on its branch",
    "audit.completed": "Any audit gets its verdict",
    "audit.errored": "The service could not finish an audit",
    "model.promoted": "An alias such as production is promoted or rolled back",
}


def _window() -> Window:
    return Window(after=requested_id("cursor"))


@blueprint.get("/", strict_slashes=False)
@requires("admin")
def page() -> Response:
    return redirect(url_for(".webhooks"))


@blueprint.get("/webhooks")
@requires("admin")
def webhooks() -> str:
    with reading() as session:
        found = list_webhooks(session, _window())
        last = {hook.id: list_deliveries(session, hook, Window(1)).items for hook in found.items}
    return render_template("settings/webhooks.html", webhooks=found, last=last, events=EVENTS)


@blueprint.get("/webhooks/<int:webhook_id>")
@requires("admin")
def webhook(webhook_id: int) -> str:
    with reading() as session:
        found = get_webhook(session, webhook_id)
        deliveries = list_deliveries(session, found, _window())
    return render_template("settings/webhook.html", webhook=found, deliveries=deliveries, events=EVENTS)


@blueprint.get("/tokens")
@requires("admin")
def tokens() -> str:
    with reading() as session:
        found = list_tokens(session, _window())
    latest = None if caller().models is None else latest_expiry(caller())
    return render_template("settings/tokens.html", tokens=found, now=now(), latest=latest)


@blueprint.get("/groups")
@requires("admin")
def groups() -> str:
    settings, q = context().settings, request.args.get("q", "").strip()
    with reading() as session:
        team = visibility.require_team_admin(session)
        people = None if team else list_people(session, _window(), q)
    if not settings.oidc_issuer:
        raise NotFound("Single sign-on is not set up.")
    mapped = ((group, grant) for group, grants in sorted(settings.oidc_groups.items()) for grant in grants)
    shown = [(group, grant) for group, grant in mapped if within(grant.models, team)]
    return render_template("settings/groups.html", settings=settings, grants=shown, people=people, q=q)


@blueprint.get("/changes")
@requires("admin")
def changes() -> str:
    wanted: dict[str, Any] = {
        name: requested_id(name) for name in ("token_id", "person_id", "of_token", "of_webhook")
    }
    wanted |= {name: request.args.get(name, "").strip() or None for name in ("model", "action", "q")}
    with reading() as session:
        found = list_changes(session, _window(), **wanted)
        actions, webhook_ids = logged_actions(session), existing_webhooks(session, found.items)
    return render_template(
        "settings/changes.html",
        changes=found,
        wanted=wanted,
        actions=actions,
        webhook_ids=webhook_ids,
    )
