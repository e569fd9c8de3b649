"""Starts and cancels reaudits, and tells their progress."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Literal

from sqlalchemy import ColumnElement, func, or_, select, update
from sqlalchemy.orm import Session

from store.access.changes import record_change
from store.database import visibility
from store.database.bulk import batches, insert_rows, pack_rows
from store.database.columns import now
from store.database.connection import insert
from store.database.paging import Page, Window, fetch_page
from store.database.tables import Alias, Audit, Model, Reaudit, ReauditItem, ReauditOutcome
from store.errors import Conflict, Invalid, NotFound
from store.inventory.aliases import LATEST
from store.inventory.audits import UPLOAD_ID

MAX_UNFINISHED = 5
"""For one token. Each may hold a job for every model."""
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
_TURN = timedelta(seconds=1)
_AS_LIKE = str.maketrans({"*": "%", "?": "_", "_": "/_"})

ReauditStatus = Literal["queued", "running", "done", "cancelled"]
Uploads = dict[int, list[str]]
"""By the id of each upload's first audit: `latest`, and the aliases that point to one of its runs."""


@dataclass(slots=True)
class Progress:
    reaudit: Reaudit
    counts: Counter[ReauditOutcome] = field(default_factory=Counter)
    started_at: datetime | None = None
    last_ended_at: datetime | None = None

    @property
    def status(self) -> ReauditStatus:
        if self.reaudit.cancelled_at:
            return "cancelled"
        if not self.counts["waiting"]:
            return "done"
        return "running" if self.started_at else "queued"

    @property
    def finished_at(self) -> datetime | None:
        return None if self.counts["waiting"] else self.last_ended_at or self.reaudit.created_at


def find_uploads(session: Session, patterns: Sequence[str]) -> Uploads:
    """The newest upload and the aliased ones of each matching model. Pull requests are left out."""
    chosen = select(UPLOAD_ID).where(_is_named(patterns), Audit.pull_request.is_(False))
    uploads: Uploads = defaultdict(list)
    for upload in session.scalars(chosen.join_from(Model, Audit, Audit.id == Model.latest_audit_id)):
        uploads[upload].append(LATEST)
    aliased = chosen.add_columns(Alias.name).join_from(Alias, Audit, Audit.id == Alias.audit_id)
    for upload, name in session.execute(aliased.join(Model, Model.id == Alias.model_id).order_by(Alias.name)):
        uploads[upload].append(name)
    return uploads


def _is_named(patterns: Sequence[str]) -> ColumnElement[bool]:
    """Letter case is ignored, so that a pattern picks the models that its policy covers."""
    return or_(*(Model.name.ilike(pattern.translate(_AS_LIKE), escape="/") for pattern in patterns))


def start(
    session: Session, patterns: list[str], uploads: Uploads, *, dry_run: bool, key: str | None = None
) -> Reaudit:
    """The new reaudit, or the earlier one with the same idempotency key. Notify the queue after the commit.

    `uploads` are found beforehand, so that this transaction only inserts.
    """
    token = visibility.caller(session)
    token_id = token.id if token else None
    new = insert(session, Reaudit).values(
        models=patterns,
        dry_run=dry_run,
        limited_to=json.dumps(token.models) if token and token.models is not None else None,
        token_id=token_id,
        idempotency_key=key,
        created_by=token.name if token else "command line",
    )
    reaudit_id = session.scalar(new.on_conflict_do_nothing().returning(Reaudit.id))
    if reaudit_id is None:
        earlier = session.scalar(select(Reaudit).filter_by(token_id=token_id, idempotency_key=key))
        if earlier is None or (earlier.models, earlier.dry_run) != (patterns, dry_run):
            raise Invalid("Idempotency-Key", "Another reaudit has this key, with other fields.")
        return earlier
    _require_room(session, token_id)
    _add_items(session, reaudit_id, uploads)
    if not dry_run:
        record_change(session, "reaudit.started", ", ".join(patterns), id=reaudit_id)
    return get_reaudit(session, reaudit_id)


def _require_room(session: Session, token_id: int | None) -> None:
    waiting = select(ReauditItem.id).filter_by(reaudit_id=Reaudit.id, outcome="waiting").exists()
    unfinished = session.scalars(select(Reaudit.id).filter_by(token_id=token_id).where(waiting)).all()
    if len(unfinished) >= MAX_UNFINISHED:
        raise Conflict(
            f"You have {len(unfinished)} reaudits that have not ended. "
            f"Wait for one, or cancel one, such as reaudit {min(unfinished)}."
        )


def _add_items(session: Session, reaudit_id: int, uploads: Uploads) -> None:
    """In the order of the uploads, so that reruns leave the inventory in its order.

    An item's due time is its position. Reaudits then take turns, and a short one waits for no long one.
    """
    position = count()
    queued = {"status": "queued", "outcome": "waiting"}
    for batch in batches(sorted(uploads)):
        # The lock keeps each from being deleted before the row that refers to it is written.
        stored = select(Audit.id).where(Audit.id.in_(batch)).order_by(Audit.id)
        rows = [
            queued
            | {"audit_id": upload, "refs": uploads[upload], "due_at": _LONG_AGO + next(position) * _TURN}
            for upload in session.scalars(stored.with_for_update(read=True, key_share=True, of=Audit))
        ]
        insert_rows(session, pack_rows(ReauditItem, rows), reaudit_id=reaudit_id, attempts=0)


def cancel(session: Session, reaudit_id: int) -> None:
    """Reruns that were made stay. A worker that has one of the jobs loses its lease, and writes nothing."""
    reaudit = get_reaudit(session, reaudit_id)
    waiting = update(ReauditItem).filter_by(reaudit_id=reaudit_id, outcome="waiting")
    ended = waiting.values(status="done", outcome="cancelled", due_at=None, error=None, finished_at=now())
    if session.scalars(ended.returning(ReauditItem.id).execution_options(synchronize_session=False)).all():
        reaudit.cancelled_at = now()
        if not reaudit.dry_run:
            record_change(session, "reaudit.cancelled", ", ".join(reaudit.models), id=reaudit_id)


def get_reaudit(session: Session, reaudit_id: int) -> Reaudit:
    reaudit = session.scalar(select(Reaudit).filter_by(id=reaudit_id))
    if reaudit is None:
        raise NotFound(f"There is no reaudit {reaudit_id}.")
    return reaudit


def has_ended(session: Session, reaudit_id: int) -> bool:
    waiting = select(ReauditItem.id).filter_by(reaudit_id=reaudit_id, outcome="waiting")
    return session.scalar(waiting.limit(1)) is None


def get_progress(session: Session, reaudit_id: int) -> Progress:
    return _progress_of(session, [get_reaudit(session, reaudit_id)])[0]


def list_reaudits(session: Session, window: Window) -> Page[Progress]:
    page = fetch_page(session, select(Reaudit), Reaudit.id, window)
    return Page(_progress_of(session, page.items), page.next)


def _progress_of(session: Session, reaudits: Sequence[Reaudit]) -> list[Progress]:
    found = {reaudit.id: Progress(reaudit) for reaudit in reaudits}
    groups = (ReauditItem.reaudit_id, ReauditItem.outcome)
    figures = select(
        *groups, func.count(), func.min(ReauditItem.started_at), func.max(ReauditItem.finished_at)
    )
    for reaudit_id, outcome, number, started, ended in session.execute(
        figures.where(ReauditItem.reaudit_id.in_(found)).group_by(*groups)
    ):
        progress = found[reaudit_id]
        progress.counts[outcome] = number
        progress.started_at = min(filter(None, (progress.started_at, started)), default=None)
        progress.last_ended_at = max(filter(None, (progress.last_ended_at, ended)), default=None)
    return list(found.values())


def list_items(
    session: Session, reaudit_id: int, window: Window, outcome: ReauditOutcome | None = None
) -> Page[ReauditItem]:
    query = select(ReauditItem).filter_by(reaudit_id=get_reaudit(session, reaudit_id).id)
    if outcome is not None:
        query = query.filter_by(outcome=outcome)
    return fetch_page(session, query, ReauditItem.id, window, ascending=True)
