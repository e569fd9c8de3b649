"""An audit beside others: its diff, and the models that share its tensors."""

from apiflask import APIBlueprint
from flask import Response, jsonify, url_for
from pydantic import Field, RootModel

from audit.diff import Diff
from audit.diff.lines import lines_of
from audit.diff.weights import Basis
from service import diffs
from service.api.schemas import Audit, AuditId, Input, Output, PageOf, WaitQuery
from service.auth import requires
from service.openapi import documented_as
from service.state import reading
from service.streaming import streamed
from store.errors import NotFound
from store.inventory.audits import compared_with, get_audit
from store.results.related import find_related
from store.results.reports import analysis_id_of, load_report

blueprint = APIBlueprint("comparisons", __name__, tag="Results")

_PENDING = {"responses": {"202": {"description": "A worker has yet to compare the values. Ask again"}}}
_REFUSALS = {
    409: "One of the audits has no result, or the worker could not compare the values",
    410: "Retention has removed the files, or the stored copy is damaged. Figures can still be compared",
    429: "Too many comparisons of this model are waiting",
}


class DiffDocument(RootModel[Diff]):
    pass


class DiffQuery(WaitQuery):
    against: AuditId | None = Field(None, description="By default the baseline, else the previous upload.")
    basis: Basis = Field("figures", description="For `values` a worker compares the stored files, once.")


class RelatedQuery(Input):
    limit: int = Field(20, ge=1, le=100)


class Relative(Output):
    model: str
    audit: Audit = Field(description="The model's audit that shares the most tensors.")
    tensors: int = Field(description="How many are shared. Equal copies count once.")
    bytes: int
    share: float = Field(description="Of this audit's weight elements, from 0 to 1.")


class RelativePage(PageOf[Relative]):
    pass


@blueprint.get("/audits/<int:audit_id>/diff")
@requires("read")
@documented_as(_PENDING)
@blueprint.input(DiffQuery, location="query", arg_name="query")
@blueprint.output(DiffDocument)
@blueprint.doc(responses=_REFUSALS)
def get_diff(audit_id: int, query: DiffQuery) -> Response:
    """Compare the audit with another, which Content-Location names"""
    with reading() as session:
        audit = get_audit(session, audit_id)
        analysis_id_of(audit)
        other = compared_with(session, audit) if query.against is None else get_audit(session, query.against)
        if other is None:
            raise NotFound(f"Audit {audit_id} is its model's first. Name another with ?against=ID.")
        sides = (other, audit) if query.basis == "figures" else ()
        reports = [load_report(session, side, tensors=False) for side in sides]
    if reports:
        response = streamed(lines_of(diffs.by_figures(other, audit, *reports)), "application/json")
        response.content_location = url_for(".get_diff", audit_id=audit_id, against=other.id)
        return response
    found = diffs.by_values(other, audit, query.wait)
    pending = {"status": "pending", "before_id": other.id, "after_id": audit.id}
    response = streamed(found(), "application/json") if found else jsonify(pending)
    response.content_location = url_for(".get_diff", audit_id=audit_id, against=other.id, basis="values")
    if found is None:
        response.status_code, response.headers["Retry-After"] = 202, "2"
    return response


@blueprint.get("/audits/<int:audit_id>/related")
@requires("read")
@blueprint.input(RelatedQuery, location="query", arg_name="query")
@blueprint.output(RelativePage)
@blueprint.doc(responses={409: "The audit has no result"})
def list_related(audit_id: int, query: RelatedQuery) -> RelativePage:
    """List other models that share tensors, the closest first"""
    with reading() as session:
        items = [
            Relative(
                model=found.audit.model.name,
                audit=Audit.of(found.audit),
                tensors=found.tensors,
                bytes=found.bytes,
                share=found.share,
            )
            for found in find_related(session, get_audit(session, audit_id), query.limit)
        ]
    return RelativePage(items=items, next=None)
