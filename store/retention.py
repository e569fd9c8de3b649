"""Deletes a model, and drops content and rows that nothing needs any more. Reports are never dropped."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, delete, exists, or_, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import InstrumentedAttribute, Session, aliased

from store.blobs import Blobs
from store.changes import record_change
from store.columns import now
from store.database import Database
from store.errors import Conflict, NotFound
from store.submissions import find_baseline
from store.tables import Audit, AuditFile, Blob, Delivery, Model, StoredAnalysis

GRACE = timedelta(days=1)
"""Nothing that was touched so lately is dropped: an upload may be about to use it."""

_PAGE = 1000
_UNFINISHED = ("queued", "running")
Condition = ColumnElement[bool]


@dataclass(slots=True)
class Dropped:
    files: int = 0
    bytes: int = 0
    analyses: int = 0
    deliveries: int = 0


def delete_model(session: Session, name: str) -> None:
    """Its audits, findings, policy and waivers go with it. What others may share is left to `collect`."""
    model = session.scalar(select(Model).filter_by(name=name).with_for_update())
    if model is None:
        raise NotFound(f"There is no model named {name}.")
    unfinished = select(Audit.id).filter_by(model_id=model.id).where(Audit.status.in_(_UNFINISHED))
    if audit_id := session.scalar(unfinished.limit(1)):
        raise Conflict(f"Audit {audit_id} of {name} has not ended. Delete the model once it has.")
    record_change(session, "model.deleted", name, model=name, audits=model.audit_count)
    session.execute(delete(Model).filter_by(id=model.id))


def collect(database: Database, blobs: Blobs, keep: timedelta, *, dry_run: bool) -> Dropped:
    """Drops the files of audits older than `keep`, and what deleted models left."""
    dropped, time = Dropped(), now()
    for size in _drop_files(database, blobs, _unneeded_blob(time, keep), dry_run):
        dropped.files += 1
        dropped.bytes += size
    unused = ~exists().where(Audit.analysis_id == StoredAnalysis.id)
    dropped.analyses = _drop_rows(
        database, StoredAnalysis.id, unused & (StoredAnalysis.created_at < time - GRACE), dry_run
    )
    dropped.deliveries = _drop_rows(
        database, Delivery.id, Delivery.audit_id.is_(None) & (Delivery.finished_at < time - GRACE), dry_run
    )
    if not dry_run:
        blobs.remove_unfinished(time - GRACE)
    return dropped


def _unneeded_blob(time: datetime, keep: timedelta) -> Condition:
    later = aliased(Audit)
    needed = or_(
        Audit.created_at >= time - keep,
        Audit.status.in_(_UNFINISHED),
        exists().where(Model.pinned_audit_id == Audit.id),
        exists().where(later.baseline_id == Audit.id, later.status.in_(_UNFINISHED)),
    )
    held = exists().where(AuditFile.sha256 == Blob.sha256, Audit.id == AuditFile.audit_id, needed)
    return (Blob.touched_at < time - GRACE) & ~held


def _baseline_hashes(session: Session) -> set[str]:
    """The files of the audits that each model's next version would be compared with."""
    hashes: set[str] = set()
    for model in session.scalars(select(Model)).all():
        if baseline := find_baseline(session, model, version=""):
            hashes.update(session.scalars(select(AuditFile.sha256).filter_by(audit_id=baseline.id)))
    return hashes


def _drop_files(database: Database, blobs: Blobs, unneeded: Condition, dry_run: bool) -> Iterator[int]:
    """The size of each."""
    with database.read() as session:
        spared = _baseline_hashes(session)
    after = ""
    while True:
        with database.read() as session:
            candidates = select(Blob.sha256, Blob.bytes).where(unneeded, Blob.sha256 > after)
            page = session.execute(candidates.order_by(Blob.sha256).limit(_PAGE)).all()
        if not page:
            return
        for sha256, size in page:
            if sha256 not in spared and (dry_run or _drop_file(database, blobs, sha256, unneeded)):
                yield size
        after = page[-1].sha256


def _drop_file(database: Database, blobs: Blobs, sha256: str, unneeded: Condition) -> bool:
    """An upload touches the row before it stores the content.

    So it either comes first, and the row is spared, or waits for this lock and then stores the content anew.
    """
    removal = delete(Blob).filter_by(sha256=sha256).where(unneeded).returning(Blob.sha256)
    with database.write() as session:
        if session.scalar(removal.execution_options(synchronize_session=False)) is None:
            return False
        blobs.delete(sha256)
    return True


def _drop_rows(
    database: Database, key: InstrumentedAttribute[int], unneeded: Condition, dry_run: bool
) -> int:
    """One row a transaction, since an analysis may have a million tensors and others wait for the lock."""
    with database.read() as session:
        ids = session.scalars(select(key).where(unneeded)).all()
    if dry_run:
        return len(ids)
    count = 0
    for row_id in ids:
        removal = delete(key.class_).where(key == row_id, unneeded).returning(key)
        # An audit of the same files may take an analysis up at this very moment.
        with suppress(IntegrityError), database.write() as session:
            count += len(session.scalars(removal.execution_options(synchronize_session=False)).all())
    return count
