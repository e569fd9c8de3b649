"""The delivery task: claim, sign, send, and note the outcome or the time of the next try."""

import random
import re
import time
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import structlog
from standardwebhooks import Webhook as Signer

from store import deliveries
from store.columns import now
from store.deliveries import PING, DeliveryClaim
from store.tables import DeliveryAttempt
from store.webhooks import signing_secrets
from workers.addresses import AddressRefused
from workers.context import Context
from workers.posting import post
from workers.slack import slack_body

TIMEOUT_SECONDS = 15
_LEASE_SECONDS = TIMEOUT_SECONDS + 5

RETRY_DELAYS = (
    timedelta(seconds=5),
    *(timedelta(minutes=minutes) for minutes in (5, 30)),
    *(timedelta(hours=hours) for hours in (2, 5, 10, 14, 20, 24)),
)

log = structlog.get_logger()


def deliver_next(context: Context) -> bool:
    """False if none was due."""
    with context.database.write() as session:
        claim = deliveries.claim_next(session, _LEASE_SECONDS)
    if claim is None:
        return False
    attempt, retry_after = _send(context, claim)
    delivered = attempt.status_code is not None and 200 <= attempt.status_code < 300
    final = delivered or claim.delivery.event == PING
    retry_at = None if final else next_try(claim.delivery.failures, retry_after, now())
    with context.database.write() as session:
        deliveries.record_attempt(session, claim, attempt, delivered=delivered, retry_at=retry_at)
    context.ended.ring()
    log.info(
        "Webhook delivered" if delivered else "Webhook not delivered",
        webhook_id=claim.webhook.id,
        delivery_id=claim.delivery.id,
        audit_id=claim.delivery.audit_id,
        status=attempt.status_code,
        error=attempt.error,
    )
    return True


def next_try(earlier_failures: int, retry_after: str | None, failed_at: datetime) -> datetime | None:
    """None once the schedule is used up. `Retry-After` takes the place of a step, up to the longest one."""
    if earlier_failures >= len(RETRY_DELAYS):
        return None
    asked = _asked_delay(retry_after.strip(), failed_at) if retry_after else None
    if asked is not None:
        return failed_at + min(max(asked, timedelta(seconds=1)), RETRY_DELAYS[-1])
    return failed_at + RETRY_DELAYS[earlier_failures] * random.uniform(1, 1.1)


def _asked_delay(retry_after: str, failed_at: datetime) -> timedelta | None:
    if re.fullmatch(r"[0-9]{1,12}", retry_after):
        return timedelta(seconds=int(retry_after))
    try:
        date = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return None
    return (date if date.tzinfo else date.replace(tzinfo=UTC)) - failed_at


def _send(context: Context, claim: DeliveryClaim) -> tuple[DeliveryAttempt, str | None]:
    """The attempt, and the reply's `Retry-After`."""
    body, message_id = claim.delivery.body, claim.delivery.message_id
    if claim.webhook.format == "slack":
        body = slack_body(body)
    attempt, started = DeliveryAttempt(started_at=now()), time.monotonic()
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
        reply = post(
            claim.webhook.url, headers, body.encode(), context.settings.webhook_allow, TIMEOUT_SECONDS
        )
        attempt.status_code, attempt.reply, retry_after = reply.status, reply.text, reply.retry_after
    except (AddressRefused, OSError, ValueError) as error:
        attempt.error = str(error) or type(error).__name__
    attempt.milliseconds = round((time.monotonic() - started) * 1000)
    return attempt, retry_after
