"""Which job gets a free slot of a worker."""

from contextlib import ExitStack

import pytest

from store.database.tables import Audit, ReauditItem
from store.queues import jobs, reaudits
from tests.faults.holding import held_audit, linux_only
from tests.faults.ledger import Ledger, broken_model
from tests.servers import Receiver
from tests.store.conftest import database, settings  # noqa: F401
from tests.store.rows import add_audit, add_result
from workers.slots import Slots

LARGE = 2**16


class Worker:
    """Claims as a worker's threads do, and holds each job until it is told to finish it."""

    def __init__(self, store, slots):
        self.database, self.slots, self.running = store, slots, {}

    def queue(self, *names, add=add_audit):
        with self.database.write() as session:
            for name in names:
                add(session, name).file_bytes = LARGE if "large" in name else LARGE - 1

    def reaudit(self, *names):
        self.queue(*names, add=add_result)
        with self.database.write() as session:
            reaudits.start(session, list(names), reaudits.find_uploads(session, names), dry_run=True)

    def take(self, tables=(Audit, ReauditItem)):
        for table in tables:
            held = ExitStack()
            if claim := held.enter_context(self.slots.claim_next(self.database, table)):
                with self.database.read() as session:
                    job = session.get(table, claim.id)
                    name = (job if table is Audit else job.audit).model.name
                self.running[name] = claim, held
                return name
        return None

    def finish(self, name):
        claim, held = self.running.pop(name)
        with held, self.database.write() as session:
            jobs.end(session, claim)


@pytest.fixture
def worker(database, settings):  # noqa: F811
    def with_slots(count):
        changed = settings.model_copy(update={"audit_concurrency": count, "large_audit_bytes": LARGE})
        return Worker(database, Slots(changed))

    return with_slots


@pytest.mark.parametrize("count", [2, 8])
def test_large_audits_get_all_slots_but_one_and_small_ones_any(worker, count):
    one, large = worker(count), [f"large{number}" for number in range(count + 1)]
    one.queue(*large)
    assert [one.take() for _ in range(count)] == [*large[: count - 1], None]
    one.queue("small0", "small1")
    assert one.take() == "small0"
    # A large one keeps its place ahead of later small ones, so it cannot starve.
    one.finish(large[0])
    assert one.take() == large[count - 1]
    one.finish("small0")
    assert one.take() == "small1"
    assert worker(count).take() == large[count]


def test_a_worker_with_one_slot_takes_audits_in_order(worker):
    one, names = worker(1), ["large0", "large1", "small", "large2"]
    one.queue(*names)
    for name in names:
        assert one.take() == name
        one.finish(name)


def test_large_jobs_of_reaudits_count_too_and_never_pass_a_large_upload(worker):
    one = worker(2)
    one.reaudit("old-large0", "old-large1", "old-small")
    assert [one.take(), one.take()] == ["old-large0", "old-small"]
    one.finish("old-small")
    one.queue("large", "small")
    assert [one.take(), one.take()] == ["small", None]
    one.finish("old-large0")
    assert [one.take([ReauditItem]), one.take()] == [None, "large"]
    one.finish("large")
    assert one.take() == "old-large1"


def test_a_large_job_that_fails_frees_its_slot(worker):
    one = worker(2)
    one.queue("large0", "large1")
    with pytest.raises(OSError), one.slots.claim_next(one.database, Audit):
        raise OSError
    assert one.take() == "large1"


@linux_only
def test_a_small_upload_is_audited_while_large_ones_wait(new_service, tmp_path):
    with new_service(tmp_path, large_audit_bytes=LARGE) as service, Receiver() as receiver:
        ledger = Ledger(service, receiver)
        with held_audit(ledger, padding=LARGE) as held:
            waiting = [ledger.upload(broken_model(padding=LARGE)) for _ in range(2)]
            assert ledger.ended(ledger.upload())["status"] == "done"
            assert [ledger.now(one)["status"] for one in (held, *waiting)] == ["running", "queued", "queued"]
        ledger.settle()
