"""Two audits side by side."""

from collections.abc import Sequence
from itertools import islice

from flask import Blueprint, render_template, request
from sqlalchemy.orm import Session
from werkzeug.exceptions import HTTPException

from audit.diff import Diff
from audit.diff.answer import error_text, graph_text, sentences
from audit.diff.lines import from_lines
from audit.diff.streamed import tally
from audit.diff.weights import STATUSES, TensorChange
from audit.exports import changes as words
from audit.parts import is_bundle, split
from audit.report import Finding, Report, TensorEntry
from service import diffs
from service.auth import requires
from service.dashboard.graphs.cache import graph_index
from service.dashboard.listing import requested_id, requested_listing
from service.state import reading
from store.blobs import StorageUnavailable
from store.database.paging import Window
from store.database.tables import Audit
from store.inventory.audits import compared_with, get_audit, upload_id
from store.inventory.versions import list_versions
from store.results.compared import existing_names
from store.results.reports import analysis_id_of, load_report
from store.results.tensor_search import tensors_named

blueprint = Blueprint("compare", __name__)

_ROWS = 50
_LAYERS = 200


@blueprint.get("/audits/<int:audit_id>/compare")
@requires("read")
def page(audit_id: int) -> str:
    against = requested_id("against")
    with reading() as session:
        audit = get_audit(session, audit_id)
        if audit.analysis_id is None:
            return render_template("audit/unfinished.html", audit=audit)
        other = compared_with(session, audit) if against is None else get_audit(session, against)
        others = _choices(session, audit, other)
        if other is None:
            return render_template("audit/compare.html", audit=audit, others=others)
        before, after = (load_report(session, side, tensors=False) for side in (other, audit))
    by_values, refusal = _ask_for_values(other, audit)
    changes = by_values or diffs.by_figures(other, audit, before, after)
    status = request.args.get("status")
    listing, states = requested_listing(_ROWS), _states(changes)
    row_count = states.get(status, 0) if status else len(changes["tensors"])
    chosen = (row for row in changes["tensors"] if not status or _has_status(row, status))
    rows = list(islice(chosen, listing.rows.start, min(listing.rows.stop, row_count)))
    earlier_parts = {part["after"] or part["before"]: part["before"] for part in changes["parts"]}
    old = _entries(other, before, [(earlier_parts.get(row.get("part")), row["before"]) for row in rows])
    new = _entries(audit, after, [(row.get("part"), row["after"]) for row in rows])
    return render_template(
        "audit/compare.html",
        audit=audit,
        other=other,
        others=others,
        is_backwards=other.model_id == audit.model_id and upload_id(other) > upload_id(audit),
        diff=changes,
        is_pending=not by_values and not refusal,
        refusal=refusal,
        answer=sentences(changes),
        words=words,
        error_text=error_text,
        graph_text=graph_text,
        nodes={
            other.id: _node_names(other, before, changes["findings"]["fixed"]),
            audit.id: _node_names(audit, after, changes["findings"]["new"]),
        },
        names={
            other.id: _tensor_names(other, changes["findings"]["fixed"]),
            audit.id: _tensor_names(audit, changes["findings"]["new"]),
        },
        earlier_parts=earlier_parts,
        layers=list(islice(changes["layers"], _LAYERS)),
        rows=list(zip(rows, old, new, strict=True)),
        states=states,
        row_count=row_count,
        listing=listing,
    )


def _ask_for_values(before: Audit, after: Audit) -> tuple[Diff | None, str | None]:
    """The diff if it is ready, or else why there will be none."""
    try:
        lines = diffs.by_values(before, after)
        return from_lines(lines) if lines else None, None
    except HTTPException as refusal:
        return None, refusal.description
    except StorageUnavailable:
        return None, "The values cannot be compared now, since the blob storage is unavailable."


def _has_status(row: TensorChange, status: str) -> bool:
    return row["renamed"] if status == "renamed" else words.state_of(row) == status


def _states(changes: Diff) -> dict[str, int]:
    """How many rows `_has_status` finds for each."""
    counts = tally(changes["tensors"])
    found = {state: counts[state] for state in (STATUSES[0], "unreadable", *STATUSES[1:], "renamed")}
    return found | {"changed": counts["changed"] - counts["unreadable"]}


def _entries(
    audit: Audit, report: Report, places: Sequence[tuple[str | None, str | None]]
) -> list[TensorEntry | None]:
    """For each part and name. Today's parser may name a tensor that an older report lacks."""
    numbers: dict[str | None, int] = {entry: number for number, entry in enumerate(split(report))}
    keys = [(numbers.get(part) if is_bundle(report) else 0, name) for part, name in places]
    wanted: dict[int, list[str]] = {}
    for number, name in keys:
        if number is not None and name is not None:
            wanted.setdefault(number, []).append(name)
    found: dict[tuple[int | None, str | None], TensorEntry] = {}
    with reading() as session:
        for number, names in wanted.items():
            named = tensors_named(session, analysis_id_of(audit), number, names)
            found |= {(number, name): entry for name, entry in named.items()}
    return list(map(found.get, keys))


def _tensor_names(audit: Audit, findings: Sequence[Finding]) -> set[str]:
    """Those that a link to a tensor can lead to."""
    with reading() as session:
        return existing_names(session, analysis_id_of(audit), {f["tensor"] for f in findings if f["tensor"]})


def _choices(session: Session, audit: Audit, chosen: Audit | None) -> list[Audit]:
    """The audits of the newest uploads and of those just before this one, in the order of the history."""
    found = {chosen} if chosen else set()
    for window in (Window(), Window(after=upload_id(audit) + 1)):
        for version in list_versions(session, audit.model_id, window).items:
            found.update(other for other in version.audits if other.verdict)
    return sorted(found - {audit}, key=lambda other: (upload_id(other), other.id), reverse=True)


def _node_names(audit: Audit, report: Report, findings: Sequence[Finding]) -> set[str]:
    """Those that a link to the graph can lead to. A graph is read only if a finding names a node in it."""
    entries = {entry for f in findings if f["node"] for entry in f.get("parts", [report["entry"] or ""])}
    graphs = (graph_index(analysis_id_of(audit), "stored", list(split(report)).index(e)) for e in entries)
    return {
        f["node"] for graph in graphs if graph for f in findings if f["node"] and f["node"] in graph.names
    }
