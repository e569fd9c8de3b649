"""The task that compares two audits' stored files by their values, in the sandbox."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING

import msgspec
import structlog
from sqlalchemy.orm import Session

from audit.diff.assembly import finding_changes
from audit.diff.lines import lines_of, unparsed_rows
from store.blobs.files import files_of
from store.blobs.integrity import ContentLost
from store.database.tables import Audit, AuditFile, Comparison
from store.errors import NotFound
from store.inventory.audits import get_audit
from store.queues import comparisons, jobs
from store.queues.jobs import Claim
from store.results.analyses import load_analysis
from store.results.compared import ComparedTensors
from store.results.reports import analysis_id_of, load_report
from workers.contents import run_on_files
from workers.context import Context
from workers.jobs import JobKind, retry_during_outage, run_next
from workers.sandbox import OutOfMemory, OutOfTime, Sandbox

if TYPE_CHECKING:
    # It loads the parsers, which only the sandbox needs.
    from audit.diff.uploads import StoredUpload

log = structlog.get_logger()


def run_next_comparison(context: Context, sandbox: Sandbox) -> bool:
    """False if none was due."""
    kind = JobKind("comparison", Comparison, _compare, _end_as_errored, _describe_loss)
    return run_next(kind, context, sandbox)


def _audits(session: Session, claim: Claim) -> list[Audit]:
    if (comparison := session.get(Comparison, claim.id)) is None:
        raise NotFound("The comparison was deleted.")
    return [get_audit(session, comparison.before_id), get_audit(session, comparison.after_id)]


def _stored(session: Session, audit: Audit) -> "StoredUpload":
    analysis = load_analysis(session, analysis_id_of(audit), tensors=False)
    tensors = ComparedTensors(lambda: nullcontext(session), analysis_id_of(audit))
    analysis.pop("unlisted", None)
    return {
        "hashes": {file.path: file.sha256 for file in files_of(session, audit.id)},
        "entry": audit.entry,
        "input_shapes": audit.input_shapes,
        "analysis": analysis,
        "tensors": [msgspec.json.encode(batch).decode() for batch in tensors.batches()],
        "has_companions": "chat_templates" in analysis,
    }


def _compare(context: Context, sandbox: Sandbox, claim: Claim, cancelled: Callable[[], bool]) -> None:
    with context.database.read() as session:
        audits = _audits(session, claim)
        before, after = (_stored(session, audit) for audit in audits)
        sizes = {file.sha256: file.bytes for audit in audits for file in files_of(session, audit.id)}
        # Findings are those of the reports, with their policies and waivers.
        findings = finding_changes(*(load_report(session, audit, tensors=False) for audit in audits))
    # The two sides often have the same paths, so each file goes under its hash.
    blobs = [AuditFile(path=sha256, sha256=sha256, bytes=size) for sha256, size in sizes.items()]
    arguments = {"before": before, "after": after}
    try:
        answer = run_on_files(context, sandbox, "compare", blobs, arguments, cancelled, hash_all=False)
    except OutOfTime:
        limit = f"{context.settings.audit_seconds:g} seconds that WEIGHBRIDGE_AUDIT_SECONDS allows"
        _end_as_errored(context, claim, f"It took longer than the {limit}.")
        return
    except OutOfMemory:
        limit = f"{context.settings.audit_memory_bytes:,} bytes that WEIGHBRIDGE_AUDIT_MEMORY_BYTES allows"
        _end_as_errored(context, claim, f"It needed more memory than the {limit}.")
        return
    found = unparsed_rows(answer)
    found["findings"] = findings
    document = comparisons.pack(lines_of(found))

    def commit() -> None:
        with context.database.write() as session:
            comparisons.end(session, claim, document)

    retry_during_outage(commit, cancelled)
    context.ended.ring()
    log.info("Comparison ended", before_id=audits[0].id, after_id=audits[1].id)


def _describe_loss(context: Context, claim: Claim, lost: ContentLost) -> str:
    with context.database.read() as session:
        comparison = session.get(Comparison, claim.id)
        sides = (comparison.before_id, comparison.after_id) if comparison else ()
        files = [file for audit_id in sides for file in files_of(session, audit_id)]
    if not (holder := next((file for file in files if file.sha256 == lost.blob.sha256), None)):
        raise jobs.LeaseLost
    return f"Audit {holder.audit_id}: {lost.describe(files)}"


def _end_as_errored(context: Context, claim: Claim, error: str) -> None:
    with context.database.write() as session:
        jobs.end(session, claim, error=error)
    context.ended.ring()
    log.warning("The values were not compared", error=error)
