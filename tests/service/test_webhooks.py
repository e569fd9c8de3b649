import html
import signal
import socket
import time
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace
from typing import get_args
from urllib.parse import urlsplit

import pytest
from sqlalchemy import select
from standardwebhooks import WebhookVerificationError

from store.database.columns import now
from store.database.tables import Change, Delivery, Event, Webhook
from store.queues.jobs import MAX_ATTEMPTS
from tests.servers import Receiver, eventually, unique
from tests.service.dashboard.browsing import logged_in_client
from tests.service.uploads import WEIGHT_BYTES, cut, sound
from tests.store.rows import add_audit

COMPLETED = ["audit.completed"]


def log_of(service, webhook, **filters):
    """Oldest first."""
    return service.get(f"/webhooks/{webhook['id']}/deliveries", limit=1000, **filters)["items"][::-1]


def ping(service, webhook):
    return service.api.post(f"/webhooks/{webhook['id']}/ping?wait=60")


def redeliver(service, webhook, delivery):
    return service.api.post(f"/webhooks/{webhook['id']}/deliveries/{delivery['id']}/redeliver?wait=60")


def edit(service, webhook, **fields):
    return service.api.patch(f"/webhooks/{webhook['id']}", json=fields)


def settled(service, webhook):
    """The deliveries, oldest first, once none is pending."""

    def probe():
        items = log_of(service, webhook)
        return all(item["status"] != "pending" for item in items) and items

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
    change = service.get("/changes", action="webhook.disabled")["items"][0]
    assert (change["actor"], change["detail"]["id"]) == ("Weighbridge", webhook["id"])
    assert change["detail"]["reason"] == "The endpoint answered 410 Gone."


@pytest.mark.slow
def test_a_slow_or_dead_endpoint_holds_up_neither_audits_nor_other_endpoints(service):
    model, count = unique(), 20
    with Receiver() as slow, Receiver() as quick, socket.socket() as dead:
        slow.answering.clear()
        dead.bind(("127.0.0.1", 0))
        refusing = SimpleNamespace(url=f"http://127.0.0.1:{dead.getsockname()[1]}/")
        stuck, lost, _ = (
            service.add_webhook(end, COMPLETED, models=[model]) for end in (slow, refusing, quick)
        )
        for _ in range(200):
            service.api.post(f"/webhooks/{stuck['id']}/ping").raise_for_status()
        for _ in range(count):
            service.audit(sound(), model=model)
        assert len({request.event["data"]["version"] for request in quick.wait_for(count)}) == count
        # All that happened while the slow one had answered nothing, with its own events still unsent.
        assert {request.event["type"] for request in slow.wait_for(1)} == {"ping"}
        assert len(log_of(service, stuck, status="pending")) > 190 + count
        assert "refused" in eventually(lambda: log_of(service, lost)[0]["attempts"])[0]["error"]
        for webhook in (stuck, lost):
            service.api.delete(f"/webhooks/{webhook['id']}").raise_for_status()


def test_an_alert_does_not_wait_for_endpoints_that_hang(service):
    model, count = unique(), 48
    with socket.create_server(("127.0.0.1", 0), backlog=count) as silent, Receiver() as healthy:
        end = SimpleNamespace(url=f"http://127.0.0.1:{silent.getsockname()[1]}/")
        hanging = [
            service.add_webhook(end, ["gate.failed", *COMPLETED], models=[model]) for _ in range(count)
        ]
        service.add_webhook(healthy, ["gate.failed", *COMPLETED], models=[model])
        service.audit(cut(), model=model)
        healthy.wait_for(2)
        timed_out = [delivery for delivery in log_of(service, hanging[0]) if delivery["attempts"]]
        for webhook in hanging:
            service.api.delete(f"/webhooks/{webhook['id']}").raise_for_status()
    assert timed_out == []


class OneASecond(list):
    """The replies of a receiver that limits requests as Slack does."""

    def __init__(self):
        super().__init__([None])
        self.free_at, self.statuses = 0, []

    def pop(self, _):
        allowed = time.monotonic() >= self.free_at
        self.statuses.append(200 if allowed else 429)
        if allowed:
            self.free_at = time.monotonic() + 1
        return self.statuses[-1], {"Retry-After": "1"}


def test_a_burst_to_a_rate_limited_endpoint_arrives_in_order_with_one_refusal_at_most_for_each(service):
    model = unique()
    with Receiver() as receiver:
        receiver.replies = limit = OneASecond()
        receiver.answering.clear()
        webhook = service.add_webhook(receiver, ["gate.failed", *COMPLETED], models=[model], format="slack")
        for _ in range(3):
            service.audit(cut(), model=model)
        receiver.answering.set()
        log = settled(service, webhook)
    answered = zip(receiver.received, limit.statuses, strict=True)
    accepted = [request.headers["webhook-id"] for request, status in answered if status == 200]
    assert accepted == [delivery["message_id"] for delivery in log]
    assert len(accepted) == 6
    assert max(len(delivery["attempts"]) for delivery in log) <= 2


def test_a_pause_holds_all_deliveries_until_a_test_succeeds(service):
    model = unique()
    with Receiver((429, {"Retry-After": "3600"})) as receiver:
        webhook = service.add_webhook(receiver, ["gate.failed", *COMPLETED], models=[model])
        service.audit(cut(), model=model)
        eventually(lambda: log_of(service, webhook)[0]["attempts"])
        paused_until = service.get(f"/webhooks/{webhook['id']}")["paused_until"]
        assert [delivery["due_at"] for delivery in log_of(service, webhook)] == [paused_until] * 2
        assert ping(service, webhook).json()["status"] == "delivered"
        settled(service, webhook)
    events = [request.event["type"] for request in receiver.received]
    assert events == ["gate.failed", "ping", "gate.failed", "audit.completed"]


def test_the_log_holds_what_each_attempt_sent_whatever_the_format_is_now(service):
    def shown():
        return html.unescape(logged_in_client(service).get(f"/settings/webhooks/{webhook['id']}").text)

    with Receiver() as receiver:
        webhook = service.add_webhook(receiver, COMPLETED, models=[unique()], format="slack")
        delivery = ping(service, webhook).json()
        edit(service, webhook, format="standard").raise_for_status()
        before = shown()
        attempts = redeliver(service, webhook, delivery).json()["attempts"]
    message, event = (request.body.decode() for request in receiver.received)
    assert (message in before, event in before) == (True, False)
    assert all(body in shown() for body in (message, event))
    assert [(a["format"], a["body"]) for a in attempts] == [("slack", message), ("standard", event)]
    assert log_of(service, webhook)[0]["attempts"] == attempts


def test_a_change_with_a_stale_etag_is_refused(service):
    with Receiver() as receiver:
        webhook = service.add_webhook(receiver, COMPLETED, models=[unique()])
        route = f"/webhooks/{webhook['id']}"
        seen = {"If-Match": service.api.get(route).headers["ETag"]}
        ping(service, webhook)
    first = service.api.patch(route, json={"events": ["gate.failed"]}, headers=seen)
    second = service.api.patch(route, json={"events": ["gate.recovered"]}, headers=seen)
    deletion = service.api.delete(route, headers=seen)
    assert [reply.status_code for reply in (first, second, deletion)] == [200, 412, 412]
    assert service.get(route)["events"] == ["gate.failed"]
    assert service.api.delete(route, headers={"If-Match": first.headers["ETag"]}).status_code == 204


def test_changes_tell_apart_two_webhooks_of_one_host_without_their_paths(service):
    with Receiver() as receiver:
        ends = [SimpleNamespace(url=f"{receiver.url}/{unique('private')}") for _ in range(2)]
        made = [service.add_webhook(end, COMPLETED, models=["none-such"], format="slack") for end in ends]
    log = service.api.get("/changes", params={"limit": 2})
    details = [change["detail"] for change in log.json()["items"][::-1]]
    assert [(each["id"], each["format"]) for each in details] == [(each["id"], "slack") for each in made]
    assert "private" not in log.text


@pytest.mark.slow
def test_a_retry_after_a_restart_has_the_same_id_and_a_good_signature(new_service, tmp_path):
    with Receiver((500, {"Retry-After": "3600"})) as receiver, new_service(tmp_path) as service:
        webhook = service.add_webhook(receiver, ["weights.invalid_size"])
        service.audit(cut())
        eventually(lambda: log_of(service, webhook)[0]["attempts"])
        service.stop(signal.SIGKILL)
        with closing(service.database()) as database, database.write() as session:
            session.scalars(select(Delivery)).one().due_at -= timedelta(hours=1)
        service.start()
        (delivery,) = settled(service, webhook)
    first, second = receiver.received
    assert first.headers["webhook-id"] == second.headers["webhook-id"] == delivery["message_id"]
    assert first.verified(webhook["secret"]) == second.verified(webhook["secret"])
    assert [attempt["status_code"] for attempt in delivery["attempts"]] == [500, 200]


def test_after_a_rotation_both_secrets_sign_for_a_day(service, database):
    with Receiver() as receiver:
        old = service.add_webhook(receiver, COMPLETED, models=[unique()])
        new = service.api.post(f"/webhooks/{old['id']}/rotate-secret").json()
        ping(service, old)
        with database.write() as session:
            row = session.get(Webhook, old["id"])
            assert timedelta(hours=23) < row.previous_secret_expires_at - now() <= timedelta(days=1)
            row.previous_secret_expires_at -= timedelta(days=1)
        ping(service, old)
    during, after = receiver.received
    assert during.verified(old["secret"]) == during.verified(new["secret"])
    assert after.verified(new["secret"])["type"] == "ping"
    with pytest.raises(WebhookVerificationError):
        after.verified(old["secret"])


def test_a_ping_is_sent_once_and_can_be_redelivered(service):
    with Receiver(503) as receiver:
        webhook, other = (service.add_webhook(receiver, COMPLETED, models=[unique()]) for _ in range(2))
        failed = ping(service, webhook).json()
        again = redeliver(service, webhook, failed).json()
    assert (failed["status"], failed["due_at"], again["status"]) == ("failed", None, "delivered")
    assert [(a["status_code"], a["reply"]) for a in again["attempts"]] == [(503, "noted"), (200, "noted")]
    assert {request.headers["webhook-id"] for request in receiver.received} == {failed["message_id"]}
    assert redeliver(service, other, failed).status_code == 404


def test_a_disabled_webhook_is_moved_enabled_and_sent_what_it_missed(service, database):
    model = unique()
    with Receiver(410) as gone, Receiver() as moved:
        webhook = service.add_webhook(gone, COMPLETED, models=[model])
        audit = service.audit(cut(), model=model)
        (missed,) = settled(service, webhook)
        assert ping(service, webhook).status_code == redeliver(service, webhook, missed).status_code == 409
        edited = edit(service, webhook, url=moved.url, events=["gate.recovered"], enabled=True).json()
        assert (edited["disabled_at"], edited["models"]) == (None, [model])
        assert redeliver(service, webhook, missed).json()["status"] == "delivered"
        service.audit(sound(), model=model)
        settled(service, webhook)
    assert [request.event["type"] for request in moved.received] == ["audit.completed", "gate.recovered"]
    assert moved.received[0].verified(webhook["secret"])["data"]["audit_id"] == audit["id"]
    edited = edit(service, webhook, models=None, enabled=False).json()
    assert (edited["models"], bool(edited["disabled_at"]), "secret" in edited) == (None, True, False)
    assert edit(service, webhook, url="http://user:password@127.0.0.1/").status_code == 422
    with database.read() as session:
        changes = select(Change.action).filter_by(subject=urlsplit(moved.url).netloc).order_by(Change.id)
        actions = [action.removeprefix("webhook.") for action in session.scalars(changes)]
    assert actions == ["edited", "enabled", "redelivered", "edited", "disabled"]


def test_a_slack_message_keeps_users_text_as_text(service):
    model, name = unique(), "`<!channel>&<http://a|b>"
    with Receiver() as receiver:
        webhook = service.add_webhook(receiver, ["gate.failed"], models=[f"{model[:-1]}?"], format="slack")
        audit = service.audit(cut(layer=name), model=model, version=name, branch=name)
        settled(service, webhook)
        ping(service, webhook)
    failed, pinged = (request.verified(webhook["secret"])["text"] for request in receiver.received)
    headline, finding, link = failed.split("\n")
    escaped = "'&lt;!channel&gt;&amp;&lt;http://a|b&gt;"
    assert headline == f"*Gate failed*: `{model}@{escaped}` on `{escaped}`"
    assert finding.startswith("• error weights.size-mismatch `net.bin")
    assert (escaped in finding, finding.count("`"), "<" in finding) == (True, 2, False)
    assert (link, "Weighbridge" in pinged) == (f"<{audit['url']}|Open the audit>", True)


def test_teams_and_discord_get_their_own_messages_and_a_deleted_discord_webhook_is_disabled(service):
    model = unique()
    with Receiver() as teams, Receiver(404) as discord:
        hooks = [
            service.add_webhook(receiver, ["gate.failed"], models=[model], format=name)
            for receiver, name in ((teams, "teams"), (discord, "discord"))
        ]
        audit = service.audit(cut(), model=model)
        for webhook in hooks:
            settled(service, webhook)
    assert teams.received[0].event["attachments"][0]["content"]["actions"][0]["url"] == audit["url"]
    assert [request.event["content"] for request in discord.received] == [f"**Gate failed**: `{model}@1`"]
    reasons = [service.get(f"/webhooks/{webhook['id']}")["disabled_reason"] for webhook in hooks]
    assert reasons == [None, "Discord does not know this webhook."]


def test_an_audit_that_the_service_cannot_finish_is_announced(service, database):
    model = service.audit(sound())["model"]
    with Receiver() as plain, Receiver() as chat:
        webhook = service.add_webhook(plain, list(get_args(Event)), models=[model])
        service.add_webhook(chat, ["audit.errored"], models=[model], format="slack")
        with database.write() as session:
            abandoned = add_audit(session, model)
            abandoned.status, abandoned.attempts = "running", MAX_ATTEMPTS
        settled(service, webhook)
        assert "`Its worker stopped responding.`" in chat.wait_for(1)[0].event["text"]
    (event,) = (request.event for request in plain.received)
    assert (event["type"], event["data"]["audit_id"], event["data"]["verdict"]) == (
        "audit.errored",
        abandoned.id,
        None,
    )


def test_only_an_administrator_of_all_models_manages_webhooks(service):
    with Receiver() as receiver:
        webhook = service.add_webhook(receiver, COMPLETED, models=[unique()])
        route, delivery = f"/webhooks/{webhook['id']}", ping(service, webhook).json()
        for client in (service.client_with("upload"), service.client_with("admin", models=["*"])):
            actions = ("ping", "rotate-secret", f"deliveries/{delivery['id']}/redeliver")
            replies = [
                client.patch(route, json={}),
                *(client.post(f"{route}/{action}") for action in actions),
            ]
            assert {reply.status_code for reply in replies} == {403}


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
