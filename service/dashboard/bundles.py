"""The part of a bundle that a page is about. It is named by `?part=`, which links to the same audit keep."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flask import Blueprint, has_request_context, request
from sqlalchemy.orm import Session

from audit.parts import split
from audit.report import Part, Report
from store.database.tables import Audit
from store.results import tensor_rows
from store.results.parts import part_number
from store.results.reports import analysis_id_of, load_report

blueprint = Blueprint("bundles", __name__)

_OF_ONE_PART = ("graph.page", "tensor_table.page")


@dataclass(frozen=True, slots=True)
class Selection:
    report: Report
    """Of the part if one is chosen, else of the whole audit."""
    parts: Sequence[Part]
    """Empty unless the audit is a bundle."""
    number: int | None
    """The position of the part. It is 0 for a single model, and None for all parts of a bundle."""

    @property
    def entry(self) -> str | None:
        """Of the chosen part of a bundle."""
        return self.parts[self.number]["entry"] if self.parts and self.number is not None else None


def selection_of(session: Session, audit: Audit, *, tensor_fields: Sequence[str] = ()) -> Selection:
    """With `tensor_fields` it loads those fields of the chosen part's tensors, or of all."""
    report = load_report(session, audit, tensors=False)
    parts, entry = report.get("parts", []), request.args.get("part") or None
    number = part_number(session, audit, entry) if parts else 0
    if parts and entry:
        report = split(report)[entry]
    if tensor_fields:
        report["tensors"] = tensor_rows.tensor_fields(session, analysis_id_of(audit), tensor_fields, number)
    return Selection(report, parts, number)


@blueprint.app_url_defaults
def _keep_part(endpoint: str, values: dict[str, Any]) -> None:
    is_same_audit = has_request_context() and values.get("audit_id") == (request.view_args or {}).get(
        "audit_id"
    )
    if endpoint in _OF_ONE_PART and is_same_audit:
        values.setdefault("part", request.args.get("part") or None)
