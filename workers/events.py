"""Which webhook events the end of an audit or a promotion raises, and their bodies."""

import json
from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy.orm import Session

from audit.judgement import has_invalid_size
from audit.report import BUNDLE, Finding
from store.database import visibility
from store.database.columns import now
from store.database.shared_values import public_url
from store.database.tables import AliasMove, Audit, Delivery, Event, Webhook
from store.database.tables.webhooks import PING
from store.inventory.audits import recovery_at_end_of
from store.queues.deliveries import add_delivery
from store.queues.webhooks import require_enabled, webhooks_for_model
from store.results.reports import load_report
from store.settings import Settings

MAX_BODY_BYTES = 20_000
MAX_FINDINGS = 10
MAX_PARTS = 20
_MAX_LIST_BYTES = 4000
_MAX_TEXT_BYTES = 1000


def audit_url(base_url: str, audit_id: int) -> str:
    return f"{base_url}/audits/{audit_id}"


def announce(session: Session, settings: Settings, audit: Audit, findings: Sequence[Finding]) -> int:
    """Adds the deliveries to the result's transaction, and says to how many endpoints."""
    webhooks = webhooks_for_model(session, audit.model.name)
    if not webhooks:
        return 0
    base_url, told = public_url(session, settings), set()
    for event, subject, shown in _events(session, audit, findings):
        body = event_body(event, _data(subject, base_url) | _parts_data(session, subject), shown)
        for webhook in webhooks:
            if event in webhook.events:
                add_delivery(session, webhook, event, body, subject.id)
                told.add(webhook.id)
    return len(told)


def announce_promotion(session: Session, base_url: str, move: AliasMove) -> int:
    """Adds `model.promoted` to the move's transaction, and says to how many endpoints."""
    event, audit, previous = "model.promoted", move.audit, move.previous_audit
    if audit is None:
        return 0
    # Whoever promotes may be unable to see the webhooks that must hear of it.
    with visibility.unrestricted(session) as whole:
        webhooks = [hook for hook in webhooks_for_model(whole, audit.model.name) if event in hook.events]
        if not webhooks:
            return 0
        moved = {
            "alias": move.alias,
            "rollback": move.action == "rolled_back",
            "previous_audit_id": move.previous_audit_id,
            "previous_version": previous.version if previous else None,
            "actor": move.actor,
        }
        body = event_body(event, _data(audit, base_url) | _parts_data(whole, audit) | moved, [])
        for webhook in webhooks:
            add_delivery(whole, webhook, event, body, audit.id)
    return len(webhooks)


def ping(session: Session, settings: Settings, webhook: Webhook) -> Delivery:
    """A test event, which is sent once. Notify the queue after the commit."""
    require_enabled(webhook)
    body = event_body(PING, {"webhook_id": webhook.id, "url": public_url(session, settings)}, [])
    delivery = add_delivery(session, webhook, PING, body, None)
    session.flush()
    return delivery


def event_body(event: str, data: Mapping[str, object], findings: Sequence[Finding]) -> str:
    """JSON of under MAX_BODY_BYTES, with as many of the first findings as fit."""
    timestamp = now().isoformat().replace("+00:00", "Z")
    shown = [_shortened(finding) for finding in findings[:MAX_FINDINGS]]
    while True:
        content = {**_shortened(data), "findings_total": len(findings), "findings": shown}
        body = json.dumps({"type": event, "timestamp": timestamp, "data": content}, separators=(",", ":"))
        if len(body) < MAX_BODY_BYTES or not shown:
            return body
        shown.pop()


def _events(
    session: Session, audit: Audit, findings: Sequence[Finding]
) -> Iterator[tuple[Event, Audit, Sequence[Finding]]]:
    if audit.status == "errored":
        yield "audit.errored", audit, []
        return
    if sizes := [finding for finding in findings if has_invalid_size(finding)]:
        yield "weights.invalid_size", audit, sizes
    if audit.verdict == "fail":
        yield "gate.failed", audit, findings
    if recovery := recovery_at_end_of(session, audit):
        yield "gate.recovered", recovery, load_report(session, recovery, tensors=False)["findings"]
    yield "audit.completed", audit, findings


def _data(audit: Audit, base_url: str) -> dict[str, object]:
    return {
        "audit_id": audit.id,
        "model": audit.model.name,
        "version": audit.version,
        "status": audit.status,
        "verdict": audit.verdict,
        "url": audit_url(base_url, audit.id),
        "commit": audit.commit,
        "commit_url": audit.commit_url,
        "branch": audit.branch,
        "ci_url": audit.ci_url,
        "pull_request": audit.pull_request,
        "rerun_of_id": audit.rerun_of_id,
        "error": audit.error,
    }


def _parts_data(session: Session, audit: Audit) -> dict[str, object]:
    """Failing parts come first, since the list may be cut."""
    parts = load_report(session, audit, tensors=False)["parts"] if audit.format == BUNDLE else []
    ordered = sorted(parts, key=lambda part: part["verdict"] == "pass")
    shown = [{"entry": p["entry"], "format": p["format"], "verdict": p["verdict"]} for p in ordered]
    failed = sum(part["verdict"] == "fail" for part in parts)
    return {"parts_total": len(parts), "parts_failed": failed, "parts": shown}


def _shortened(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: _short(value) for name, value in fields.items()}


def _short(value: object) -> object:
    if isinstance(value, list):
        items = [_short(item) for item in value[:MAX_PARTS]]
        while len(json.dumps(items)) > _MAX_LIST_BYTES:
            items.pop()
        return items
    if isinstance(value, dict):
        return _shortened(value)
    return _cut(value) if isinstance(value, str) else value


def _cut(text: str) -> str:
    """Measured as JSON, in which one character can take twelve bytes."""
    kept = text[:_MAX_TEXT_BYTES]
    while len(json.dumps(kept)) > _MAX_TEXT_BYTES + 2:
        kept = kept[: len(kept) * 3 // 4]
    return text if kept == text else f"{kept}…"
