"""Finds audits."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import get_args

from sqlalchemy import select
from sqlalchemy.orm import Session

from audit.report import Verdict
from store.errors import NotFound
from store.facets import facet_join
from store.paging import Page, Window, fetch_page
from store.tables import Audit, FacetKind, Model, Status

_COLUMN_FILTERS = ("version", "status", "verdict", "format", "commit")

# How far the order of ids may depart from that of creation times, which come from several clocks.
_DISORDER = timedelta(minutes=5)


@dataclass(frozen=True, slots=True)
class AuditFilter:
    model: str | None = None
    version: str | None = None
    status: Status | None = None
    verdict: Verdict | None = None
    format: str | None = None
    commit: str | None = None
    rule: str | None = None
    op: str | None = None
    dtype: str | None = None
    sha256: str | None = None
    since: datetime | None = None


def get_audit(session: Session, audit_id: int) -> Audit:
    audit = session.scalar(select(Audit).filter_by(id=audit_id))
    if audit is None:
        raise NotFound(f"There is no audit {audit_id}.")
    return audit


def has_ended(session: Session, audit_id: int) -> bool:
    """The cheap question that a waiting request repeats. An audit that is gone has ended too."""
    return session.scalar(select(Audit.status).filter_by(id=audit_id)) not in ("queued", "running")


def list_audits(session: Session, wanted: AuditFilter, window: Window) -> Page[Audit]:
    query = select(Audit).filter_by(
        **{name: value for name in _COLUMN_FILTERS if (value := getattr(wanted, name)) is not None}
    )
    if wanted.model is not None:
        model_id = session.scalar(select(Model.id).filter_by(name=wanted.model))
        if model_id is None:
            return Page([], None)
        query = query.where(Audit.model_id == model_id)
    key = Audit.id
    for kind in get_args(FacetKind):
        if (value := getattr(wanted, kind)) is not None:
            facet, condition = facet_join(Audit.id, kind, value)
            query = query.join(facet, condition)
            if wanted.model is None:
                key = facet.audit_id
    if wanted.since is not None:
        query = query.where(Audit.created_at >= wanted.since, key > _id_well_before(session, wanted.since))
    return fetch_page(session, query, key, window)


def previous_verdict(session: Session, audit: Audit) -> Verdict | None:
    """That of the upload before this one on the same branch. A fork's `main` is not the model's `main`."""
    previous = session.scalar(
        select(Audit)
        .filter_by(model_id=audit.model_id, branch=audit.branch, pull_request=audit.pull_request)
        .where(Audit.id < audit.id, Audit.verdict.is_not(None))
        .order_by(Audit.id.desc())
        .limit(1)
    )
    return previous.verdict if previous else None


def _id_well_before(session: Session, time: datetime) -> int:
    """A bound on ids, without which the last page of a search by time would go through all older audits."""
    older = select(Audit.id).where(Audit.created_at < time - _DISORDER)
    return session.scalar(older.order_by(Audit.created_at.desc()).limit(1)) or 0
