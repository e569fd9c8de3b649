"""The audit task: claim, analyse in the sandbox or reuse, judge, and write the result in one transaction."""

import time
from collections.abc import Callable, Sequence

import structlog

from audit.bundles import judge_upload
from audit.findings import failed_analysis
from audit.policy import DEFAULT_POLICY, Policy, parse_policy
from audit.report import Analysis, FileEntry, Report
from audit.serialised import SerialisedAnalysis
from audit.targets import parse_targets
from parsers.problems import RuleId
from store.blobs.files import files_of
from store.blobs.integrity import ContentLost
from store.database.columns import now
from store.database.tables import Audit, AuditFile
from store.inventory.audits import get_audit
from store.inventory.waivers import waivers_for
from store.queues import audit_queue, metrics
from store.queues.jobs import Claim
from store.results import analyses
from store.results.hints import with_history
from store.results.reports import baseline_models, pack_result, save_result
from workers.broker import WEBHOOKS
from workers.contents import check_files, run_on_files
from workers.context import Context
from workers.events import announce
from workers.jobs import JobKind, retry_during_outage, run_next
from workers.sandbox import OutOfMemory, OutOfTime, Sandbox, SandboxFailed

_BROKEN_DELAY_SECONDS = 3
"""Longer than the pause before an audit's next attempt, so that another worker gets that."""

log = structlog.get_logger()


def run_next_audit(context: Context, sandbox: Sandbox) -> bool:
    """False if none was due."""
    return run_next(JobKind("audit", Audit, _audit, _end_as_errored, _describe_loss), context, sandbox)


def _describe_loss(context: Context, claim: Claim, lost: ContentLost) -> str:
    with context.database.read() as session:
        return lost.describe(files_of(session, claim.id))


def _audit(context: Context, sandbox: Sandbox, claim: Claim, cancelled: Callable[[], bool]) -> None:
    installation = sandbox.installation(cancelled)
    with context.database.read() as session:
        audit = get_audit(session, claim.id)
        files = files_of(session, audit.id)
        hashes = {file.path: file.sha256 for file in files}
        key = analyses.analysis_key(hashes, audit.entry, audit.input_shapes, installation)
        stored = analyses.find_analysis(session, key)
        known = None if stored is None else analyses.load_analysis(session, stored)

    rows: int | analyses.PackedAnalysis
    if stored and known:
        check_files(context, files, cancelled)
        analysis, rows = known, stored
    else:
        serialised, analysis, reusable = _analyse(context, sandbox, audit, files, cancelled)
        # The fork server may have been started anew, from other libraries.
        reusable = reusable and sandbox.installation(cancelled) == installation
        rows = analyses.pack_analysis(serialised, analysis, key if reusable else None)
    report = retry_during_outage(lambda: _judge(context, claim.id, analysis), cancelled)
    result = pack_result(report)

    def commit() -> tuple[Audit, int]:
        with context.database.write() as session:
            audit = audit_queue.end(session, claim)
            analysis_id = rows if isinstance(rows, int) else analyses.save_analysis(session, rows)
            save_result(session, audit, result, analysis_id, reused=stored is not None)
            metrics.count_audit(session, audit)
            return audit, announce(session, context.settings, audit, report["findings"])

    _notify_ended(context, *retry_during_outage(commit, cancelled))


def _analyse(
    context: Context,
    sandbox: Sandbox,
    audit: Audit,
    files: Sequence[AuditFile],
    cancelled: Callable[[], bool],
) -> tuple[SerialisedAnalysis, Analysis, bool]:
    """The analysis as it is stored and as it is judged, and whether another audit may reuse it."""
    hashes = {file.path: file.sha256 for file in files}
    arguments = {"entry": audit.entry, "input_shapes": audit.input_shapes, "hashes": hashes}
    try:
        answer = run_on_files(context, sandbox, "analyse", files, arguments, cancelled, hash_all=True)
        serialised = SerialisedAnalysis.from_bytes(answer)
        analysis = serialised.load()
        if crashed := any(finding["rule"] == RuleId.AUDIT_FAILED for finding in analysis["findings"]):
            _require_working_installation(sandbox, cancelled)
        return serialised, analysis, not crashed and analysis.get("reusable", True)
    except SandboxFailed:
        _require_working_installation(sandbox, cancelled)
        raise
    except OutOfTime:
        message = f"The audit took longer than the limit of {context.settings.audit_seconds:g} seconds."
        setting = "WEIGHBRIDGE_AUDIT_SECONDS"
    except OutOfMemory:
        message = (
            f"The audit needed more memory than the limit of {context.settings.audit_memory_bytes:,} bytes."
        )
        setting = "WEIGHBRIDGE_AUDIT_MEMORY_BYTES"
    entries = [
        FileEntry(path=file.path, bytes=file.bytes, sha256=file.sha256, archive=None) for file in files
    ]
    hint = f"If the model is valid, raise {setting} on the workers and upload it again."
    analysis = failed_analysis(entries, RuleId.LIMIT, message, hint)
    return SerialisedAnalysis.of(analysis), analysis, False


def _require_working_installation(sandbox: Sandbox, cancelled: Callable[[], bool]) -> None:
    if failure := sandbox.installation(cancelled)["failure"]:
        sandbox.paused_until = time.monotonic() + _BROKEN_DELAY_SECONDS
        raise SandboxFailed(f"The worker's installation is broken: {failure}. Fix it and restart the worker.")


def _judge(context: Context, audit_id: int, analysis: Analysis) -> Report:
    with context.database.read() as session:
        audit = get_audit(session, audit_id)
        waivers = waivers_for(session, audit.model_id)
        baselines = baseline_models(session, audit, analysis)
        analysis = with_history(session, audit, analysis)
    return judge_upload(
        analysis,
        _policy(audit).with_targets(parse_targets(audit.uploaded_targets or ())),
        baselines=baselines,
        baseline_name=audit.baseline_name if baselines else None,
        waivers=waivers,
        today=now().date(),
    )


def _policy(audit: Audit) -> Policy:
    """A stored policy wins, so that CI cannot loosen what an administrator has set."""
    if audit.model.policy is not None:
        return parse_policy(audit.model.policy, "stored")
    if audit.uploaded_policy is not None:
        return parse_policy(audit.uploaded_policy, "uploaded")
    return DEFAULT_POLICY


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
