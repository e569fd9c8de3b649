"""The task that judges one stored upload again for a reaudit. A dry run stops short of the rerun."""

from collections.abc import Callable, Sequence

import structlog
from sqlalchemy.orm import Session

from audit.exports.plain import policy_name
from audit.judgement import is_failing
from audit.report import Finding, Report
from parsers.phrases import clipped, listed
from store.blobs.files import files_of
from store.blobs.integrity import ContentLost
from store.database.tables import Audit, ReauditItem, ReauditOutcome
from store.queues import audit_queue, jobs, reaudit_items
from store.queues.jobs import Claim
from store.results.reports import load_report, pack_result, save_result
from workers.broker import WEBHOOKS
from workers.context import Context
from workers.events import announce
from workers.jobs import JobKind, retry_during_outage, run_next
from workers.judging import analyse_audit, judge_audit
from workers.sandbox import Sandbox

_WAIT_SECONDS = 1
_MESSAGE_LENGTH = 300

log = structlog.get_logger()


def run_next_item(context: Context, sandbox: Sandbox) -> bool:
    """False if none was due."""
    kind = JobKind("reaudit_item", ReauditItem, _reaudit, _end_as_errored, _describe_loss)
    return run_next(kind, context, sandbox)


def _reaudit(context: Context, sandbox: Sandbox, claim: Claim, cancelled: Callable[[], bool]) -> None:
    with context.database.read() as session:
        item = reaudit_items.get_item(session, claim)
        runs = reaudit_items.runs_of(session, item.audit_id)
        baseline = reaudit_items.baseline_for(session, runs.last)
    if not runs.all_ended:
        with context.database.write() as session:
            jobs.postpone(session, claim, "It waits for an audit of the same upload.", _WAIT_SECONDS)
        return
    # Its session has ended, so this changes no row.
    audit = runs.last
    audit.baseline_id = baseline.id if baseline else None
    audit.baseline_name = f"{audit.model.name}@{baseline.version}" if baseline else None

    try:
        analysed = analyse_audit(context, sandbox, audit, cancelled)
    except ContentLost as lost:
        if lost.blob.state != "absent":
            raise
        _end_unjudged(context, claim, "skipped", _describe_loss(context, claim, lost))
        return
    if analysed.unfinished:
        # A busy or smaller worker must not overturn the pass of a release.
        _end_unjudged(context, claim, "errored", analysed.unfinished)
        return
    report = retry_during_outage(lambda: judge_audit(context, audit, analysed.analysis), cancelled)
    result = None if item.reaudit.dry_run else pack_result(report)

    def commit() -> int:
        with context.database.write() as session:
            reaudit_items.hold(session, claim, audit.model_id)
            judged = reaudit_items.runs_of(session, item.audit_id).judged
            before, after = judged.verdict if judged else None, report["verdict"]
            reason = None if before == after else _reason(session, judged, report)
            # A dry run keeps the analysis too, so that the real one need not read the files again.
            analysis_id, rerun_id, endpoints = analysed.save(session), None, 0
            if result:
                rerun = audit_queue.end(session, reaudit_items.add_rerun(session, audit))
                save_result(session, rerun, result, analysis_id, reused=analysed.reused)
                rerun_id = rerun.id
                endpoints = announce(session, context.settings, rerun, report["findings"]) if reason else 0
            outcome: ReauditOutcome = "changed" if reason else "unchanged"
            reaudit_items.set_outcome(
                session, claim, outcome, reason, before=before, after=after, rerun_id=rerun_id
            )
            return endpoints

    endpoints = retry_during_outage(commit, cancelled)
    context.ended.ring()
    context.broker.notify(WEBHOOKS, endpoints)
    log.info(
        "Upload judged again", reaudit_id=item.reaudit_id, model=audit.model.name, verdict=report["verdict"]
    )


def _failing(report: Report) -> list[Finding]:
    return [finding for finding in report["findings"] if is_failing(finding, report["policy"]["fail_on"])]


def _rules(findings: Sequence[Finding]) -> list[str]:
    return list(dict.fromkeys(finding["rule"] for finding in findings))


def _reason(session: Session, judged: Audit | None, report: Report) -> str:
    """What fails now or no longer does, and what is different since the last verdict."""
    earlier = load_report(session, judged, tensors=False) if judged else None
    sentences = []
    if failing := _failing(report):
        first, *others = _rules(failing)
        sentences.append(f"{first}: {clipped(failing[0]['message'], _MESSAGE_LENGTH)}")
        sentences += [f"It also fails {listed(others)}."] if others else []
    elif earlier:
        waived = _rules([finding for finding in report["findings"] if finding["waived"]])
        rules = [f"{rule} (waived)" if rule in waived else rule for rule in _rules(_failing(earlier))]
        sentences.append(f"It no longer fails {listed(rules)}.")
    if earlier is None:
        sentences.append("It had no verdict before.")
    elif earlier["policy"]["text"] != report["policy"]["text"]:
        sentences.append(f"The policy has changed ({policy_name(report)}).")
    elif earlier["baseline"] != report["baseline"] and report["baseline"]:
        sentences.append(f"The baseline is now {report['baseline']}.")
    elif any(f["waived"] and f["rule"] in _rules(failing) for f in earlier["findings"]):
        sentences.append("A waiver no longer applies.")
    elif earlier["analyser"] != report["analyser"]:
        sentences.append("Weighbridge has been upgraded since the last verdict.")
    return " ".join(sentences)


def _describe_loss(context: Context, claim: Claim, lost: ContentLost) -> str:
    with context.database.read() as session:
        item = session.get(ReauditItem, claim.id)
        files = files_of(session, item.audit_id) if item else ()
    if not files:
        raise jobs.LeaseLost
    return lost.describe(files)


def _end_as_errored(context: Context, claim: Claim, error: str) -> None:
    _end_unjudged(context, claim, "errored", error)


def _end_unjudged(context: Context, claim: Claim, outcome: ReauditOutcome, reason: str) -> None:
    """The last verdict stands, and nobody is alerted."""
    with context.database.write() as session:
        jobs.end(session, claim, error=reason if outcome == "errored" else None)
        judged = reaudit_items.runs_of(session, reaudit_items.get_item(session, claim).audit_id).judged
        reaudit_items.set_outcome(session, claim, outcome, reason, before=judged.verdict if judged else None)
    context.ended.ring()
    log.warning("Upload not judged again", outcome=outcome, reason=reason)
