"""The diff of two audits, for the API and the Compare page: by figures at once, by values from a worker."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

from sqlalchemy.orm import Session
from werkzeug.exceptions import Conflict, Gone, TooManyRequests

from audit.diff import Diff, streamed_diff
from audit.diff.assembly import Parts
from audit.parts import is_bundle, split
from audit.report import Description, GraphView, Report
from service.state import context, reading
from service.waiting import wait_until
from store.blobs.files import files_of
from store.blobs.integrity import ContentLost, require_present
from store.database.tables import Audit
from store.queues import comparisons
from store.results.compared import ComparedTensors
from store.results.graphs import load_graph
from store.results.reports import analysis_id_of
from workers.broker import COMPARISONS


def stored_graph(audit: Audit, report: Report, entry: str) -> GraphView | None:
    with reading() as session:
        return load_graph(session, analysis_id_of(audit), "stored", list(split(report)).index(entry))


def _with_tensors(audit: Audit, report: Report) -> tuple[Description, Parts]:
    """The report and its parts, with tensors that are read from the store as they are needed."""

    def filled(model: Description, part: int | None) -> Description:
        return cast(Description, {**model, "tensors": ComparedTensors(reading, analysis_id_of(audit), part)})

    parts = split(report) if is_bundle(report) else {}
    whole = filled(report, None)
    own = {entry: filled(part, number) for number, (entry, part) in enumerate(parts.items())}
    return whole, own or split(whole)


def by_figures(before: Audit, after: Audit, old: Report, new: Report) -> Diff:
    """From reports without their tensors. The rows are streamed, and need no more of the store."""
    (first, old_parts), (second, new_parts) = _with_tensors(before, old), _with_tensors(after, new)
    views = partial(stored_graph, before, old), partial(stored_graph, after, new)
    return streamed_diff(first, second, views, (old_parts, new_parts))


def _require_files(*audits: Audit) -> None:
    for audit in audits:
        with reading() as session:
            files = files_of(session, audit.id)
        try:
            require_present(context().database, context().blobs, files)
        except ContentLost as lost:
            raise Gone(f"The values cannot be compared. Audit {audit.id}: {lost.describe(files)}") from None


def _ask(before: Audit, after: Audit) -> None:
    _require_files(before, after)
    try:
        # The caller may see both audits. The queue's length is counted over all that any token has asked.
        with context().database.write() as session:
            comparisons.ask(session, before, after)
    except comparisons.QueueFull as full:
        raise TooManyRequests(str(full), retry_after=10) from None
    context().broker.notify(COMPARISONS)


def by_values(before: Audit, after: Audit, wait: float = 0) -> Callable[[], Iterator[str]] | None:
    """Its lines of JSON, or None until a worker has made it.

    Both audits must have been found with the caller's session.
    """

    def has_ended(session: Session) -> bool:
        return comparisons.has_ended(session, before.id, after.id)

    for audit in (before, after):
        analysis_id_of(audit)
    with reading() as session:
        known = comparisons.find(session, before.id, after.id)
    if known is None or comparisons.is_retryable(known):
        _ask(before, after)
    wait_until(has_ended, wait)
    with reading() as session:
        known = comparisons.find(session, before.id, after.id)
        if known is None or known.status != "errored":
            return partial(comparisons.unpacked_lines, known.document) if known and known.document else None
    _require_files(before, after)
    raise Conflict(f"The values could not be compared. {known.error}")
