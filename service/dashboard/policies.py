"""The pages of policies by name pattern, and what other pages need to know of them."""

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug.wrappers import Response

from service.api.pattern_policies import pattern_etag, require_pattern
from service.auth import requires
from service.dashboard.listing import requested_id, requested_listing
from service.dashboard.offers import may, may_all
from service.state import reading
from store.database.paging import Window
from store.database.tables import Model
from store.inventory import policies
from store.inventory.applied_policy import Action, applied_policy, reserved_actions

blueprint = Blueprint("policy_pages", __name__)

_MODELS = 50


@blueprint.app_template_global()
def may_change(model: Model, action: Action) -> bool:
    """As `may("admin")`, less what the policy of a pattern reserves for administrators of all models."""
    if may_all("admin") or not may("admin", model.name):
        return may_all("admin")
    with reading() as session:
        return action not in reserved_actions(applied_policy(session, model))


@blueprint.get("/policies")
@requires("read")
def page() -> str | Response:
    if pattern := request.args.get("pattern", "").strip():
        require_pattern(pattern)
        return redirect(url_for(".pattern", pattern=pattern))
    with reading() as session:
        found = policies.list_pattern_policies(session, Window(200, requested_id("cursor")))
    return render_template("policies/list.html", policies=found)


@blueprint.get("/policies/<pattern>")
@requires("read")
def pattern(pattern: str) -> str:
    """An administrator of all models gets an empty editor for a pattern that has no policy yet."""
    require_pattern(pattern)
    listing = requested_listing(_MODELS)
    with reading() as session:
        find = policies.find_pattern_policy if may_all("admin") else policies.get_pattern_policy
        stored = find(session, pattern)
        names = stored.models if stored else policies.models_under_new(session, pattern)
        models = policies.covered_models(session, names[listing.rows])
    return render_template(
        "policies/pattern.html",
        pattern=stored.pattern if stored else pattern,
        stored=stored,
        etags={
            "policy": pattern_etag(pattern, stored.text if stored else None),
            "no_policy": pattern_etag(pattern, None),
        },
        models=models,
        count=len(names),
        listing=listing,
    )
