"""Tables of webhooks and of what was sent to them."""

from datetime import datetime
from typing import Literal

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column, relationship

from store.tables.base import LASTING_IDS, Base, Id, Now, mention_of, part_of

Event = Literal["weights.invalid_size", "gate.failed", "gate.recovered", "audit.completed", "audit.errored"]
DeliveryStatus = Literal["pending", "delivered", "failed"]


class Webhook(Base):
    __tablename__ = "webhooks"
    __table_args__ = LASTING_IDS

    id: Mapped[Id]
    url: Mapped[str]
    events: Mapped[list[str]]
    models: Mapped[list[str] | None]
    """Patterns of the names of the models that it hears of. Null for all."""
    format: Mapped[Literal["standard", "slack"]] = mapped_column(default="standard")
    secret: Mapped[str]
    previous_secret: Mapped[str | None]
    previous_secret_expires_at: Mapped[datetime | None]
    disabled_at: Mapped[datetime | None]
    disabled_reason: Mapped[str | None]
    busy_until: Mapped[datetime | None]
    """The lease of the one delivery that is under way, so that a slow endpoint holds one thread only."""
    created_at: Mapped[Now]


class DeliveryAttempt(Base):
    __tablename__ = "delivery_attempts"

    delivery_id: Mapped[int] = part_of("deliveries.id", primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    started_at: Mapped[datetime]
    milliseconds: Mapped[int]
    status_code: Mapped[int | None]
    reply: Mapped[str | None]
    error: Mapped[str | None]


class Delivery(Base):
    __tablename__ = "deliveries"
    __table_args__ = (
        Index(None, "webhook_id", "id"),
        Index(None, "webhook_id", "due_at"),
        Index(None, "status", "id"),
        LASTING_IDS,
    )

    id: Mapped[Id]
    webhook_id: Mapped[int] = part_of("webhooks.id")
    audit_id: Mapped[int | None] = mention_of("audits.id")
    message_id: Mapped[str]
    """The `webhook-id` header."""
    event: Mapped[str]
    body: Mapped[str]
    status: Mapped[DeliveryStatus] = mapped_column(default="pending")
    claims: Mapped[int] = mapped_column(default=0)
    """The number of the latest attempt. It only grows."""
    failures: Mapped[int] = mapped_column(default=0)
    """The place in the retry schedule."""
    due_at: Mapped[datetime | None]
    """When it is next sent; null unless it is pending."""
    created_at: Mapped[Now]
    finished_at: Mapped[datetime | None]

    attempts: Mapped[list[DeliveryAttempt]] = relationship(
        order_by=DeliveryAttempt.number, viewonly=True, lazy="raise"
    )
