"""Two audits side by side."""

from collections.abc import Sequence

from flask import Blueprint, render_template, request
from sqlalchemy.orm import Session

from audit.diff import diff
from audit.exports.changes import headline, lineage_text
from audit.interface import change_text
from audit.report import Finding
from service.auth import requires
from service.dashboard.graphs.scopes import all_nodes
from service.dashboard.listing import requested_id, requested_listing
from service.state import reading
from store.analyses import load_graph
from store.audits import AuditFilter, compared_with, get_audit, list_audits
from store.paging import Window
from store.results import analysis_id_of, load_report
from store.tables import Audit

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
    with reading() as session:
        nodes = {
            side.id: _node_names(session, side, findings)
            for side, findings in ((other, changes["findings"]["fixed"]), (audit, changes["findings"]["new"]))
        }
    status = request.args.get("status")
    tensors = [change for change in changes["tensors"] if not status or change["status"] == status]
    return render_template(
        "audit/compare.html",
        audit=audit,
        other=other,
        others=others,
        diff=changes,
        nodes=nodes,
        headline=headline(changes),
        lineage=lineage_text(changes),
        interface=[change_text(change) for change in changes["interface"]],
        tensors=tensors,
        old={tensor["name"]: tensor for tensor in before["tensors"]},
        new={tensor["name"]: tensor for tensor in after["tensors"]},
        listing=requested_listing(_ROWS),
    )


def _node_names(session: Session, audit: Audit, findings: Sequence[Finding]) -> set[str]:
    """Those that a link to the graph can lead to. The graph is read only if a finding names a node."""
    if not any(finding["node"] for finding in findings):
        return set()
    graph = load_graph(session, analysis_id_of(audit), "stored")
    return {node["name"] for _, _, node in all_nodes(graph)} if graph else set()
