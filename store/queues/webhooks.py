"""Registered webhook endpoints."""

import base64
import json
import secrets
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from store.access.changes import record_change
from store.database import visibility
from store.database.columns import now
from store.database.names import matches
from store.database.paging import Page, Window, fetch_page
from store.database.tables import Delivery, Event, Webhook
from store.database.tables.webhooks import PING, WebhookFormat
from store.errors import Conflict, NotFound

ROTATION_OVERLAP = timedelta(days=1)
_EDITABLE = ("url", "events", "models", "format")


def new_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def create_webhook(
    session: Session,
    url: str,
    events: Sequence[Event],
    models: Sequence[str] | None = None,
    format: WebhookFormat = "standard",
) -> Webhook:
    visibility.require_within_team(session, models)
    webhook = Webhook(
        url=url,
        events=list(dict.fromkeys(events)),
        models=None if models is None else list(models),
        format=format,
        secret=new_secret(),
    )
    session.add(webhook)
    session.flush()
    record_webhook_change(session, "webhook.created", webhook)
    return webhook


def get_webhook(session: Session, webhook_id: int, *, lock: bool = False) -> Webhook:
    """Whoever changes a webhook or its deliveries locks the webhook first."""
    team = visibility.require_team_admin(session)
    webhook = session.get(Webhook, webhook_id, with_for_update={"key_share": True} if lock else None)
    if webhook is None:
        raise NotFound(f"There is no webhook {webhook_id}.")
    if lock and team:
        _require_no_other_events(session, webhook, team)
    return webhook


def _require_no_other_events(session: Session, webhook: Webhook, team: Sequence[str]) -> None:
    """A webhook that was once wider may have events queued that a team must not redirect or drop."""
    # The plain table, since the session hides just these rows.
    rows = Delivery.__table__.c
    queued = select(rows.body).where(
        rows.webhook_id == webhook.id, rows.status == "pending", rows.event != PING
    )
    if not all(matches(team, json.loads(body)["data"]["model"]) for body in session.scalars(queued).all()):
        raise Conflict(
            f"Webhook {webhook.id} still has events of other models to send. "
            "Until then, only an administrator of all models can change it."
        )


def list_webhooks(session: Session, window: Window) -> Page[Webhook]:
    visibility.require_team_admin(session)
    return fetch_page(session, select(Webhook), Webhook.id, window)


def edit_webhook(session: Session, webhook_id: int, changes: Mapping[str, Any]) -> Webhook:
    """`changes` may have `enabled` and any of _EDITABLE. Pending deliveries take the new URL and format."""
    webhook = get_webhook(session, webhook_id, lock=True)
    visibility.require_within_team(session, changes.get("models", webhook.models))
    edited = [name for name in _EDITABLE if name in changes and changes[name] != getattr(webhook, name)]
    for name in edited:
        setattr(webhook, name, list(dict.fromkeys(changes[name])) if name == "events" else changes[name])
    if "url" in edited:
        webhook.paused_until, webhook.slow = None, False
    if edited:
        record_webhook_change(session, "webhook.edited", webhook, fields=edited)
    if changes.get("enabled") is True and webhook.disabled_at:
        webhook.disabled_at = webhook.disabled_reason = None
        record_webhook_change(session, "webhook.enabled", webhook)
    elif changes.get("enabled") is False and not webhook.disabled_at:
        disable_webhook(session, webhook, "An administrator disabled it.")
    return webhook


def rotate_secret(session: Session, webhook_id: int) -> Webhook:
    """The secret that is replaced signs too for a day. One that it had itself replaced stops at once."""
    webhook = get_webhook(session, webhook_id, lock=True)
    webhook.previous_secret, webhook.secret = webhook.secret, new_secret()
    webhook.previous_secret_expires_at = now() + ROTATION_OVERLAP
    record_webhook_change(session, "webhook.secret_rotated", webhook)
    return webhook


def require_enabled(webhook: Webhook) -> None:
    if webhook.disabled_at:
        raise Conflict(f"Webhook {webhook.id} is disabled. {webhook.disabled_reason} Enable it first.")


def delete_webhook(session: Session, webhook_id: int) -> None:
    webhook = get_webhook(session, webhook_id, lock=True)
    record_webhook_change(session, "webhook.deleted", webhook)
    session.delete(webhook)


def disable_webhook(session: Session, webhook: Webhook, reason: str, *, actor: str | None = None) -> None:
    webhook.disabled_at, webhook.disabled_reason, webhook.paused_until = now(), reason, None
    record_webhook_change(session, "webhook.disabled", webhook, actor=actor, reason=reason)
    pending = update(Delivery).filter_by(webhook_id=webhook.id, status="pending")
    session.execute(pending.values(status="failed", due_at=None, finished_at=now()))


def webhooks_for_model(session: Session, name: str) -> list[Webhook]:
    """Locked against deletion until the transaction ends, so that deliveries can refer to them."""
    enabled = select(Webhook).filter_by(disabled_at=None).order_by(Webhook.id)
    webhooks = session.scalars(enabled.with_for_update(read=True, key_share=True))
    return [webhook for webhook in webhooks if matches(webhook.models, name)]


def signing_secrets(webhook: Webhook) -> list[str]:
    expiry = webhook.previous_secret_expires_at
    if webhook.previous_secret and expiry and expiry > now():
        return [webhook.secret, webhook.previous_secret]
    return [webhook.secret]


def record_webhook_change(session: Session, action: str, webhook: Webhook, **more: Any) -> None:
    # The path of a chat service's URL is itself a secret. The id tells apart the webhooks of one host.
    detail = {name: getattr(webhook, name) for name in ("id", "events", "models", "format")}
    record_change(session, action, urlsplit(webhook.url).netloc, **detail, **more)
