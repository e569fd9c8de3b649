"""The first page: every model with its latest audit."""

import re
from contextlib import suppress
from dataclasses import fields

from flask import Blueprint, render_template, request

from service.auth import requires
from service.dashboard.listing import requested_listing
from service.state import reading, state
from store.database import visibility
from store.database.names import MODEL_NAME_PATTERN, MODEL_NAME_RULE
from store.errors import Forbidden, NotFound
from store.inventory import models, search
from store.inventory.standing import standings_by_model
from store.inventory.versions import upload_times

blueprint = Blueprint("inventory", __name__)

_ROWS = 50
_SPARKLINE_POINTS = 12


@blueprint.get("/")
@requires("read")
def page() -> str:
    given = {field.name: request.args.get(field.name, "").strip() for field in fields(search.Search)}
    wanted = search.Search(**given)
    listing = requested_listing(_ROWS, search.ORDERS, "-uploaded")
    with reading() as session:
        answer = wanted.answer(session)
        audits, count = search.search_models(
            session,
            wanted,
            listing.order,
            descending=listing.descending,
            rows=listing.rows,
            answer=answer,
        )
        sizes = {a.id: search.recent_sizes(session, a.model_id, _SPARKLINE_POINTS) for a in audits}
        model_ids = [audit.model_id for audit in audits]
        aliases = standings_by_model(session, model_ids)
        totals = search.totals(session)
        uploaded = upload_times(session, audits)
        outcomes = answer and answer.versions(model_ids)
    return render_template(
        "inventory.html",
        aliases=aliases,
        audits=audits,
        count=count,
        sizes=sizes,
        totals=totals,
        uploaded=uploaded,
        given=given,
        listing=listing,
        answer=answer,
        outcome=wanted.chosen_outcome(),
        outcomes=outcomes,
        url=state().url,
    )


@blueprint.get("/choices")
@requires("read")
def choices() -> str:
    """Finding the filters' options goes through every model, so the page asks only when it needs them."""
    with reading() as session:
        return render_template("choices.html", choices=search.choices(session))


@blueprint.get("/name-note")
@requires("upload")
def name_note() -> str:
    """What an upload under this name would do, for the upload dialog."""
    name, model, refusal = request.args.get("name", ""), None, None
    with reading() as session:
        try:
            visibility.require_model_name(session, name)
        except Forbidden as error:
            refusal = str(error)
        if not re.fullmatch(MODEL_NAME_PATTERN, name):
            refusal = MODEL_NAME_RULE
        if not refusal:
            with suppress(NotFound):
                model = models.get_model(session, name)
        return render_template("name_note.html", model=model, refusal=refusal)
