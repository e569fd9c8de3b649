"""Deletes a model, and drops content and rows that nothing needs any more. Reports are never dropped."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

from sqlalchemy import ColumnElement, delete, exists, or_, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import InstrumentedAttribute, Session, aliased

from store.access.changes import record_change
from store.blobs import Blobs, KeptBlob, StorageRefused, partials
from store.blobs.files import DELETE_LIFETIME
from store.database.columns import now
from store.database.connection import Database, insert
from store.database.tables import (
    Alias,
    Audit,
    AuditFile,
    Blob,
    Delivery,
    Model,
    Reaudit,
    ReauditItem,
    StoredAnalysis,
)
from store.errors import Conflict, NotFound
from store.inventory.aliases import aliases_of
from store.inventory.applied_policy import require_allowed
from store.inventory.baselines import find_baseline, newest_pass

GRACE = timedelta(days=1)
"""Nothing that was touched so lately is dropped: an upload may be about to use it."""

_PAGE = 1000
_DELETE_WITHIN = timedelta(minutes=1)
_UNFINISHED = ("queued", "running")
Condition = ColumnElement[bool]


@dataclass(slots=True)
class Dropped:
    files: int = 0
    bytes: int = 0
    analyses: int = 0
    deliveries: int = 0
    reaudits: int = 0
    partials: int = 0
    foreign_files: int = 0
    """Left alone, since the database knows none of the stored files and so may be the wrong one."""


def delete_model(session: Session, name: str) -> None:
    """Its audits, findings, policy and waivers go with it. What others may share is left to `collect`."""
    model = session.scalar(select(Model).filter_by(name=name).with_for_update())
    if model is None:
        raise NotFound(f"There is no model named {name}.")
    require_allowed(session, model, "delete")
    if names := [alias.name for alias in aliases_of(session, model)]:
        raise Conflict(f"{name} may be deployed. Remove its aliases first: {', '.join(names)}.")
    unfinished = select(Audit.id).filter_by(model_id=model.id).where(Audit.status.in_(_UNFINISHED))
    if audit_id := session.scalar(unfinished.limit(1)):
        raise Conflict(f"Audit {audit_id} of {name} has not ended. Delete the model once it has.")
    record_change(session, "model.deleted", name, model=name, audits=model.audit_count)
    session.execute(delete(Model).filter_by(id=model.id))


def collect(database: Database, blobs: Blobs, keep: timedelta, *, dry_run: bool) -> Dropped:
    """Drops the files of audits older than `keep`, files that have no row, and what deleted models left."""
    dropped, time = Dropped(), now()
    needed, unneeded = _needed_audit(time, keep), _unneeded_blob(time, keep)
    with database.read() as session:
        protected = _baseline_hashes(session)
    rowless, knows_any = _find_rowless(database, blobs, needed, time - GRACE)
    if not knows_any:
        dropped.foreign_files = len(rowless)
    elif dry_run:
        sizes = [blob.bytes for blob in rowless if blob.sha256 not in protected]
        dropped.files, dropped.bytes = len(sizes), sum(sizes)
    else:
        _add_rows(database, rowless)
    for size in _drop_files(database, blobs, unneeded, protected, dry_run):
        dropped.files += 1
        dropped.bytes += size
    unused = ~exists().where(Audit.analysis_id == StoredAnalysis.id)
    dropped.analyses = _drop_rows(
        database, StoredAnalysis.id, unused & (StoredAnalysis.created_at < time - GRACE), dry_run
    )
    dropped.deliveries = _drop_rows(
        database, Delivery.id, Delivery.audit_id.is_(None) & (Delivery.finished_at < time - GRACE), dry_run
    )
    lately = ReauditItem.finished_at.is_(None) | (ReauditItem.finished_at >= time - max(keep, GRACE))
    is_old = Reaudit.created_at < time - max(keep, GRACE)
    dropped.reaudits = _drop_rows(
        database, Reaudit.id, is_old & ~exists().where(ReauditItem.reaudit_id == Reaudit.id, lately), dry_run
    )
    dropped.partials = partials.collect(database, blobs, dry_run=dry_run)
    if not dry_run:
        blobs.remove_unfinished(time - GRACE)
    return dropped


def _needed_audit(time: datetime, keep: timedelta) -> Condition:
    later = aliased(Audit)
    return or_(
        Audit.created_at >= time - keep,
        Audit.status.in_(_UNFINISHED),
        exists().where(Model.pinned_audit_id == Audit.id),
        exists().where(Alias.audit_id == Audit.id),
        exists().where(Alias.rollback_audit_id == Audit.id),
        exists().where(later.baseline_id == Audit.id, later.status.in_(_UNFINISHED)),
    )


def _unneeded_blob(time: datetime, keep: timedelta) -> Condition:
    needed = _needed_audit(time, keep)
    held = exists().where(AuditFile.sha256 == Blob.sha256, Audit.id == AuditFile.audit_id, needed)
    idle = Blob.deleting_at.is_(None) | (Blob.deleting_at < time - DELETE_LIFETIME)
    return (Blob.touched_at < time - GRACE) & idle & ~held


def _baseline_hashes(session: Session) -> set[str]:
    """The files of the audits that each model's next version would be compared with, and of `@latest`."""
    hashes: set[str] = set()
    for model in session.scalars(select(Model)).all():
        pinned = find_baseline(session, model) if model.pinned_audit_id else None
        for audit in filter(None, (pinned, newest_pass(session, model))):
            hashes.update(session.scalars(select(AuditFile.sha256).filter_by(audit_id=audit.id)))
    return hashes


def _find_rowless(
    database: Database, blobs: Blobs, needed: Condition, before: datetime
) -> tuple[list[KeptBlob], bool]:
    """Old files that have no row and that no audit needs, and whether the database knows any stored file."""
    rowless: list[KeptBlob] = []
    listing, knows_any = blobs.listing(), False
    while page := {blob.sha256: blob for blob in islice(listing, _PAGE)}:
        of_audits = select(AuditFile.sha256).distinct().where(AuditFile.sha256.in_(page))
        with database.read() as session:
            known = set(session.scalars(select(Blob.sha256).where(Blob.sha256.in_(page))))
            knows_any = knows_any or bool(known or session.scalar(of_audits.limit(1)))
            if len(known) < len(page):
                known.update(session.scalars(of_audits.where(Audit.id == AuditFile.audit_id, needed)))
        rowless += (blob for blob in page.values() if blob.sha256 not in known and blob.stored_at < before)
    return rowless, knows_any


def _add_rows(database: Database, rowless: list[KeptBlob]) -> None:
    """With a row, a file is dropped like any other, and so is safe from an upload at the same moment."""
    for blob in rowless:
        row = {"sha256": blob.sha256, "bytes": blob.bytes, "touched_at": blob.stored_at}
        with database.write() as session:
            session.execute(insert(session, Blob).values(row).on_conflict_do_nothing())


def _drop_files(
    database: Database, blobs: Blobs, unneeded: Condition, protected: set[str], dry_run: bool
) -> Iterator[int]:
    """The size of each."""
    after = ""
    while True:
        with database.read() as session:
            candidates = select(Blob.sha256, Blob.bytes).where(unneeded, Blob.sha256 > after)
            page = session.execute(candidates.order_by(Blob.sha256).limit(_PAGE)).all()
        if not page:
            return
        for sha256, size in page:
            if sha256 not in protected and (dry_run or _drop_file(database, blobs, sha256, unneeded)):
                yield size
        after = page[-1].sha256


def _drop_file(database: Database, blobs: Blobs, sha256: str, unneeded: Condition) -> bool:
    """The row is marked in a transaction of its own, so the mark outlasts this process.

    An upload touches the row before it stores the content. So it either comes first, and the row is kept,
    or finds the mark, and waits until no request to delete can be on its way any more.
    """
    began = now()
    with database.write() as session:
        row = session.scalar(select(Blob).filter_by(sha256=sha256).where(unneeded).with_for_update(of=Blob))
        if row is None:
            return False
        row.deleting_at, row.checked_stamp, row.intact = began, None, None
    # This process may have been suspended for so long that uploads no longer respect the mark.
    if now() > began + _DELETE_WITHIN:
        return False
    ours = (Blob.sha256 == sha256) & (Blob.deleting_at == began)
    try:
        confirmed = blobs.delete(sha256)
    except (StorageRefused, PermissionError):
        with database.write() as session:
            session.execute(update(Blob).where(ours).values(deleting_at=None))
        raise
    if confirmed:
        with database.write() as session:
            session.execute(delete(Blob).where(ours))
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
