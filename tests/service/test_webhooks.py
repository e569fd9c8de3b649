from datetime import timedelta

import pytest

from store.columns import now
from store.tables import Webhook
from store.webhooks import new_secret
from tests.servers import Receiver, eventually, unique
from tests.service.uploads import WEIGHT_BYTES, cut, sound

COMPLETED = ["audit.completed"]


def settled(service, webhook):
    """The deliveries, oldest first, once none is pending."""

    def probe():
        items = service.get(f"/webhooks/{webhook['id']}/deliveries")["items"]
        return all(item["status"] != "pending" for item in items) and items[::-1]

    return eventually(probe)


def test_a_wrong_size_raises_one_signed_alert_with_the_layer_and_both_sizes(service):
    model = unique()
    with Receiver() as receiver:
        webhook = service.add_webhook(receiver, ["weights.invalid_size"], models=[model])
        service.audit(sound(), model=model)
        service.audit(cut())
        audit = service.audit(cut(), model=model)
        assert len(settled(service, webhook)) == 1
    (request,) = receiver.received
    event = request.verified(webhook["secret"])
    data, finding = event["data"], event["data"]["findings"][0]
    assert (event["type"], data["audit_id"], data["url"]) == (
        "weights.invalid_size",
        audit["id"],
        audit["url"],
    )
    assert (finding["node"], finding["expected_bytes"], finding["actual_bytes"]) == (
        "dense",
        WEIGHT_BYTES,
        100,
    )
    assert webhook["secret"] not in service.api.get("/webhooks").text


def test_the_gate_recovers_only_on_the_branch_that_failed(service):
    model = unique()
    with Receiver() as receiver:
        webhook = service.add_webhook(receiver, ["gate.failed", "gate.recovered"], models=[model])
        for files, branch in [(cut(), "main"), (sound(), "other"), (sound(), "main"), (sound(), "main")]:
            service.audit(files, model=model, branch=branch)
        settled(service, webhook)
    events = [(request.event["type"], request.event["data"]["version"]) for request in receiver.received]
    assert events == [("gate.failed", "1"), ("gate.recovered", "3")]


def test_a_redirect_is_not_followed_and_the_retry_has_the_same_id(service):
    model = unique()
    with Receiver((307, {"Location": "/elsewhere", "Retry-After": "1"})) as receiver:
        webhook = service.add_webhook(receiver, COMPLETED, models=[model])
        service.audit(sound(), model=model)
        (delivery,) = settled(service, webhook)
    assert [(a["status_code"], a["reply"]) for a in delivery["attempts"]] == [(307, "noted"), (200, "noted")]
    sent = [(request.path, request.headers["webhook-id"]) for request in receiver.received]
    assert sent == [("/hook", delivery["message_id"])] * 2


def test_an_endpoint_that_is_gone_is_disabled(service):
    model = unique()
    with Receiver(410) as receiver:
        webhook = service.add_webhook(receiver, COMPLETED, models=[model])
        service.audit(sound(), model=model)
        settled(service, webhook)
        service.audit(sound(), model=model)
        assert [delivery["status"] for delivery in settled(service, webhook)] == ["failed"]
    assert "410" in service.get(f"/webhooks/{webhook['id']}")["disabled_reason"]
    assert service.api.delete(f"/webhooks/{webhook['id']}").status_code == 204
    assert service.api.get(f"/webhooks/{webhook['id']}").status_code == 404


def test_a_slow_endpoint_holds_up_neither_audits_nor_other_endpoints(service):
    model = unique()
    with Receiver() as slow, Receiver() as quick:
        slow.answering.clear()
        stuck, _ = (service.add_webhook(receiver, COMPLETED, models=[model]) for receiver in (slow, quick))
        for _ in range(20):
            service.audit(sound(), model=model)
        quick.wait_for(20)
        assert len(slow.wait_for(1)) == 1
        slow.answering.set()
        assert len(settled(service, stuck)) == 20


def test_the_previous_secret_signs_too_until_it_expires(service, database):
    model, previous = unique(), new_secret()
    with Receiver() as receiver:
        webhook = service.add_webhook(receiver, COMPLETED, models=[model])
        for hours in (1, -1):
            with database.write() as session:
                row = session.get(Webhook, webhook["id"])
                row.previous_secret, row.previous_secret_expires_at = previous, now() + timedelta(hours=hours)
            service.audit(sound(), model=model)
            settled(service, webhook)
    during, after = receiver.received
    assert during.verified(previous) == during.verified(webhook["secret"])
    assert len(after.headers["webhook-signature"].split()) == 1


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"url": "ftp://127.0.0.1/"}, "url"),
        ({"url": "http://user:password@127.0.0.1/"}, "url"),
        ({"events": ["gate.opened"]}, "events.0"),
        ({"events": []}, "events"),
    ],
)
def test_a_bad_webhook_is_refused(service, fields, field):
    with Receiver() as receiver:
        reply = service.api.post("/webhooks", json={"url": receiver.url, "events": COMPLETED} | fields)
    assert (reply.status_code, reply.json()["errors"][0]["field"]) == (422, field)
