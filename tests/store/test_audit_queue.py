from concurrent.futures import ThreadPoolExecutor

import pytest

from store.queues import audit_queue
from store.queues.jobs import LeaseLost
from store.queues.submissions import find_baseline
from tests.store.rows import add_audit, add_result, claim_next


def test_each_audit_is_claimed_once(database):
    with database.write() as session:
        ids = [add_audit(session).id for _ in range(20)]

    def claim(_):
        with database.write() as session:
            return claim_next(session, 300)

    with ThreadPoolExecutor(6) as pool:
        claims = list(pool.map(claim, range(30)))
    assert sorted(claim.id for claim in claims if claim) == ids


def test_a_worker_that_lost_its_lease_cannot_end_the_audit(database):
    with database.write() as session:
        add_audit(session)
        stale, current = claim_next(session, -1), claim_next(session, 300)
        with pytest.raises(LeaseLost):
            audit_queue.end(session, stale)
        assert audit_queue.end(session, current).attempts == 2
        with pytest.raises(LeaseLost):
            audit_queue.end(session, current)


def test_the_baseline_is_the_last_pass_of_another_version_on_the_default_branch(database):
    with database.write() as session:
        unbranched, on_main = add_result(session), add_result(session, branch="main")
        on_trunk = add_result(session, branch="trunk")
        add_result(session, branch="main", verdict="fail")
        add_result(session, branch="main", pull_request=True)
        model = on_main.model
        assert find_baseline(session, model, "next") is on_main
        assert find_baseline(session, model, on_main.version) is unbranched
        model.default_branch = "trunk"
        assert find_baseline(session, model, "next") is on_trunk
        model.pinned_audit_id = unbranched.id
        assert find_baseline(session, model, "next") is unbranched
