import pytest

from store.queues import comparisons
from tests.store.rows import add_audit, add_result, claim_next


def test_one_model_cannot_fill_the_queue_and_audits_do_not_wait_in_it(database):
    with database.write() as session:
        other, *audits = (add_result(session, model) for model in ("other", *["m"] * 5))
        for before, after in [(a, b) for a in audits for b in audits if a is not b] * 2:
            comparisons.ask(session, before, after)
        assert comparisons.count_due(session, 100) == comparisons.MAX_WAITING
        with pytest.raises(comparisons.QueueFull):
            comparisons.ask(session, other, audits[0])
        comparisons.ask(session, audits[0], other)
        waiting = add_audit(session)
        assert claim_next(session, 30).id == waiting.id
