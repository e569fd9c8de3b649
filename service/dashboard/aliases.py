"""A model's aliases and their history, and what other pages show of them."""

from flask import Blueprint, render_template

from service.auth import requires
from service.dashboard.listing import requested_id
from service.state import reading
from store.database.paging import Window
from store.database.tables import Model
from store.inventory import aliases
from store.inventory.audits import get_audit
from store.inventory.models import get_model
from store.inventory.standing import Standing, standings_of

blueprint = Blueprint("alias_table", __name__)
blueprint.add_app_template_global(aliases.promotion_refusal)


@blueprint.app_template_global()
def model_aliases(model: Model) -> list[Standing]:
    """For the frames that several pages share."""
    with reading() as session:
        return standings_of(session, model)


@blueprint.get("/models/<name>/aliases")
@requires("read")
def page(name: str) -> str:
    with reading() as session:
        model = get_model(session, name)
        found, standings = aliases.aliases_of(session, model), standings_of(session, model)
        earlier = {a.name: get_audit(session, a.rollback_audit_id) for a in found if a.rollback_audit_id}
        moves = aliases.list_moves(session, model, Window(after=requested_id("cursor")))
    return render_template(
        "model/aliases.html",
        model=model,
        aliases=found,
        standings={standing.alias: standing for standing in standings},
        earlier=earlier,
        moves=moves,
    )
