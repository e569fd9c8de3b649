"""The table of blobs that are being sent in parts."""

from sqlalchemy import UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from store.database.tables.base import Base, Now, mention_of


class PartialBlob(Base):
    """What one token has begun to send. The blob storage knows how much of it has arrived."""

    __tablename__ = "partial_blobs"
    __table_args__ = (UniqueConstraint("token_id", "sha256"),)

    name: Mapped[str] = mapped_column(primary_key=True)
    """Of its content in the storage. It is random, so a late writer never reaches a later attempt."""
    token_id: Mapped[int | None] = mention_of("tokens.id")
    sha256: Mapped[str]
    bytes: Mapped[int]
    """Of the whole blob. Like the hash, this is only what the sender says."""
    touched_at: Mapped[Now] = mapped_column(index=True)
