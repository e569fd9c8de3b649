"""The gate's events, when audits end in another order than that of their uploads."""

import json

import pytest
from sqlalchemy import select

from store.database.tables import Delivery
from store.queues.webhooks import create_webhook
from tests.store.rows import add_audit, claim_next, end_audit
from workers.events import announce


@pytest.mark.parametrize(
    ("verdicts", "order", "expected"),
    [
        ("fail pass pass", "123", ["failed 1", "recovered 2"]),
        ("fail pass pass", "132", ["failed 1", "recovered 3"]),
        ("fail pass pass", "231", ["failed 1", "recovered 2"]),
        ("fail pass fail", "132", ["failed 1", "failed 3"]),
        ("fail pass fail", "231", ["failed 3", "failed 1"]),
        ("pass fail pass", "132", ["failed 2", "recovered 3"]),
        ("fail fail pass", "132", ["failed 1", "recovered 3", "failed 2"]),
    ],
)
def test_a_recovery_is_announced_once_and_never_on_a_failing_branch(
    database, settings, verdicts, order, expected
):
    with database.write() as session:
        create_webhook(session, "http://127.0.0.1/", ["gate.failed", "gate.recovered"])
        claims = {}
        for version, verdict in zip("123", verdicts.split(), strict=True):
            add_audit(session, version=version)
            claims[version] = claim_next(session, 300), verdict
    for version in order:
        with database.write() as session:
            announce(session, settings, end_audit(session, *claims[version]), [])
    with database.read() as session:
        events = [json.loads(body) for body in session.scalars(select(Delivery.body).order_by(Delivery.id))]
    assert [f"{e['type'].removeprefix('gate.')} {e['data']['version']}" for e in events] == expected
