"""An audit's result in detail: findings, tensors and graphs."""

from typing import Literal

from apiflask import APIBlueprint
from flask import Response, jsonify
from pydantic import Field, RootModel

from audit.exports.table import csv_lines
from audit.report import Finding, GraphView, Severity, TensorEntry
from service.api.reports import export
from service.api.schemas import PageOf, PageQuery, PartQuery, replying_with
from service.auth import requires
from service.openapi import documented_as
from service.state import reading
from service.streaming import detached_reading
from store.database.inflating import inflated_pieces
from store.database.tables import GraphKind
from store.inventory.audits import get_audit
from store.results import analyses, graphs, parts, reports
from store.results.tensor_rows import StoredTensors

blueprint = APIBlueprint("results", __name__, tag="Results")


class FindingPage(PageOf[Finding]):
    pass


class TensorPage(PageOf[TensorEntry]):
    pass


class GraphDocument(RootModel[GraphView]):
    pass


class FindingQuery(PageQuery, PartQuery):
    rule: str | None = None
    severity: Severity | None = None


class TensorQuery(PageQuery, PartQuery):
    format: Literal["json", "csv"] = Field("json", description="`csv` is the whole table, unpaged.")


class GraphQuery(PartQuery):
    view: GraphKind = Field("stored", description="`runtime` is the graph after load-time rewrites.")


@blueprint.get("/audits/<int:audit_id>/findings")
@requires("read")
@blueprint.input(FindingQuery, location="query", arg_name="query")
@blueprint.output(FindingPage)
@blueprint.doc(responses={409: "The audit has no result"})
def list_findings(audit_id: int, query: FindingQuery) -> Response:
    """List the findings, in the report's order"""
    with reading() as session:
        audit = get_audit(session, audit_id)
        parts.part_number(session, audit, query.part)
        page = reports.list_findings(
            session, audit, query.window, rule=query.rule, severity=query.severity, part=query.part
        )
    return jsonify(items=page.items, next=page.next)


@blueprint.get("/audits/<int:audit_id>/tensors")
@requires("read")
@documented_as(replying_with("text/csv", json="TensorPage"))
@blueprint.input(TensorQuery, location="query", arg_name="query")
@blueprint.output(TensorPage)
@blueprint.doc(responses={409: "The audit has no result"})
def list_tensors(audit_id: int, query: TensorQuery) -> Response:
    """List the tensors, in the report's order"""
    with reading() as session:
        audit = get_audit(session, audit_id)
        analysis_id, part = reports.analysis_id_of(audit), parts.part_number(session, audit, query.part)
    if query.format == "csv":
        table = csv_lines(StoredTensors(detached_reading(), analysis_id, part))
        return export(audit, table, "text/csv", "-tensors.csv", "attachment")
    with reading() as session:
        page = analyses.list_tensors(session, analysis_id, query.window, part)
    return jsonify(items=page.items, next=page.next)


@blueprint.get("/audits/<int:audit_id>/graph")
@requires("read")
@blueprint.input(GraphQuery, location="query", arg_name="query")
@blueprint.output(GraphDocument)
@blueprint.doc(responses={409: "The audit has no result"})
def get_graph(audit_id: int, query: GraphQuery) -> Response:
    """Get the graph

    `part` is required if several parts of a bundle have one.
    """
    with reading() as session:
        audit = get_audit(session, audit_id)
        part = parts.graph_part(session, audit, query.view, query.part)
        document = graphs.compressed_graph(session, reports.analysis_id_of(audit), query.view, part)
    reply = Response(inflated_pieces(document), mimetype="application/json")
    reply.content_length = sum(map(len, inflated_pieces(document)))
    return reply
