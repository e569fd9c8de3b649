"""An audit's report, whole."""

from typing import Literal

from apiflask import APIBlueprint
from flask import Response, jsonify
from pydantic import RootModel

from audit import report
from service.api.schemas import Input
from service.auth import requires
from service.state import reading
from store.audits import get_audit
from store.results import load_report

blueprint = APIBlueprint("reports", __name__, tag="Results")


class ReportDocument(RootModel[report.Report]):
    pass


class ReportQuery(Input):
    format: Literal["json"] = "json"


@blueprint.get("/audits/<int:audit_id>/report")
@requires("read")
@blueprint.input(ReportQuery, location="query", arg_name="query")
@blueprint.output(ReportDocument)
@blueprint.doc(responses={409: "The audit has no result"})
def get_report(audit_id: int, query: ReportQuery) -> Response:
    """Get the report"""
    with reading() as session:
        document = load_report(session, get_audit(session, audit_id))
    return jsonify(document)
