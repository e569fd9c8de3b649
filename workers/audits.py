"""The audit task: claim, analyse, judge, and write the result in one transaction."""

from collections.abc import Callable

import structlog

from store.blobs.files import files_of
from store.blobs.integrity import ContentLost
from store.database.tables import Audit
from store.inventory.audits import get_audit
from store.queues import audit_queue, metrics
from store.queues.jobs import Claim
from store.results.reports import pack_result, save_result
from workers.broker import WEBHOOKS
from workers.context import Context
from workers.events import announce
from workers.jobs import JobKind, retry_during_outage, run_next
from workers.judging import analyse_audit, judge_audit
from workers.reaudits import run_next_item
from workers.sandbox import Sandbox

log = structlog.get_logger()


def run_next_audit(context: Context, sandbox: Sandbox) -> bool:
    """A job of a reaudit is taken only while no audit is due. False if neither was."""
    kind = JobKind("audit", Audit, _audit, _end_as_errored, _describe_loss)
    return run_next(kind, context, sandbox) or run_next_item(context, sandbox)


def _describe_loss(context: Context, claim: Claim, lost: ContentLost) -> str:
    with context.database.read() as session:
        return lost.describe(files_of(session, claim.id))


def _audit(context: Context, sandbox: Sandbox, claim: Claim, cancelled: Callable[[], bool]) -> None:
    with context.database.read() as session:
        audit = get_audit(session, claim.id)
    analysed = analyse_audit(context, sandbox, audit, cancelled)
    report = retry_during_outage(lambda: judge_audit(context, audit, analysed.analysis), cancelled)
    result = pack_result(report)

    def commit() -> tuple[Audit, int]:
        with context.database.write() as session:
            audit = audit_queue.end(session, claim)
            save_result(session, audit, result, analysed.save(session), reused=analysed.reused)
            metrics.count_audit(session, audit)
            return audit, announce(session, context.settings, audit, report["findings"])

    _notify_ended(context, *retry_during_outage(commit, cancelled))


def _end_as_errored(context: Context, claim: Claim, error: str) -> None:
    with context.database.write() as session:
        audit = audit_queue.end(session, claim, error=error)
        metrics.count_audit(session, audit)
        endpoints = announce(session, context.settings, audit, [])
    _notify_ended(context, audit, endpoints)


def _notify_ended(context: Context, audit: Audit, endpoints: int) -> None:
    context.ended.ring()
    context.broker.notify(WEBHOOKS, endpoints)
    log.info("Audit ended", model=audit.model.name, status=audit.status, verdict=audit.verdict)
