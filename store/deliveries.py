"""The queue of webhook deliveries, and the log of their attempts."""

import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Select, or_, select
from sqlalchemy.orm import Session, selectinload

from store import tallies
from store.columns import now
from store.errors import NotFound
from store.leases import at_once
from store.paging import Page, Window, fetch_page
from store.tables import Delivery, DeliveryAttempt, DeliveryStatus, Webhook
from store.webhooks import disable_webhook, record_webhook_change, require_enabled

PING = "ping"


@dataclass(frozen=True, slots=True)
class DeliveryClaim:
    """Both rows as they were when claimed."""

    webhook: Webhook
    delivery: Delivery


def add_delivery(session: Session, webhook: Webhook, event: str, body: str, audit_id: int | None) -> Delivery:
    """Nudge the queue after the commit."""
    delivery = Delivery(
        webhook_id=webhook.id,
        audit_id=audit_id,
        message_id=f"msg_{secrets.token_hex(16)}",
        event=event,
        body=body,
        due_at=at_once(),
    )
    session.add(delivery)
    return delivery


def list_deliveries(
    session: Session, webhook: Webhook, window: Window, status: DeliveryStatus | None = None
) -> Page[Delivery]:
    query = _log_of(webhook) if status is None else _log_of(webhook).filter_by(status=status)
    return fetch_page(session, query, Delivery.id, window)


def get_delivery(session: Session, webhook: Webhook, delivery_id: int) -> Delivery:
    delivery = session.scalar(_log_of(webhook).filter_by(id=delivery_id))
    if delivery is None:
        raise NotFound(f"Webhook {webhook.id} has no delivery {delivery_id}.")
    return delivery


def redeliver(session: Session, webhook: Webhook, delivery_id: int) -> Delivery:
    """Due at once, with its old `webhook-id` and all retries ahead. Nudge the queue after the commit."""
    delivery = get_delivery(session, webhook, delivery_id)
    require_enabled(webhook)
    delivery.status, delivery.failures = "pending", 0
    delivery.due_at, delivery.finished_at = at_once(), None
    record_webhook_change(session, "webhook.redelivered", webhook, delivery_id=delivery.id)
    return delivery


def was_tried(session: Session, delivery_id: int) -> bool:
    """Whether it has been sent since it fell due. One that is gone or given up counts too."""
    row = session.execute(select(Delivery.status, Delivery.failures).filter_by(id=delivery_id)).first()
    return row is None or row.status != "pending" or row.failures > 0


def count_due(session: Session, at_most: int) -> int:
    """How many endpoints could be sent to now."""
    return len(session.scalars(_ready_webhooks().limit(at_most)).all())


def claim_next(session: Session, lease_seconds: float) -> DeliveryClaim | None:
    """Takes the oldest due delivery of the endpoint that has been left alone longest."""
    longest_idle = _ready_webhooks().order_by(Webhook.busy_until.nulls_first()).limit(1)
    webhook = session.scalar(longest_idle.with_for_update(skip_locked=True, key_share=True))
    if webhook is None:
        return None
    due = select(Delivery).filter_by(webhook_id=webhook.id).where(Delivery.due_at <= now())
    delivery = session.scalar(due.order_by(Delivery.due_at, Delivery.id).limit(1))
    if delivery is None:
        return None
    webhook.busy_until = now() + timedelta(seconds=lease_seconds)
    delivery.claims += 1
    return DeliveryClaim(webhook, delivery)


def record_attempt(
    session: Session,
    claim: DeliveryClaim,
    attempt: DeliveryAttempt,
    *,
    delivered: bool,
    retry_at: datetime | None,
) -> None:
    """A delivery that is neither delivered nor to be retried has failed for good."""
    webhook = session.get(Webhook, claim.webhook.id, with_for_update={"key_share": True})
    delivery = session.get(Delivery, claim.delivery.id)
    if webhook is None or delivery is None:
        return
    attempt.delivery_id, attempt.number = delivery.id, claim.delivery.claims
    session.add(attempt)
    if webhook.busy_until == claim.webhook.busy_until:
        webhook.busy_until = at_once()
    if delivery.claims != claim.delivery.claims:
        return
    if not delivered:
        delivery.failures += 1
    if delivered or retry_at is None:
        delivery.status = "delivered" if delivered else "failed"
        delivery.due_at, delivery.finished_at = None, now()
    elif delivery.status == "pending":
        delivery.due_at = retry_at
    if attempt.status_code == 410 and webhook.url == claim.webhook.url:
        disable_webhook(session, webhook, "The endpoint answered 410 Gone.")
    tallies.count_attempt(session, delivery.status)


def _log_of(webhook: Webhook) -> Select[Delivery]:
    return select(Delivery).filter_by(webhook_id=webhook.id).options(selectinload(Delivery.attempts))


def _ready_webhooks() -> Select[Webhook]:
    time = now()
    return select(Webhook).where(
        Webhook.disabled_at.is_(None),
        or_(Webhook.busy_until.is_(None), Webhook.busy_until <= time),
        select(Delivery.id).where(Delivery.webhook_id == Webhook.id, Delivery.due_at <= time).exists(),
    )
