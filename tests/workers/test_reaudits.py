"""Reaudits on both databases. The test takes the worker's turns itself, so it knows what has run."""

import io
import json
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import select, update

from service.app import create_app
from store.access.tokens import create_token
from store.blobs.retention import collect
from store.database.columns import now
from store.database.schema import migrate
from store.database.tables import Base, Delivery, Reaudit, ReauditItem, StoredAnalysis
from store.queues import audit_queue, jobs, reaudits
from store.settings import Settings
from tests.servers import Receiver, unique
from tests.service.uploads import sound
from tests.store.rows import claim_next
from workers.audits import run_next_audit
from workers.context import Context
from workers.sandbox import Sandbox

SMALL, LAX = "max_parameters = 40\n", "max_parameters = 1000\n"
EVENTS = ["gate.failed", "gate.recovered", "audit.completed", "audit.errored"]


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    running = Sandbox(Settings(data_dir=tmp_path_factory.mktemp("sandbox")))
    yield running
    running.close()


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture(scope="module")
def installation(backend, request, tmp_path_factory):
    url = None if backend == "sqlite" else request.getfixturevalue("postgres").new_database()
    folder = tmp_path_factory.mktemp("reaudits")
    context = Context.open(Settings(data_dir=folder, database_url=url, webhook_allow="127.0.0.1"))
    migrate(context.database)
    yield context, create_app(context, "http://localhost")
    context.database.close()


class Site:
    """Each test has models of its own, and leaves the queues empty."""

    def __init__(self, context, app, sandbox, receiver):
        self.receiver = receiver
        self.context, self.app, self.sandbox, self.team = context, app, sandbox, unique("team")
        self.token = self.new_token()

    def new_token(self, models=None):
        with self.context.database.write() as session:
            return create_token(session, "test", "admin", models=models)[1]

    def call(self, method, route, token=None, status=range(200, 300), headers=(), **options):
        headers = {"Authorization": f"Bearer {token or self.token}", **dict(headers)}
        reply = self.app.test_client().open(f"/api/v1{route}", method=method, headers=headers, **options)
        assert reply.status_code in status, reply.text
        return reply.json if reply.data else None

    def step(self):
        return run_next_audit(self.context, self.sandbox)

    def work(self):
        while self.step():
            pass

    def upload(self, name, files, **fields):
        parts = [(io.BytesIO(data), path) for path, data in files.items()]
        return self.call("POST", "/audits", data={"model": f"{self.team}-{name}", "file": parts, **fields})

    def audit(self, name, files, **fields):
        queued = self.upload(name, files, **fields)
        self.work()
        return self.call("GET", f"/audits/{queued['id']}")

    def promote(self, audit, alias="production"):
        self.call("PUT", f"/models/{audit['model']}/aliases/{alias}", json={"audit_id": audit["id"]})

    def set_policy(self, text):
        self.call("PUT", f"/policies/{self.team}-*", data=text)

    def start(self, token=None, **fields):
        return self.call("POST", "/reaudits", token, json={"models": [f"{self.team}-*"]} | fields)

    def reaudit(self, token=None, **fields):
        started = self.start(token, **fields)
        self.work()
        return self.call("GET", f"/reaudits/{started['id']}", token)

    def results(self, reaudit):
        return self.call("GET", f"/reaudits/{reaudit['id']}/results")["items"]

    def listen(self):
        hook = {"url": self.receiver.url, "events": EVENTS, "models": [f"{self.team}-*"]}
        self.hook = self.call("POST", "/webhooks", json=hook)["id"]

    def alerts(self):
        with self.context.database.read() as session:
            bodies = session.scalars(
                select(Delivery.body).filter_by(webhook_id=self.hook).order_by(Delivery.id)
            )
            return [(event["type"], event["data"]["audit_id"]) for event in map(json.loads, bodies)]

    def execute(self, statement):
        with self.context.database.write() as session:
            session.execute(statement)

    def rows(self):
        """All that is stored, but for reaudits themselves and the last use of tokens."""
        own = {"reaudits", "reaudit_items", "tokens"}
        with self.context.database.read() as session:
            kept = (table for name, table in Base.metadata.tables.items() if name not in own)
            return {table.name: sorted(map(repr, session.execute(select(table)))) for table in kept}

    def metrics(self):
        """Without the queue of webhooks, which nothing delivers here."""
        lines = self.app.test_client().get("/metrics").text.splitlines()
        return [line for line in lines if 'queue="webhooks"' not in line]


@pytest.fixture
def site(installation, sandbox, receiver):
    return Site(*installation, sandbox, receiver)


def changes(reaudit):
    return [(c["audit_id"], c["refs"], c["before"], c["after"]) for c in reaudit["changes"]]


def counts(reaudit):
    return {outcome: count for outcome, count in reaudit["counts"].items() if count}


def test_a_dry_run_changes_nothing_and_foretells_the_reaudit_which_alerts_only_on_changes(site):
    _, released, latest = (site.audit("a", sound(outputs=outputs)) for outputs in (9, 8, 4))
    large = site.audit("b", sound(outputs=8))
    for name in ("a", "only-pull-requests"):
        site.audit(name, sound(outputs=9), pull_request="true")
    for audit, alias in ((released, "production"), (released, "canary"), (large, "production")):
        site.promote(audit, alias)
    site.set_policy(SMALL)
    site.listen()
    expected = [
        (released["id"], ["canary", "production"], "pass", "fail"),
        (large["id"], ["latest", "production"], "pass", "fail"),
    ]

    before, metrics = site.rows(), site.metrics()
    dry = site.reaudit(models=f"{site.team.upper()}-*", dry_run=True)
    assert (site.rows(), site.metrics()) == (before, metrics)
    assert (dry["status"], dry["total"], dry["done"], changes(dry)) == ("done", 3, 3, expected)
    assert dry["changes"][0]["reason"] == (
        "policy.max-parameters: The model has 64 parameters, and the policy allows 40. "
        f"The policy has changed (stored for {site.team}-*)."
    )

    real = site.reaudit()
    assert (changes(real), site.metrics()) == (expected, metrics)
    old, same, new = (site.call("GET", f"/audits/{result['rerun_id']}") for result in site.results(real))
    assert [(a["rerun_of_id"], a["verdict"], a["analysis_reused"]) for a in (old, same, new)] == [
        (released["id"], "fail", True),
        (latest["id"], "pass", True),
        (large["id"], "fail", True),
    ]
    assert site.call("GET", f"/models/{latest['model']}")["latest"]["id"] == same["id"]
    assert site.call("GET", f"/audits/{released['id']}")["overturned"]
    assert site.alerts() == [
        (event, a["id"]) for a in (old, new) for event in ("gate.failed", "audit.completed")
    ]

    assert (counts(site.reaudit()), len(site.alerts())) == ({"unchanged": 3}, 4)
    site.set_policy(LAX)
    last = site.reaudit()
    recovered = last["changes"]
    assert recovered[0]["reason"].startswith("It no longer fails policy.max-parameters.")
    assert [audit_id for event, audit_id in site.alerts() if event == "gate.recovered"] == [
        recovered[1]["rerun_id"]
    ]
    assert site.audit("a", sound())["baseline_id"] == site.results(last)[1]["rerun_id"]


def test_an_old_release_keeps_its_baseline_and_is_not_measured_against_a_later_pin(site):
    site.set_policy("max_growth_percent = 20\nmax_shrink_percent = 20")
    first, released = (site.audit("a", sound(outputs=outputs)) for outputs in (10, 11))
    site.promote(released)
    grown = site.audit("a", sound(outputs=30))
    site.call("PATCH", f"/models/{grown['model']}", json={"pinned_audit_id": grown["id"]})
    reaudit = site.reaudit()
    assert changes(reaudit) == [(grown["id"], ["latest"], "fail", "pass")]
    reruns = [site.call("GET", f"/audits/{result['rerun_id']}") for result in site.results(reaudit)]
    assert [rerun["baseline_id"] for rerun in reruns] == [first["id"], grown["id"]]


def test_uploads_go_first_a_short_reaudit_waits_for_no_long_one_and_a_cancelled_one_stops(site):
    for name in "abcd":
        site.audit(name, sound())
    metrics, long = site.metrics(), site.start()
    assert (long["status"], long["done"], site.metrics()) == ("queued", 0, metrics)
    upload = site.upload("new", sound())
    site.step()
    assert site.call("GET", f"/audits/{upload['id']}")["verdict"] == "pass"
    assert site.call("GET", f"/reaudits/{long['id']}")["done"] == 0

    site.step()
    short = site.start(models=[f"{site.team}-d"], dry_run=True)
    site.step()
    assert [site.call("GET", f"/reaudits/{r['id']}")["status"] for r in (long, short)] == ["running", "done"]

    site.call("DELETE", f"/models/{site.team}-c")
    with site.context.database.write() as session:
        in_hand = claim_next(session, 60, ReauditItem)
    cancelled = site.call("POST", f"/reaudits/{long['id']}/cancel")
    assert (cancelled["status"], counts(cancelled)) == ("cancelled", {"unchanged": 1, "cancelled": 2})
    with pytest.raises(jobs.LeaseLost), site.context.database.write() as session:
        jobs.end(session, in_hand)
    assert not site.step()
    assert site.call("POST", f"/reaudits/{short['id']}/cancel")["status"] == "done"


def test_the_job_of_a_worker_that_died_is_taken_up_again_and_makes_one_rerun(site):
    audit, reaudit = site.audit("a", sound()), site.start()
    with site.context.database.write() as session:
        claim_next(session, -1, ReauditItem)
        assert audit_queue.count_due(session, 5) == 1
    site.work()
    assert counts(site.call("GET", f"/reaudits/{reaudit['id']}")) == {"unchanged": 1}
    assert site.call("GET", f"/models/{audit['model']}")["audit_count"] == 2


def test_an_upload_under_way_is_waited_for(site):
    upload, reaudit = site.upload("a", sound()), site.start()
    with site.context.database.write() as session:
        claim = claim_next(session, 60)
    site.step()
    assert site.results(reaudit)[0]["outcome"] == "waiting"
    with site.context.database.write() as session:
        audit_queue.end(session, claim, error="Its worker stopped responding.")
    site.execute(update(ReauditItem).filter_by(outcome="waiting").values(due_at=jobs.at_once()))
    site.work()
    assert changes(site.call("GET", f"/reaudits/{reaudit['id']}")) == [
        (upload["id"], ["latest"], None, "pass")
    ]


def test_after_an_upgrade_files_are_read_once_and_those_that_are_lost_overturn_nothing(site):
    audits = [site.audit(name, sound(layer=unique(name))) for name in ("kept", "dropped", "damaged")]
    dropped, damaged = (
        site.context.settings.data_dir / "blobs" / sha256[:2] / sha256
        for sha256 in (
            site.call("GET", f"/audits/{a['id']}/report")["files"][0]["sha256"] for a in audits[1:]
        )
    )
    dropped.unlink()
    damaged.chmod(0o600)
    damaged.write_bytes(b"short")
    # An upgrade changes the key under which an analysis is looked up.
    site.execute(update(StoredAnalysis).values(key=None))
    site.listen()

    def analyses():
        return len(site.rows()["analyses"])

    before = analyses()
    assert counts(site.reaudit(dry_run=True)) == {"unchanged": 1, "skipped": 1, "errored": 1}
    results = site.results(site.reaudit())
    assert analyses() == before + 1
    assert [(r["outcome"], r["before"], bool(r["rerun_id"])) for r in results] == [
        ("unchanged", "pass", True),
        ("skipped", "pass", False),
        ("errored", "pass", False),
    ]
    assert "no longer stored" in results[1]["reason"] and "damaged" in results[2]["reason"]
    assert site.alerts() == []


def test_a_worker_that_runs_out_of_time_does_not_overturn_a_pass(site):
    audit = site.audit("a", sound(layer=unique()))
    site.execute(update(StoredAnalysis).values(key=None))
    settings = site.context.settings.model_copy(update={"audit_seconds": 1e-6})
    site.context, site.sandbox = replace(site.context, settings=settings), Sandbox(settings)
    with closing(site.sandbox):
        (result,) = site.results(site.reaudit())
    assert (result["outcome"], "took longer" in result["reason"]) == ("errored", True)
    assert site.call("GET", f"/models/{audit['model']}")["latest"]["id"] == audit["id"]


def test_a_limited_token_reaudits_and_sees_only_its_models(site):
    own, _ = (site.audit(name, sound(outputs=8)) for name in ("own_a", "ownxa"))
    site.set_policy(SMALL)
    token, colleague, stranger = (site.new_token([f"{site.team}-{p}"]) for p in ("own_*", "own_*", "ownx*"))
    company, ours = site.reaudit(dry_run=True), site.reaudit(token, models=["*"])
    assert (company["total"], ours["total"], ours["changes"][0]["model"]) == (2, 1, own["model"])
    assert site.reaudit(models=[f"{site.team}-own_?"], dry_run=True)["total"] == 1
    assert [item["id"] for item in site.call("GET", "/reaudits", colleague)["items"]] == [ours["id"]]
    for who, reaudit in ((token, company), (stranger, ours)):
        for method, tail in (("GET", ""), ("GET", "/results"), ("POST", "/cancel")):
            site.call(method, f"/reaudits/{reaudit['id']}{tail}", who, status=[404])


def test_a_repeated_request_starts_one_reaudit_and_a_token_has_few_at_once(site):
    site.audit("a", sound())
    body, once = {"models": [f"{site.team}-*"], "dry_run": True}, {"Idempotency-Key": "once"}
    first, second = (site.call("POST", "/reaudits", json=body, headers=once) for _ in range(2))
    assert first["id"] == second["id"]
    site.call("POST", "/reaudits", json=body | {"dry_run": False}, headers=once, status=[422])
    for bad in ({}, {"models": []}, {"models": ["a b"]}, {"models": ["*"], "dry_run": "no"}):
        site.call("POST", "/reaudits", json=bad, status=[422])
    for _ in range(reaudits.MAX_UNFINISHED - 1):
        site.start(dry_run=True)
    site.call("POST", "/reaudits", json=body, status=[409])
    site.work()
    assert site.reaudit(models=["no-such-model"])["status"] == "done"


def test_gc_drops_reaudits_that_ended_long_ago_and_keeps_their_reruns(site):
    audit = site.audit("a", sound())
    old, recent, waiting = site.reaudit(), site.reaudit(), site.start()
    long_ago = now() - timedelta(days=31)
    site.execute(update(Reaudit).where(Reaudit.id >= old["id"]).values(created_at=long_ago))
    site.execute(update(ReauditItem).filter_by(reaudit_id=old["id"]).values(finished_at=long_ago))
    assert collect(site.context.database, site.context.blobs, timedelta(days=30), dry_run=False).reaudits == 1
    site.work()
    for reaudit, status in ((old, 404), (recent, 200), (waiting, 200)):
        site.call("GET", f"/reaudits/{reaudit['id']}", status=[status])
    assert len(site.call("GET", f"/models/{audit['model']}/history")["items"]) == 4
