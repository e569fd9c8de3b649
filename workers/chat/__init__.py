"""Webhook events as chat messages. `message.py` words an event, and one module for each service sets it."""

import json
from collections.abc import Callable

from store.database.tables.webhooks import WebhookFormat
from workers.chat import discord, slack, teams
from workers.chat.message import Message, message_of

_SERVICES: dict[WebhookFormat, Callable[[Message], object]] = {
    "slack": slack.payload,
    "teams": teams.payload,
    "discord": discord.payload,
}


def chat_body(service: WebhookFormat, event_body: str) -> str:
    """From the standard body."""
    return json.dumps(_SERVICES[service](message_of(json.loads(event_body))), ensure_ascii=False)
