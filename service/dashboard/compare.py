"""Two audits side by side."""

from flask import Blueprint, render_template, request

from audit.diff import diff
from audit.exports.changes import headline, lineage_text
from audit.interface import change_text
from service.auth import requires
from service.dashboard.listing import requested_id, requested_listing
from service.state import reading
from store.audits import AuditFilter, compared_with, get_audit, list_audits
from store.paging import Window
from store.results import load_report

blueprint = Blueprint("compare", __name__)

_ROWS = 50


@blueprint.get("/audits/<int:audit_id>/compare")
@requires("read")
def page(audit_id: int) -> str:
    against = requested_id("against")
    with reading() as session:
        audit = get_audit(session, audit_id)
        if audit.analysis_id is None:
            return render_template("audit/unfinished.html", audit=audit)
        other = compared_with(session, audit) if against is None else get_audit(session, against)
        recent = list_audits(session, AuditFilter(model=audit.model.name, status="done"), Window()).items
        others = [found for found in dict.fromkeys([*recent, other]) if found and found is not audit]
        if other is None:
            return render_template("audit/compare.html", audit=audit, others=others)
        before, after = load_report(session, other), load_report(session, audit)
    changes = diff(before, after)
    status = request.args.get("status")
    tensors = [change for change in changes["tensors"] if not status or change["status"] == status]
    return render_template(
        "audit/compare.html",
        audit=audit,
        other=other,
        others=others,
        diff=changes,
        headline=headline(changes),
        lineage=lineage_text(changes),
        interface=[change_text(change) for change in changes["interface"]],
        tensors=tensors,
        old={tensor["name"]: tensor for tensor in before["tensors"]},
        new={tensor["name"]: tensor for tensor in after["tensors"]},
        listing=requested_listing(_ROWS),
    )
