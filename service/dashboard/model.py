"""A model's pages: its history, and its policy with the waivers."""

from flask import Blueprint, render_template

from service.auth import requires
from service.dashboard.listing import requested_id
from service.state import reading
from store import waivers
from store.audits import AuditFilter, get_audit, list_audits, upload_id
from store.models import get_model
from store.paging import Window

blueprint = Blueprint("model", __name__)


@blueprint.get("/models/<name>")
@requires("read")
def page(name: str) -> str:
    with reading() as session:
        model = get_model(session, name)
        audits = list_audits(session, AuditFilter(model=name), Window(after=requested_id("cursor")))
        pinned = get_audit(session, model.pinned_audit_id) if model.pinned_audit_id else None
    # Each upload once, as it was last judged.
    judged = {upload_id(audit): audit for audit in reversed(audits.items) if audit.verdict}
    charted = [judged[upload] for upload in sorted(judged)]
    return render_template("model/history.html", model=model, audits=audits, pinned=pinned, charted=charted)


@blueprint.get("/models/<name>/policy")
@requires("read")
def policy(name: str) -> str:
    with reading() as session:
        model = get_model(session, name)
        found = waivers.list_waivers(session, name, Window(after=requested_id("cursor")))
    return render_template("model/policy.html", model=model, waivers=found, status_of=waivers.status_of)
