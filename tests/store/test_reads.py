from datetime import timedelta

from sqlalchemy import select

from store import reads
from store.tables import TensorRead
from tests.store.rows import add_audit


def test_equal_requests_share_a_read_unless_it_failed_or_was_abandoned(database):
    with database.write() as session:
        audit_id = add_audit(session).id
        first = reads.ask(session, audit_id, "w", 5)
        assert reads.claim_next(session) is reads.ask(session, audit_id, "w", 5) is first
        assert (reads.claim_next(session), reads.count_due(session, 9)) == (None, 0)

        first.created_at -= reads.LIFETIME
        second = reads.ask(session, audit_id, "w", 5)
        reads.end(session, second.id, None, "It took too long.")
        third = reads.ask(session, audit_id, "w", 5)
        first.created_at -= timedelta(hours=1)
        reads.end(session, third.id, {"values": [1]}, None)
        assert reads.ask(session, audit_id, "w", 5).answer == {"values": [1]}
        assert list(session.scalars(select(TensorRead).order_by(TensorRead.id))) == [second, third]
