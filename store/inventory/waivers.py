"""Waivers that were made in the service. They apply in addition to the policy."""

from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from audit.rules.catalogue import RULES
from audit.waivers import Waiver
from store.access.changes import record_change
from store.database import visibility
from store.database.columns import now
from store.database.paging import Page, Window, fetch_page
from store.database.tables import StoredWaiver
from store.errors import Invalid, NotFound
from store.inventory.applied_policy import is_team, require_allowed
from store.inventory.models import get_model

WaiverStatus = Literal["active", "expired", "revoked"]


def waivers_for(session: Session, model_id: int, *, of_teams: bool = True) -> list[Waiver]:
    """Expired ones too: the judgement holds each against its own date."""
    active = select(StoredWaiver).filter_by(model_id=model_id, revoked_at=None).order_by(StoredWaiver.id)
    return [
        Waiver(rule=row.rule, subject=row.subject, reason=row.reason, until=row.until)
        for row in session.scalars(active if of_teams else active.filter_by(by_team=False))
    ]


def has_team_waivers(session: Session, model_id: int) -> bool:
    made = select(StoredWaiver).filter_by(model_id=model_id, by_team=True)
    return any(status_of(row) == "active" for row in session.scalars(made))


def status_of(waiver: StoredWaiver) -> WaiverStatus:
    if waiver.revoked_at:
        return "revoked"
    return "expired" if waiver.until and waiver.until < now().date() else "active"


def list_waivers(session: Session, name: str, window: Window) -> Page[StoredWaiver]:
    query = select(StoredWaiver).filter_by(model_id=get_model(session, name).id)
    return fetch_page(session, query, StoredWaiver.id, window)


def add_waiver(session: Session, name: str, waiver: Waiver) -> StoredWaiver:
    model, token = get_model(session, name), visibility.caller(session)
    require_allowed(session, model, "waive")
    if waiver.rule not in RULES:
        raise Invalid("rule", f"There is no rule {waiver.rule}. `weighbridge rules` lists them.")
    if not waiver.reason.strip():
        raise Invalid("reason", "A waiver needs a reason.")
    row = StoredWaiver(
        model_id=model.id,
        rule=waiver.rule,
        subject=waiver.subject or None,
        reason=waiver.reason.strip(),
        until=waiver.until,
        created_by=token.name if token else "command line",
        by_team=is_team(session),
    )
    session.add(row)
    session.flush()
    _record(session, "waiver.created", name, row)
    return row


def revoke_waiver(session: Session, name: str, waiver_id: int) -> None:
    row = session.scalar(select(StoredWaiver).filter_by(id=waiver_id, model_id=get_model(session, name).id))
    if row is None:
        raise NotFound(f"The model {name} has no waiver {waiver_id}.")
    if row.revoked_at is None:
        row.revoked_at = now()
        _record(session, "waiver.revoked", name, row)


def _record(session: Session, action: str, name: str, row: StoredWaiver) -> None:
    until = row.until.isoformat() if row.until else None
    record_change(session, action, row.rule, name, id=row.id, of=row.subject, reason=row.reason, until=until)
