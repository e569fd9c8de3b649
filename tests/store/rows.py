"""Puts audits into a store without a worker."""

import hashlib

from audit.findings import failed_analysis
from audit.judgement import judge
from audit.serialised import SerialisedAnalysis
from store.blobs import files
from store.database.tables import Audit
from store.queues import audit_queue, jobs
from store.queues.submissions import Content, Submission, submit
from store.results import analyses
from store.results.reports import pack_result, save_result


def claim_next(session, lease_seconds, table=Audit):
    return jobs.claim(table, session, jobs.oldest_due(table, session), lease_seconds)


def add_audit(session, model="m", **fields):
    sha256 = hashlib.sha256(model.encode()).hexdigest()
    files.touch(session, {sha256: 1})
    return submit(session, Submission(model, {"net.bin": Content(sha256, 1)}, **fields))


def add_result(session, model="m", verdict="pass", summary=None, **fields):
    add_audit(session, model, **fields)
    return end_audit(session, claim_next(session, 30), verdict, summary)


def end_audit(session, claim, verdict, summary=None):
    audit = audit_queue.end(session, claim)
    analysis = failed_analysis([], "weights.nan", "Broken.")
    analysis["summary"] |= summary or {"ops": {"Conv": 1}}
    analysis_id = analyses.save_analysis(
        session, analyses.pack_analysis(SerialisedAnalysis.of(analysis), analysis, None)
    )
    save_result(
        session, audit, pack_result(judge(analysis) | {"verdict": verdict}), analysis_id, reused=False
    )
    return audit
