"""A model's pages: its history, and its policy with the waivers."""

from flask import Blueprint, render_template

from service.api.models import settings_etag
from service.api.policies import policy_etag
from service.auth import requires
from service.dashboard.listing import requested_id
from service.state import reading
from store.database.paging import Window
from store.inventory import waivers
from store.inventory.aliases import aliases_of
from store.inventory.applied_policy import applied_policy
from store.inventory.audits import get_audit
from store.inventory.baselines import pin_refusals
from store.inventory.models import get_model
from store.inventory.versions import list_versions

blueprint = Blueprint("model", __name__)


@blueprint.get("/models/<name>")
@requires("read")
def page(name: str) -> str:
    with reading() as session:
        model = get_model(session, name)
        versions = list_versions(session, model.id, Window(after=requested_id("cursor")))
        pinned = get_audit(session, model.pinned_audit_id) if model.pinned_audit_id else None
        shown = [audit for version in versions.items for audit in version.audits]
        refusals = pin_refusals(session, [*shown, pinned] if pinned else shown)
        aliases = aliases_of(session, model)
    # Each release once, as it was last judged.
    releases = (version for version in reversed(versions.items) if not version.upload.pull_request)
    judged = (next((a for a in version.audits if a.verdict), None) for version in releases)
    return render_template(
        "model/history.html",
        model=model,
        versions=versions,
        aliases=aliases,
        pinned=pinned,
        refusals=refusals,
        pin_etag=settings_etag(model, ["pinned_audit_id"]),
        charted=[audit for audit in judged if audit],
    )


@blueprint.get("/models/<name>/policy")
@requires("read")
def policy(name: str) -> str:
    with reading() as session:
        model = get_model(session, name)
        applied = applied_policy(session, model)
        found = waivers.list_waivers(session, name, Window(after=requested_id("cursor")))
    etags = {
        "policy": policy_etag(model, model.policy),
        "no_policy": policy_etag(model, None),
        "branch": settings_etag(model, ["default_branch"]),
    }
    return render_template(
        "model/policy.html",
        model=model,
        applied=applied,
        waivers=found,
        status_of=waivers.status_of,
        etags=etags,
    )
