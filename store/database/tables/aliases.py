"""Tables of aliases, such as `production`, and of how they were moved."""

from datetime import datetime
from typing import Literal

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column, relationship

from store.database.tables.audits import Audit
from store.database.tables.base import LASTING_IDS, Base, Id, Now, mention_of, part_of

MoveAction = Literal["promoted", "rolled_back", "removed"]


class Alias(Base):
    __tablename__ = "aliases"

    model_id: Mapped[int] = part_of("models.id", primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    audit_id: Mapped[int] = mapped_column(ForeignKey("audits.id"), index=True)
    """Nothing cascades here: the database refuses to delete an audit that an alias points to."""
    rollback_audit_id: Mapped[int | None] = mention_of("audits.id")
    """Where a rollback would take it."""
    moved_by: Mapped[str]
    moved_at: Mapped[datetime]

    audit: Mapped[Audit] = relationship(foreign_keys="Alias.audit_id", lazy="selectin")


class AliasMove(Base):
    """One change of an alias. It outlives the alias."""

    __tablename__ = "alias_moves"
    __table_args__ = (Index(None, "model_id", "id"), LASTING_IDS)

    id: Mapped[Id]
    model_id: Mapped[int] = part_of("models.id")
    alias: Mapped[str]
    action: Mapped[MoveAction]
    audit_id: Mapped[int | None] = mention_of("audits.id")
    """Null for a removal."""
    previous_audit_id: Mapped[int | None] = mention_of("audits.id")
    actor: Mapped[str]
    created_at: Mapped[Now]

    audit: Mapped[Audit | None] = relationship(foreign_keys="AliasMove.audit_id", lazy="selectin")
    previous_audit: Mapped[Audit | None] = relationship(
        foreign_keys="AliasMove.previous_audit_id", lazy="selectin"
    )
