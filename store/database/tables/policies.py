"""The table of policies by name pattern."""

from sqlalchemy.orm import Mapped, mapped_column

from store.database.tables.base import LASTING_IDS, Base, Id, Now


class PatternPolicy(Base):
    """A policy for every model whose name matches, whatever the letter case."""

    __tablename__ = "pattern_policies"
    __table_args__ = LASTING_IDS

    id: Mapped[Id]
    key: Mapped[str] = mapped_column(unique=True)
    """The pattern in lower case."""
    pattern: Mapped[str]
    text: Mapped[str]
    created_at: Mapped[Now]
    updated_at: Mapped[Now]
    updated_by: Mapped[str]
