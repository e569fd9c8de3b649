"""Which content is kept, who sent it, and which audit holds it under which path."""

from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from store.blobs import Blobs, StagedBlob
from store.columns import now
from store.database import Database, insert
from store.tables import AuditFile, Blob, BlobSender, Token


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
