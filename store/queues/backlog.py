"""How much work the queues hold. The cost follows the unfinished work, not the size of the store."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import case, func, select
from sqlalchemy.orm import Session

from store.database.columns import now
from store.database.tables import Audit, Comparison, Delivery, Webhook
from store.queues.deliveries import is_due
from store.queues.jobs import is_unfinished


@dataclass(frozen=True, slots=True)
class Backlog:
    due: int
    """Work that a worker could take now."""
    held: int
    """Work that is under a lease, or waits for the time of its retry or the end of a pause."""
    oldest_seconds: float
    """How long the oldest due work has waited."""


def job_backlog(table: type[Audit] | type[Comparison], session: Session) -> Backlog:
    due = table.due_at <= now()
    figures = select(func.count(), func.count(case((due, 1))), func.min(case((due, table.created_at))))
    return _backlog(*session.execute(figures.where(is_unfinished(table))).one())


def delivery_backlog(session: Session) -> Backlog:
    due = is_due()
    since = case((Delivery.due_at > Delivery.created_at, Delivery.due_at), else_=Delivery.created_at)
    figures = select(func.count(), func.count(case((due, 1))), func.min(case((due, since))))
    return _backlog(
        *session.execute(figures.join_from(Delivery, Webhook).where(Delivery.status == "pending")).one()
    )


def _backlog(unfinished: int, due: int, since: datetime | None) -> Backlog:
    return Backlog(due, unfinished - due, max((now() - since).total_seconds(), 0) if since else 0)
