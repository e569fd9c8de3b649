"""The queue of webhook deliveries, and the log of their attempts."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, Select, or_, select, update
from sqlalchemy.orm import Session, joinedload, selectinload

from store.database.columns import now
from store.database.paging import Page, Window, fetch_page
from store.database.tables import Delivery, DeliveryAttempt, DeliveryStatus, Webhook
from store.database.tables.webhooks import PING
from store.errors import NotFound
from store.queues import metrics
from store.queues.jobs import at_once
from store.queues.webhooks import disable_webhook, record_webhook_change, require_enabled


@dataclass(frozen=True, slots=True)
class DeliveryClaim:
    """Both rows as they were when claimed."""

    webhook: Webhook
    delivery: Delivery


@dataclass(frozen=True, slots=True)
class Outcome:
    """What follows from an attempt. With none of these set, the delivery has failed permanently."""

    delivered: bool = False
    retry_at: datetime | None = None
    deferred: bool = False
    """The endpoint asked for a later try."""
    pause_until: datetime | None = None
    """The endpoint takes nothing before this time, of this delivery or any other."""


def add_delivery(session: Session, webhook: Webhook, event: str, body: str, audit_id: int | None) -> Delivery:
    """Notify the queue after the commit."""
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
    """Due at once, with its old `webhook-id` and all retries ahead. Notify the queue after the commit."""
    delivery = get_delivery(session, webhook, delivery_id)
    require_enabled(webhook)
    delivery.status, delivery.failures, delivery.deferrals, delivery.held_since = "pending", 0, 0, None
    delivery.due_at, delivery.finished_at = at_once(), None
    record_webhook_change(session, "webhook.redelivered", webhook, delivery_id=delivery.id)
    return delivery


def was_tried(session: Session, delivery_id: int) -> bool:
    """Whether it has been sent since it fell due. One that is gone or given up counts too."""
    tries = Delivery.failures + Delivery.deferrals
    row = session.execute(select(Delivery.status, tries.label("tries")).filter_by(id=delivery_id)).first()
    return row is None or row.status != "pending" or row.tries > 0


def count_due(session: Session, at_most: int) -> int:
    """How many endpoints could be sent to now."""
    return len(session.scalars(_ready_webhooks().limit(at_most)).all())


def claim_due(
    session: Session, lease_seconds: float, at_most: int, *, slow: bool, excluded: Collection[int] = ()
) -> list[DeliveryClaim]:
    """Takes the oldest due delivery of each slow, or each other, endpoint. The longest idle come first."""
    ready = _ready_webhooks().filter_by(slow=slow).where(Webhook.id.not_in(excluded))
    longest_idle = ready.order_by(Webhook.busy_until.nulls_first(), Webhook.id).limit(at_most)
    locked = session.scalars(longest_idle.with_for_update(skip_locked=True, key_share=True))
    webhooks = {webhook.id: webhook for webhook in locked}
    if not webhooks:
        return []
    oldest = _due_deliveries().order_by(Delivery.due_at, Delivery.id).limit(1).scalar_subquery()
    ids = select(oldest).select_from(Webhook).where(Webhook.id.in_(webhooks))
    due = session.scalars(select(Delivery).where(Delivery.id.in_(ids))).all()
    for delivery in due:
        webhooks[delivery.webhook_id].busy_until = now() + timedelta(seconds=lease_seconds)
        delivery.claims += 1
    return [DeliveryClaim(webhooks[delivery.webhook_id], delivery) for delivery in due]


def is_due() -> ColumnElement[bool]:
    """Of a delivery and its webhook. A test is sent even to a paused endpoint, and can so end the pause."""
    time = now()
    unpaused = or_(Webhook.paused_until.is_(None), Webhook.paused_until <= time, Delivery.event == PING)
    return (Delivery.due_at <= time) & unpaused


def record_attempt(
    session: Session, claim: DeliveryClaim, attempt: DeliveryAttempt, outcome: Outcome
) -> None:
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
    if webhook.url != claim.webhook.url:
        # What the old address said does not hold for the new one, where the delivery is still due.
        if outcome.delivered:
            _end(delivery, "delivered")
    else:
        _update_delivery(delivery, outcome)
        _update_endpoint(session, webhook, attempt, outcome)
    metrics.count_attempt(session, delivery.status)


def _update_delivery(delivery: Delivery, outcome: Outcome) -> None:
    if outcome.delivered:
        _end(delivery, "delivered")
        return
    if outcome.deferred:
        delivery.deferrals += 1
    else:
        delivery.failures += 1
    delivery.held_since = delivery.held_since or now()
    if outcome.retry_at is None:
        _end(delivery, "failed")
    # Under a pause it keeps its place, so that a burst arrives in order.
    elif delivery.status == "pending" and outcome.pause_until is None:
        delivery.due_at = outcome.retry_at


def _update_endpoint(session: Session, webhook: Webhook, attempt: DeliveryAttempt, outcome: Outcome) -> None:
    if webhook.disabled_at:
        return
    webhook.slow, webhook.paused_until = attempt.slow, outcome.pause_until
    if outcome.pause_until:
        # Those that wait behind it age too, or an endpoint that stays paused would queue without end.
        waiting = update(Delivery).filter_by(webhook_id=webhook.id, held_since=None)
        session.execute(waiting.where(Delivery.due_at.is_not(None)).values(held_since=now()))
    if attempt.status_code == 410:
        disable_webhook(session, webhook, "The endpoint answered 410 Gone.", actor="Weighbridge")
    elif attempt.status_code == 404 and attempt.format == "discord":
        # Discord blocks an address that goes on sending to a deleted webhook.
        disable_webhook(session, webhook, "Discord does not know this webhook.", actor="Weighbridge")


def _end(delivery: Delivery, status: DeliveryStatus) -> None:
    delivery.status, delivery.due_at, delivery.finished_at = status, None, now()


def _log_of(webhook: Webhook) -> Select[Delivery]:
    loaded = selectinload(Delivery.attempts), joinedload(Delivery.webhook)
    return select(Delivery).filter_by(webhook_id=webhook.id).options(*loaded)


def _ready_webhooks() -> Select[Webhook]:
    return select(Webhook).where(
        Webhook.disabled_at.is_(None),
        or_(Webhook.busy_until.is_(None), Webhook.busy_until <= now()),
        _due_deliveries().exists(),
    )


def _due_deliveries() -> Select[int]:
    """Of the webhook in the enclosing query."""
    return select(Delivery.id).where(Delivery.webhook_id == Webhook.id, is_due()).correlate(Webhook)
