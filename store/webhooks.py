"""Registered webhook endpoints."""

import base64
import secrets
from collections.abc import Sequence
from urllib.parse import urlsplit

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from store import visibility
from store.changes import record_change
from store.columns import now
from store.errors import NotFound
from store.names import matches
from store.paging import Page, Window, fetch_page
from store.tables import Delivery, Event, Webhook


def new_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def create_webhook(
    session: Session, url: str, events: Sequence[Event], models: Sequence[str] | None = None
) -> Webhook:
    visibility.require_all_models(session)
    webhook = Webhook(
        url=url,
        events=list(dict.fromkeys(events)),
        models=None if models is None else list(models),
        secret=new_secret(),
    )
    session.add(webhook)
    session.flush()
    record_webhook_change(session, "webhook.created", webhook)
    return webhook


def get_webhook(session: Session, webhook_id: int) -> Webhook:
    visibility.require_all_models(session)
    webhook = session.get(Webhook, webhook_id)
    if webhook is None:
        raise NotFound(f"There is no webhook {webhook_id}.")
    return webhook


def list_webhooks(session: Session, window: Window) -> Page[Webhook]:
    visibility.require_all_models(session)
    return fetch_page(session, select(Webhook), Webhook.id, window)


def delete_webhook(session: Session, webhook_id: int) -> None:
    webhook = get_webhook(session, webhook_id)
    record_webhook_change(session, "webhook.deleted", webhook)
    session.delete(webhook)


def disable_webhook(session: Session, webhook: Webhook, reason: str) -> None:
    webhook.disabled_at, webhook.disabled_reason = now(), reason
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


def record_webhook_change(session: Session, action: str, webhook: Webhook) -> None:
    # The path of a chat service's URL is itself a secret.
    host = urlsplit(webhook.url).netloc
    record_change(session, action, host, id=webhook.id, events=webhook.events, models=webhook.models)
