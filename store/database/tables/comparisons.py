"""The table of diffs by values."""

from sqlalchemy import Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from store.database.tables.base import LASTING_IDS, Base, Now, part_of
from store.database.tables.jobs import Job


class Comparison(Job, Base):
    """The job of comparing two audits' stored files, and its result. It is deleted with either audit."""

    __tablename__ = "comparisons"
    __table_args__ = (UniqueConstraint("after_id", "before_id"), Index(None, "due_at", "id"), LASTING_IDS)

    before_id: Mapped[int] = part_of("audits.id", index=True)
    after_id: Mapped[int] = part_of("audits.id")
    created_at: Mapped[Now]

    document: Mapped[bytes | None] = mapped_column(deferred=True)
    """The diff, as zlib-compressed JSON."""
