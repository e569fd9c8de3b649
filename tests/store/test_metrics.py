from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import func, select

from store.database.columns import now
from store.database.tables import Audit, MetricCount
from store.queues import deliveries, metrics, webhooks
from store.queues.backlog import Backlog, delivery_backlog, job_backlog
from tests.store.rows import add_audit, add_result, claim_next


def test_totals_are_exact_and_rows_few_however_many_count_at_once(database, monkeypatch):
    monkeypatch.setattr(metrics, "FOLD_EVERY", 10)
    end = now()
    audit = Audit(
        verdict="fail",
        created_at=end - timedelta(seconds=20),
        started_at=end - timedelta(seconds=0.25),
        finished_at=end,
    )

    def count(_):
        with database.write() as session:
            metrics.count_audit(session, audit)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(60)))
    with database.read() as session:
        assert metrics.totals(session) == {
            ("audits", "fail"): metrics.Total(60, 0),
            ("audit_seconds", "0.25"): metrics.Total(60, 15),
            ("verdict_seconds", "30"): metrics.Total(60, 1200),
        }
        assert session.scalar(select(func.count(MetricCount.id))) < 60


def test_the_backlog_tells_due_work_from_work_that_is_held(database):
    with database.write() as session:
        assert job_backlog(Audit, session) == delivery_backlog(session) == Backlog(0, 0, 0)
        add_result(session)
        running, waiting, _ = (add_audit(session) for _ in range(3))
        claim_next(session, 600)
        running.created_at, waiting.created_at = now() - timedelta(hours=9), now() - timedelta(hours=1)
        webhook = webhooks.create_webhook(session, "http://127.0.0.1/", ["gate.failed"])
        late, later = (deliveries.add_delivery(session, webhook, "gate.failed", "", None) for _ in range(2))
        late.created_at, late.due_at = now() - timedelta(hours=9), now() - timedelta(hours=2)
        later.due_at = now() + timedelta(hours=1)
    with database.read() as session:
        assert job_backlog(Audit, session) == Backlog(2, 1, pytest.approx(3600, abs=300))
        assert delivery_backlog(session) == Backlog(1, 1, pytest.approx(7200, abs=300))
