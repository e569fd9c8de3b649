"""Jobs that cannot be lost. The row is the truth: a worker claims it, renews its lease, and ends it."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from store.database.columns import now
from store.database.tables.jobs import Job

MAX_ATTEMPTS = 3
_CLOCK_SKEW = timedelta(seconds=5)
JobTable = type[Job]


class LeaseLost(Exception):
    """Another worker has taken the job over, or it was deleted."""


@dataclass(frozen=True, slots=True)
class Claim:
    table: JobTable
    id: int
    attempt: int


def at_once() -> datetime:
    """A due time that has passed even for a worker whose clock is a little behind."""
    return now() - _CLOCK_SKEW


def is_unfinished(table: JobTable) -> ColumnElement[bool]:
    """For IS NOT NULL, SQLite would read the whole table and not the index."""
    return table.due_at > datetime.fromtimestamp(0, UTC)


def count_due(table: JobTable, session: Session, at_most: int) -> int:
    return len(session.scalars(select(table.id).where(table.due_at <= now()).limit(at_most)).all())


def oldest_due(table: JobTable, session: Session, *conditions: ColumnElement[bool]) -> int | None:
    """A queued job, or one whose lease has run out. Other workers pass it over until the transaction ends."""
    due = select(table.id).where(table.due_at <= now(), *conditions).order_by(table.due_at, table.id)
    return session.scalar(due.limit(1).with_for_update(skip_locked=True, key_share=True))


def claim(table: JobTable, session: Session, job_id: int | None, lease_seconds: float) -> Claim | None:
    if job_id is None:
        return None
    time = now()
    attempt = session.scalar(
        update(table)
        .where(table.id == job_id, table.due_at <= time)
        .values(
            status="running",
            attempts=table.attempts + 1,
            started_at=time,
            due_at=time + timedelta(seconds=lease_seconds),
        )
        .returning(table.attempts)
    )
    return None if attempt is None else Claim(table, job_id, attempt)


def renew(session: Session, claim: Claim, lease_seconds: float) -> None:
    _change(session, claim, due_at=now() + timedelta(seconds=lease_seconds))


def give_back(session: Session, claim: Claim) -> None:
    """Queues the job again without counting the attempt, for a worker that is stopping."""
    _change(session, claim, status="queued", attempts=claim.attempt - 1, due_at=at_once(), started_at=None)


def postpone(session: Session, claim: Claim, reason: str, delay_seconds: float) -> None:
    """Queues the job again without counting the attempt, and says what it waits for."""
    due_at, attempts = now() + timedelta(seconds=delay_seconds), claim.attempt - 1
    _change(session, claim, status="queued", attempts=attempts, due_at=due_at, started_at=None, error=reason)


def retry_later(session: Session, claim: Claim, error: str, delay_seconds: float = 1) -> None:
    """The delay grows with each attempt."""
    due_at = now() + timedelta(seconds=delay_seconds * claim.attempt)
    _change(session, claim, status="queued", error=error, due_at=due_at)


def end(session: Session, claim: Claim, *, error: str | None = None) -> None:
    """Ends the job, as `errored` if there is an error. The result belongs in the same transaction."""
    _change(
        session,
        claim,
        status="errored" if error else "done",
        error=error,
        attempts=min(claim.attempt, MAX_ATTEMPTS),
        due_at=None,
        finished_at=now(),
    )


def _change(session: Session, claim: Claim, **values: object) -> None:
    held = update(claim.table).filter_by(id=claim.id, status="running", attempts=claim.attempt)
    if session.scalar(held.values(**values).returning(claim.table.id)) is None:
        raise LeaseLost
