"""Waivers that were made in the service. They add to whichever policy applies."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from audit.policy import Waiver
from store.tables import StoredWaiver


def waivers_for(session: Session, model_id: int) -> list[Waiver]:
    """Expired ones too: the judgement holds each against its own date."""
    standing = select(StoredWaiver).filter_by(model_id=model_id, revoked_at=None).order_by(StoredWaiver.id)
    return [
        Waiver(rule=row.rule, subject=row.subject, reason=row.reason, until=row.until)
        for row in session.scalars(standing)
    ]
