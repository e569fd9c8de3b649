"""Webhooks, and the log of their deliveries."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Self

from apiflask import APIBlueprint, EmptySchema
from pydantic import Field, HttpUrl
from sqlalchemy.orm import Session

from service.api.schemas import Input, Output, PageOf, PageQuery, WaitQuery
from service.auth import requires
from service.etags import TAKES_IF_MATCH, etag_of, require_unchanged
from service.openapi import documented_as
from service.state import context, reading, writing
from service.waiting import wait_until
from store.database import tables, visibility
from store.database.names import NamePatterns
from store.database.tables import DeliveryStatus, Event
from store.database.tables.webhooks import WebhookFormat
from store.errors import Invalid
from store.queues import deliveries, webhooks
from workers import events
from workers.addresses import AddressRefused, permitted, resolve
from workers.broker import WEBHOOKS

blueprint = APIBlueprint("webhooks", __name__, tag="Webhooks")


class WebhookRequest(Input):
    url: HttpUrl
    events: list[Event] = Field(min_length=1)
    models: NamePatterns | None = Field(None, description="Model names, with `*` and `?`. By default, all.")
    format: WebhookFormat = Field("standard", description="`slack`, `teams` and `discord` are chat messages.")


class WebhookEdit(Input):
    """A field that is left out stays as it is."""

    url: HttpUrl | None = None
    events: Annotated[list[Event], Field(min_length=1)] | None = None
    models: NamePatterns | None = Field(None, description="Null means all models.")
    format: WebhookFormat | None = None
    enabled: bool | None = None


class Webhook(Output):
    id: int
    url: str
    events: list[Event]
    models: list[str] | None
    format: WebhookFormat
    created_at: datetime
    disabled_at: datetime | None
    disabled_reason: str | None
    paused_until: datetime | None = Field(description="The endpoint asked for no requests before this time.")
    previous_secret_expires_at: datetime | None = Field(description="When the previous secret expires.")


class NewWebhook(Webhook):
    secret: str = Field(description="Shown only once.")


class WebhookPage(PageOf[Webhook]):
    pass


class Attempt(Output):
    number: int
    started_at: datetime
    milliseconds: int
    status_code: int | None
    reply: str | None = Field(description="The start of the reply's body.")
    error: str | None = Field(description="Why there was no reply.")
    format: WebhookFormat = Field(description="The webhook's format at the time.")
    body: str | None = Field(
        None, description="The request's body. Null for a Slack message that was not kept."
    )


class Delivery(Output):
    id: int
    message_id: str = Field(description="The `webhook-id` header.")
    event: str
    audit_id: int | None
    status: DeliveryStatus
    created_at: datetime
    due_at: datetime | None = Field(description="When it is next sent.")
    finished_at: datetime | None
    attempts: list[Attempt]

    @classmethod
    def of(cls, row: tables.Delivery) -> Self:
        delivery = cls.model_validate(row)
        delivery.due_at = row.next_try_at
        for attempt, stored in zip(delivery.attempts, row.attempts, strict=True):
            attempt.body = row.body_of(stored)
        return delivery


class DeliveryPage(PageOf[Delivery]):
    pass


class DeliveryQuery(PageQuery):
    status: DeliveryStatus | None = None


def checked_url(url: HttpUrl) -> str:
    """Refuses at once what could never be delivered. Each delivery checks the address again."""
    if url.username or url.password:
        raise Invalid("url", "A URL may not contain a user name or password. Verify the signature instead.")
    host = (url.host or "").strip("[]")
    try:
        # A name that does not resolve yet may do so by the first delivery.
        with suppress(OSError):
            permitted(host, resolve(host, url.port or 0), context().settings.webhook_allow)
    except AddressRefused as error:
        raise Invalid("url", str(error)) from None
    return str(url)


@blueprint.app_template_global()
def webhook_etag(webhook: tables.Webhook) -> str:
    return etag_of([webhook.url, webhook.events, webhook.models, webhook.format, not webhook.disabled_at])


def _tagged(webhook: tables.Webhook) -> tuple[Webhook, dict[str, str]]:
    return Webhook.model_validate(webhook), {"ETag": webhook_etag(webhook)}


def _lock_unchanged(session: Session, webhook_id: int) -> None:
    require_unchanged(webhook_etag(webhooks.get_webhook(session, webhook_id, lock=True)), "this webhook")


@blueprint.post("/webhooks")
@requires("admin")
@blueprint.input(WebhookRequest, arg_name="body")
@blueprint.output(NewWebhook, status_code=201)
def create_webhook(body: WebhookRequest) -> tuple[NewWebhook, dict[str, str]]:
    """Register a webhook"""
    with reading() as session:
        visibility.require_within_team(session, body.models)
    url = checked_url(body.url)
    with writing() as session:
        webhook = webhooks.create_webhook(session, url, body.events, body.models, body.format)
        return NewWebhook.model_validate(webhook), {"ETag": webhook_etag(webhook)}


@blueprint.get("/webhooks")
@requires("admin")
@blueprint.input(PageQuery, location="query", arg_name="query")
@blueprint.output(WebhookPage)
def list_webhooks(query: PageQuery) -> WebhookPage:
    """List webhooks, newest first"""
    with reading() as session:
        return WebhookPage.model_validate(webhooks.list_webhooks(session, query.window))


@blueprint.get("/webhooks/<int:webhook_id>")
@requires("admin")
@blueprint.output(Webhook)
def get_webhook(webhook_id: int) -> tuple[Webhook, dict[str, str]]:
    """Get a webhook"""
    with reading() as session:
        return _tagged(webhooks.get_webhook(session, webhook_id))


@blueprint.patch("/webhooks/<int:webhook_id>")
@requires("admin")
@blueprint.input(WebhookEdit, arg_name="body")
@blueprint.output(Webhook)
@documented_as(TAKES_IF_MATCH)
def edit_webhook(webhook_id: int, body: WebhookEdit) -> tuple[Webhook, dict[str, str]]:
    """Edit, disable or enable a webhook"""
    with reading() as session:
        webhooks.get_webhook(session, webhook_id)
    changes = body.model_dump(exclude_none=True)
    if "models" in body.model_fields_set:
        changes["models"] = body.models
    if body.url:
        changes["url"] = checked_url(body.url)
    with writing() as session:
        _lock_unchanged(session, webhook_id)
        return _tagged(webhooks.edit_webhook(session, webhook_id, changes))


@blueprint.post("/webhooks/<int:webhook_id>/rotate-secret")
@requires("admin")
@blueprint.output(NewWebhook)
def rotate_secret(webhook_id: int) -> NewWebhook:
    """Rotate the secret. Requests are signed with both secrets for a day"""
    with writing() as session:
        return NewWebhook.model_validate(webhooks.rotate_secret(session, webhook_id))


@blueprint.delete("/webhooks/<int:webhook_id>")
@requires("admin")
@blueprint.output(EmptySchema, status_code=204)
@documented_as(TAKES_IF_MATCH)
def delete_webhook(webhook_id: int) -> str:
    """Delete a webhook, with its deliveries"""
    with writing() as session:
        _lock_unchanged(session, webhook_id)
        webhooks.delete_webhook(session, webhook_id)
    return ""


@blueprint.get("/webhooks/<int:webhook_id>/deliveries")
@requires("admin")
@blueprint.input(DeliveryQuery, location="query", arg_name="query")
@blueprint.output(DeliveryPage)
def list_deliveries(webhook_id: int, query: DeliveryQuery) -> DeliveryPage:
    """List a webhook's deliveries, newest first"""
    with reading() as session:
        webhook = webhooks.get_webhook(session, webhook_id)
        page = deliveries.list_deliveries(session, webhook, query.window, query.status)
        return DeliveryPage(items=list(map(Delivery.of, page.items)), next=page.next)


@blueprint.post("/webhooks/<int:webhook_id>/ping")
@requires("admin")
@blueprint.input(WaitQuery, location="query", arg_name="query")
@blueprint.output(Delivery, status_code=202)
@blueprint.doc(responses={409: "The webhook is disabled"})
def ping_webhook(webhook_id: int, query: WaitQuery) -> Delivery:
    """Send a test event"""
    with writing() as session:
        delivery = events.ping(
            session, context().settings, webhooks.get_webhook(session, webhook_id, lock=True)
        )
    return _sent(webhook_id, delivery.id, query.wait)


@blueprint.post("/webhooks/<int:webhook_id>/deliveries/<int:delivery_id>/redeliver")
@requires("admin")
@blueprint.input(WaitQuery, location="query", arg_name="query")
@blueprint.output(Delivery, status_code=202)
@blueprint.doc(responses={409: "The webhook is disabled"})
def redeliver(webhook_id: int, delivery_id: int, query: WaitQuery) -> Delivery:
    """Send a delivery again"""
    with writing() as session:
        deliveries.redeliver(session, webhooks.get_webhook(session, webhook_id, lock=True), delivery_id)
    return _sent(webhook_id, delivery_id, query.wait)


def _sent(webhook_id: int, delivery_id: int, wait: float) -> Delivery:
    context().broker.notify(WEBHOOKS)
    wait_until(lambda session: deliveries.was_tried(session, delivery_id), wait)
    with reading() as session:
        webhook = webhooks.get_webhook(session, webhook_id)
        return Delivery.of(deliveries.get_delivery(session, webhook, delivery_id))
