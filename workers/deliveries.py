"""One attempt at a delivery: sign the body, and send it."""

import time

from standardwebhooks import Webhook as Signer

from store.database.columns import now
from store.database.tables import DeliveryAttempt
from store.queues.deliveries import DeliveryClaim
from store.queues.webhooks import signing_secrets
from store.settings import Settings
from workers.addresses import AddressRefused
from workers.chat import chat_body
from workers.posting import post

TIMEOUT_SECONDS = 15


def send(settings: Settings, claim: DeliveryClaim) -> tuple[DeliveryAttempt, str | None]:
    """The attempt, and the reply's `Retry-After`."""
    attempt, started = DeliveryAttempt(started_at=now(), format=claim.webhook.format), time.monotonic()
    body, message_id = claim.delivery.body, claim.delivery.message_id
    if attempt.format != "standard":
        body = attempt.message = chat_body(attempt.format, body)
    signatures = (
        Signer(secret).sign(message_id, attempt.started_at, body) for secret in signing_secrets(claim.webhook)
    )
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "Weighbridge",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(attempt.started_at.timestamp())),
        "webhook-signature": " ".join(signatures),
    }
    retry_after = None
    try:
        reply = post(claim.webhook.url, headers, body.encode(), settings.webhook_allow, TIMEOUT_SECONDS)
        attempt.status_code, attempt.reply, retry_after = reply.status, reply.text, reply.retry_after
    except (AddressRefused, OSError, ValueError) as error:
        attempt.error = str(error) or type(error).__name__
    attempt.milliseconds = round((time.monotonic() - started) * 1000)
    return attempt, retry_after
