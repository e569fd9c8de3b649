"""The audit queue: jobs whose row is the audit itself."""

from sqlalchemy import SQLColumnExpression, select
from sqlalchemy.orm import Session

from store.database.tables import Audit, ReauditItem
from store.queues import jobs


def count_due(session: Session, at_most: int) -> int:
    """With the jobs of reaudits, which the same threads take when no audit is due."""
    return sum(jobs.count_due(table, session, at_most) for table in (Audit, ReauditItem))


def file_bytes(table: jobs.JobTable) -> SQLColumnExpression[int]:
    """The size of the upload of an audit, or of a reaudit's job."""
    if table is Audit:
        return Audit.file_bytes
    return select(Audit.file_bytes).where(Audit.id == ReauditItem.audit_id).scalar_subquery()


def end(session: Session, claim: jobs.Claim, *, error: str | None = None) -> Audit:
    jobs.end(session, claim, error=error)
    return session.get_one(Audit, claim.id, populate_existing=True)
