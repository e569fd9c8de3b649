"""Tables of webhooks and of what was sent to them."""

from datetime import datetime
from typing import Literal

from sqlalchemy import Index, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from store.database.columns import now
from store.database.tables.base import LASTING_IDS, Base, Id, Now, mention_of, part_of

Event = Literal[
    "weights.invalid_size",
    "gate.failed",
    "gate.recovered",
    "audit.completed",
    "audit.errored",
    "model.promoted",
]
DeliveryStatus = Literal["pending", "delivered", "failed"]
WebhookFormat = Literal["standard", "slack", "teams", "discord"]

SLOW_MILLISECONDS = 5000
PING = "ping"
"""The event of a test."""


class Webhook(Base):
    __tablename__ = "webhooks"
    __table_args__ = LASTING_IDS

    id: Mapped[Id]
    url: Mapped[str]
    events: Mapped[list[str]]
    models: Mapped[list[str] | None]
    """Patterns of the names of the models that it hears of. Null for all."""
    format: Mapped[WebhookFormat] = mapped_column(default="standard")
    secret: Mapped[str]
    previous_secret: Mapped[str | None]
    previous_secret_expires_at: Mapped[datetime | None]
    disabled_at: Mapped[datetime | None]
    disabled_reason: Mapped[str | None]
    busy_until: Mapped[datetime | None]
    """The lease of the one delivery that is under way, so that a slow endpoint holds one thread only."""
    paused_until: Mapped[datetime | None]
    """The endpoint asked for no requests before this time."""
    slow: Mapped[bool] = mapped_column(default=False, server_default=false())
    """Its latest attempt held a thread for long."""
    created_at: Mapped[Now]

    @property
    def paused(self) -> bool:
        return self.paused_until is not None and self.paused_until > now()


class DeliveryAttempt(Base):
    __tablename__ = "delivery_attempts"

    delivery_id: Mapped[int] = part_of("deliveries.id", primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    started_at: Mapped[datetime]
    milliseconds: Mapped[int]
    status_code: Mapped[int | None]
    reply: Mapped[str | None]
    error: Mapped[str | None]
    format: Mapped[WebhookFormat] = mapped_column(server_default="standard")
    message: Mapped[str | None]
    """The body that was sent, unless the format is `standard`. Schema 0001 did not keep it."""

    @property
    def slow(self) -> bool:
        return self.milliseconds >= SLOW_MILLISECONDS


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
    """The event in the standard format, from which the others are made at each attempt."""
    status: Mapped[DeliveryStatus] = mapped_column(default="pending")
    claims: Mapped[int] = mapped_column(default=0)
    """The number of the latest attempt. It only grows."""
    failures: Mapped[int] = mapped_column(default=0)
    """The place in the retry schedule."""
    deferrals: Mapped[int] = mapped_column(default=0, server_default="0")
    """How often the endpoint asked for it to be sent later. That uses no step of the schedule."""
    held_since: Mapped[datetime | None]
    """When it first failed, or first waited for a paused endpoint. It is given up by this age."""
    due_at: Mapped[datetime | None]
    """When it is next sent, unless its endpoint is paused. Null unless it is pending."""
    created_at: Mapped[Now]
    finished_at: Mapped[datetime | None]

    attempts: Mapped[list[DeliveryAttempt]] = relationship(
        order_by=DeliveryAttempt.number, viewonly=True, lazy="raise"
    )
    webhook: Mapped[Webhook] = relationship(viewonly=True, lazy="raise")

    @property
    def next_try_at(self) -> datetime | None:
        if self.due_at and self.webhook.paused_until and self.event != PING:
            return max(self.due_at, self.webhook.paused_until)
        return self.due_at

    def body_of(self, attempt: DeliveryAttempt) -> str | None:
        """What that attempt sent, if it is known."""
        return self.body if attempt.format == "standard" else attempt.message
