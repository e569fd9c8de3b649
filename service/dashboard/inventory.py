"""The first page: every model with its latest audit."""

from flask import Blueprint, render_template, request

from service.auth import requires
from service.state import reading, state
from store.models import list_models
from store.paging import Window

blueprint = Blueprint("inventory", __name__)


@blueprint.get("/")
@requires("read")
def page() -> str:
    with reading() as session:
        models = list_models(session, Window(after=request.args.get("cursor", type=int)))
    return render_template("inventory.html", models=models, url=state().url)
