"""Finds audits."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import get_args

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from audit.report import Verdict
from store.database.paging import Page, Window, fetch_page
from store.database.tables import Audit, FacetKind, Model, Status
from store.errors import NotFound
from store.results.facets import facet_join

UPLOAD_ID = func.coalesce(Audit.rerun_of_id, Audit.id)
"""`upload_id` in SQL."""

_COLUMN_FILTERS = ("version", "status", "verdict", "format", "commit", "branch", "pull_request")

# How far the order of ids may depart from that of creation times, which come from several clocks.
_CLOCK_SKEW = timedelta(minutes=5)


@dataclass(frozen=True, slots=True)
class AuditFilter:
    model: str | None = None
    version: str | None = None
    status: Status | None = None
    verdict: Verdict | None = None
    format: str | None = None
    commit: str | None = None
    branch: str | None = None
    pull_request: bool | None = None
    architecture: str | None = None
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


def upload_id(audit: Audit) -> int:
    """Its place in the model's history: a rerun stands where the upload that it repeats does."""
    return audit.rerun_of_id or audit.id


def newest(session: Session, query: Select[Audit], up_to: int | None = None) -> Audit | None:
    """Of the query's audits, the last one of the newest upload, which is no later than the upload `up_to`."""
    uploads = query.where(Audit.rerun_of_id.is_(None))
    if up_to is not None:
        uploads, query = uploads.where(Audit.id <= up_to), query.where(Audit.rerun_of_id <= up_to)
    upload = session.scalar(uploads.order_by(Audit.id.desc()).limit(1))
    floor = upload.id if upload else 0
    reruns = query.where(Audit.id > floor, Audit.rerun_of_id >= floor)
    return session.scalar(reruns.order_by(Audit.rerun_of_id.desc(), Audit.id.desc()).limit(1)) or upload


def compared_with(session: Session, audit: Audit) -> Audit | None:
    """What a diff is against by default: the baseline, else the upload before, else an earlier run.

    A release is not compared with a pull request.
    """
    baseline = session.get(Audit, audit.baseline_id) if audit.baseline_id else None
    earlier = select(Audit).filter_by(model_id=audit.model_id)
    earlier = earlier.where(Audit.id < audit.id, Audit.verdict.is_not(None))
    if not audit.pull_request:
        earlier = earlier.filter_by(pull_request=False)
    upload = upload_id(audit)
    return baseline or newest(session, earlier, upload - 1) or newest(session, earlier, upload)


def recovery_at_end_of(session: Session, audit: Audit) -> Audit | None:
    """The pass that is now known to follow a fail on the audit's branch. A fork's `main` is another branch.

    Audits end in any order. A pass that was overtaken is old news, and a fail that was overtaken by passes
    makes the first of them a recovery.
    """
    # Of two audits that end at once, the second must see the first.
    session.execute(select(Model.id).filter_by(id=audit.model_id).with_for_update(key_share=True))
    branch = {"model_id": audit.model_id, "branch": audit.branch, "pull_request": audit.pull_request}
    judged = select(Audit).filter_by(**branch).where(Audit.verdict.is_not(None))
    previous = newest(session, judged.where(Audit.id < audit.id))
    # The rerun of an old upload says nothing of how the branch stands.
    if previous and upload_id(previous) > upload_id(audit):
        return None
    was_failing = previous is not None and previous.verdict == "fail"
    later = session.scalars(judged.where(Audit.id > audit.id).order_by(Audit.id))
    ahead = [other for other in later if upload_id(other) >= upload_id(audit)]
    if audit.verdict == "pass":
        return audit if was_failing and not ahead else None
    return ahead[0] if ahead and not was_failing and all(other.verdict == "pass" for other in ahead) else None


def _id_well_before(session: Session, time: datetime) -> int:
    """A bound on ids, without which the last page of a search by time would go through all older audits."""
    older = select(Audit.id).where(Audit.created_at < time - _CLOCK_SKEW)
    return session.scalar(older.order_by(Audit.created_at.desc()).limit(1)) or 0
