"""An audit's report, whole, in each of its forms."""

import json
from collections.abc import Iterable, Iterator
from typing import cast

from apiflask import APIBlueprint
from flask import Response
from pydantic import Field, RootModel
from werkzeug.utils import secure_filename

from audit import report
from audit.exports import FORMS, Subject, html, render
from service.api.schemas import Input, replying_with
from service.auth import requires
from service.openapi import documented_as
from service.state import reading, state
from service.streaming import detached_reading, streamed
from store.database.tables import Audit
from store.inventory.audits import get_audit
from store.results.reports import analysis_id_of, load_report
from store.results.tensor_rows import StoredTensors, one_of_each_dtype
from workers.events import audit_url

blueprint = APIBlueprint("reports", __name__, tag="Results")

# `sandbox` gives the page an origin of its own and no script, whatever a model's names may hold.
_PAGE_POLICY = (
    "sandbox allow-popups allow-popups-to-escape-sandbox; default-src 'none'; style-src 'unsafe-inline'; "
    "form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)
_MEDIA_TYPES = [form.media_type for name, form in FORMS.items() if name != "json"]


class ReportDocument(RootModel[report.Report]):
    pass


class ReportQuery(Input):
    format: str = Field("json", pattern=f"^({'|'.join(FORMS)})$", json_schema_extra={"enum": list(FORMS)})


def export(
    audit: Audit, pieces: Iterable[str], media_type: str, suffix: str, disposition: str = "inline"
) -> Response:
    """A document about the audit, under the name by which a browser saves it."""
    response = streamed(pieces, media_type)
    name = secure_filename(f"{audit.model.name}-{audit.version}") or f"audit-{audit.id}"
    response.headers.set("Content-Disposition", disposition, filename=name[:200] + suffix)
    return response


def _json(document: report.Report, tensors: StoredTensors) -> Iterator[str]:
    """The tensors are passed on as the text that is stored."""
    for position, (name, value) in enumerate(document.items()):
        yield f'{"," if position else "{"}"{name}":'
        if name == "tensors":
            yield "["
            yield from (("," if n else "") + ",".join(texts) for n, texts in enumerate(tensors.texts()))
            yield "]"
        else:
            yield json.dumps(value, separators=(",", ":"))
    yield "}\n"


@blueprint.get("/audits/<int:audit_id>/report")
@requires("read")
@documented_as(replying_with(*_MEDIA_TYPES, json="ReportDocument"))
@blueprint.input(ReportQuery, location="query", arg_name="query")
@blueprint.output(ReportDocument)
@blueprint.doc(responses={409: "The audit has no result"})
def get_report(audit_id: int, query: ReportQuery) -> Response:
    """Get the report"""
    form = FORMS[query.format]
    with reading() as session:
        audit = get_audit(session, audit_id)
        document = load_report(session, audit, tensors=False)
        if form.tensors == "dtypes":
            document["tensors"] = one_of_each_dtype(session, analysis_id_of(audit))
    subject = Subject(
        document, name=audit.model.name, version=audit.version, url=audit_url(state().url, audit.id)
    )
    if form.tensors == "all":
        tensors = StoredTensors(detached_reading(), analysis_id_of(audit))
        if query.format == "json":
            return streamed(_json(document, tensors), form.media_type)
        document["tensors"] = cast(list[report.TensorEntry], tensors)
    pieces = html.pieces([subject]) if query.format == "html" else [render(query.format, [subject])]
    response = export(audit, pieces, form.media_type, form.suffix)
    response.headers["Content-Security-Policy"] = _PAGE_POLICY
    return response
