"""Tables of reaudits: requests to judge many stored uploads again, and a job for each upload."""

from datetime import datetime
from typing import Literal

from sqlalchemy import Index, UniqueConstraint
from sqlalchemy.orm import Mapped, relationship

from audit.report import Verdict
from store.database.tables.audits import Audit
from store.database.tables.base import LASTING_IDS, Base, Id, Now, mention_of, part_of
from store.database.tables.jobs import Job

ReauditOutcome = Literal["waiting", "unchanged", "changed", "skipped", "errored", "cancelled"]


class Reaudit(Base):
    """Its status and progress follow from its items."""

    __tablename__ = "reaudits"
    __table_args__ = (UniqueConstraint("token_id", "idempotency_key"), LASTING_IDS)

    id: Mapped[Id]
    models: Mapped[list[str]]
    """Name patterns."""
    dry_run: Mapped[bool]
    limited_to: Mapped[str | None]
    """The patterns of the token that started it, as JSON. A token whose patterns include them sees it."""
    token_id: Mapped[int | None] = mention_of("tokens.id")
    idempotency_key: Mapped[str | None]
    created_by: Mapped[str]
    created_at: Mapped[Now]
    cancelled_at: Mapped[datetime | None]


class ReauditItem(Job, Base):
    """The job of judging one upload again, and what came of it. A rerun is written only with its verdict."""

    __tablename__ = "reaudit_items"
    __table_args__ = (Index(None, "reaudit_id", "outcome", "id"), Index(None, "due_at", "id"), LASTING_IDS)

    reaudit_id: Mapped[int] = part_of("reaudits.id")
    audit_id: Mapped[int] = part_of("audits.id", index=True)
    """The upload's first audit."""
    refs: Mapped[list[str]]
    """Why it was chosen: `latest`, and the names of aliases."""

    outcome: Mapped[ReauditOutcome]
    before: Mapped[Verdict | None]
    after: Mapped[Verdict | None]
    reason: Mapped[str | None]
    rerun_id: Mapped[int | None] = mention_of("audits.id")

    reaudit: Mapped[Reaudit] = relationship(lazy="raise")
    audit: Mapped[Audit] = relationship(foreign_keys="ReauditItem.audit_id", lazy="selectin")
