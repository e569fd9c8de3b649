"""Which content is kept, who sent it, and which audit holds it under which path."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from store.blobs import Blobs, StagedBlob
from store.columns import now
from store.database import Database, insert
from store.errors import NotFound
from store.tables import AuditFile, Blob, BlobSender, Token

_TOUCH_PRECISION = timedelta(minutes=1)


def keep(database: Database, blobs: Blobs, staged: Collection[StagedBlob], sender: Token | None) -> None:
    """Rows are touched first, so that retention spares content that is about to be used."""
    sizes = {blob.sha256: blob.bytes for blob in staged}
    with database.write() as session:
        touch(session, sizes)
        if sender:
            senders = [{"sha256": sha256, "token_id": sender.id} for sha256 in sorted(sizes)]
            session.execute(insert(session, BlobSender).on_conflict_do_nothing(), senders)
    for blob in staged:
        blobs.put(blob)


def touch(session: Session, sizes: Mapping[str, int]) -> None:
    """Marks blobs, given as hash and size, as just used. One order of locking rules out deadlock."""
    upsert = insert(session, Blob).on_conflict_do_update(
        index_elements=["sha256"], set_={"touched_at": now()}
    )
    session.execute(upsert, [{"sha256": sha256, "bytes": sizes[sha256]} for sha256 in sorted(sizes)])


def files_of(session: Session, audit_id: int) -> Sequence[AuditFile]:
    return session.scalars(select(AuditFile).filter_by(audit_id=audit_id).order_by(AuditFile.path)).all()


def get_file(session: Session, audit_id: int, path: str) -> AuditFile:
    if file := session.scalar(select(AuditFile).filter_by(audit_id=audit_id, path=path)):
        return file
    for file in files_of(session, audit_id):
        if path.startswith(f"{file.path}/"):
            raise NotFound(f"Files are kept as they were uploaded. Get the whole of {file.path}.")
    raise NotFound(f"Audit {audit_id} has no file {path}.")


def reserve(database: Database, blobs: Blobs, hashes: Collection[str], caller: Token) -> dict[str, int]:
    """The sizes of those blobs that exist for the caller. They are touched, so retention spares them."""
    with database.read(caller) as session:
        rows = session.scalars(select(Blob).where(Blob.sha256.in_(hashes))).all()
    if stale := {row.sha256: row.bytes for row in rows if row.touched_at < now() - _TOUCH_PRECISION}:
        with database.write() as session:
            touch(session, stale)
    return {row.sha256: row.bytes for row in rows if blobs.exists(row.sha256)}
