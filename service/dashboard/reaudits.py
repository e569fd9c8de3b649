"""The pages that start a reaudit, and show its progress and changes."""

import json
from typing import get_args

from flask import Blueprint, g, render_template, request

from service.api.reaudits import Reaudit, ReauditResult
from service.auth import requires
from service.dashboard.listing import requested_id
from service.state import reading
from store.access.grants import models_with
from store.database.names import within
from store.database.paging import Page, Window
from store.database.tables import ReauditOutcome
from store.queues import reaudits

blueprint = Blueprint("reaudit_pages", __name__)

_REAUDITS = 20


@blueprint.get("/reaudits")
@requires("read")
def page() -> str:
    with reading() as session:
        found = reaudits.list_reaudits(session, Window(_REAUDITS, requested_id("cursor")))
    return render_template(
        "policies/reaudits.html", reaudits=Page(list(map(Reaudit.of, found.items)), found.next)
    )


@blueprint.get("/reaudits/<int:reaudit_id>")
@requires("read")
def reaudit(reaudit_id: int) -> str:
    outcomes = {outcome: outcome for outcome in get_args(ReauditOutcome)}
    outcome = outcomes.get(request.args.get("outcome"), "changed")
    with reading() as session:
        progress = reaudits.get_progress(session, reaudit_id)
        items = reaudits.list_items(session, reaudit_id, Window(after=requested_id("cursor")), outcome)
        results = Page(list(map(ReauditResult.of, items.items)), items.next)
    # A person may read more reaudits than they administer.
    is_theirs = within(json.loads(progress.reaudit.limited_to or "null"), models_with(g.grants, "admin"))
    return render_template(
        "policies/reaudit.html",
        reaudit=Reaudit.of(progress),
        outcome=outcome,
        results=results,
        is_theirs=is_theirs,
    )
