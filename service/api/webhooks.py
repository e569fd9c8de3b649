"""Webhooks, and the log of their deliveries."""

from contextlib import suppress
from datetime import datetime

from apiflask import APIBlueprint, EmptySchema
from pydantic import Field, HttpUrl

from service.api.schemas import Input, Output, PageOf, PageQuery
from service.auth import requires
from service.state import context, reading, writing
from store import deliveries, visibility, webhooks
from store.errors import Invalid
from store.names import NamePatterns
from store.tables import DeliveryStatus, Event
from workers.addresses import AddressRefused, permitted, resolve

blueprint = APIBlueprint("webhooks", __name__, tag="Webhooks")


class WebhookRequest(Input):
    url: HttpUrl
    events: list[Event] = Field(min_length=1)
    models: NamePatterns | None = Field(None, description="Model names, with `*` and `?`. By default, all.")


class Webhook(Output):
    id: int
    url: str
    events: list[Event]
    models: list[str] | None
    created_at: datetime
    disabled_at: datetime | None
    disabled_reason: str | None


class NewWebhook(Webhook):
    secret: str = Field(description="Shown only this once.")


class WebhookPage(PageOf[Webhook]):
    pass


class Attempt(Output):
    number: int
    started_at: datetime
    milliseconds: int
    status_code: int | None
    reply: str | None = Field(description="The start of the reply's body.")
    error: str | None = Field(description="Why there was no reply.")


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


class DeliveryPage(PageOf[Delivery]):
    pass


def checked_url(url: HttpUrl) -> str:
    """Refuses at once what could never be delivered. Each delivery checks the address again."""
    if url.username or url.password:
        raise Invalid("url", "A URL may not hold a user name or password. Verify the signature instead.")
    host = (url.host or "").strip("[]")
    try:
        # A name that does not resolve yet may do so by the first delivery.
        with suppress(OSError):
            permitted(host, resolve(host, url.port or 0), context().settings.webhook_allow)
    except AddressRefused as error:
        raise Invalid("url", str(error)) from None
    return str(url)


@blueprint.post("/webhooks")
@requires("admin")
@blueprint.input(WebhookRequest, arg_name="body")
@blueprint.output(NewWebhook, status_code=201)
def create_webhook(body: WebhookRequest) -> NewWebhook:
    """Register a webhook"""
    with reading() as session:
        visibility.require_all_models(session)
    url = checked_url(body.url)
    with writing() as session:
        return NewWebhook.model_validate(webhooks.create_webhook(session, url, body.events, body.models))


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
def get_webhook(webhook_id: int) -> Webhook:
    """Get a webhook"""
    with reading() as session:
        return Webhook.model_validate(webhooks.get_webhook(session, webhook_id))


@blueprint.delete("/webhooks/<int:webhook_id>")
@requires("admin")
@blueprint.output(EmptySchema, status_code=204)
def delete_webhook(webhook_id: int) -> str:
    """Delete a webhook, with its deliveries"""
    with writing() as session:
        webhooks.delete_webhook(session, webhook_id)
    return ""


@blueprint.get("/webhooks/<int:webhook_id>/deliveries")
@requires("admin")
@blueprint.input(PageQuery, location="query", arg_name="query")
@blueprint.output(DeliveryPage)
def list_deliveries(webhook_id: int, query: PageQuery) -> DeliveryPage:
    """List a webhook's deliveries, newest first"""
    with reading() as session:
        webhook = webhooks.get_webhook(session, webhook_id)
        return DeliveryPage.model_validate(deliveries.list_deliveries(session, webhook, query.window))
