"""An audit's page: the verdict, the findings and a summary."""

from flask import Blueprint, render_template

from service.auth import requires
from service.state import reading
from store.audits import get_audit
from store.results import load_report

blueprint = Blueprint("audit", __name__)


@blueprint.get("/audits/<int:audit_id>")
@requires("read")
def page(audit_id: int) -> str:
    with reading() as session:
        audit = get_audit(session, audit_id)
        report = load_report(session, audit, tensors=False) if audit.status == "done" else None
    return render_template("audit.html", audit=audit, report=report)
