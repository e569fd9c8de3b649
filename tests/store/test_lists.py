from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import insert, text, update

from store.database.paging import Window
from store.database.tables import Alias, Audit, Facet, Model, StoredAnalysis
from store.inventory.audits import AuditFilter, list_audits
from store.inventory.models import get_model, list_models
from store.inventory.references import resolve
from store.inventory.search import Search, search_models
from store.queues.backlog import job_backlog
from store.queues.submissions import find_baseline
from tests.store.rows import claim_next

START = datetime(2020, 1, 1, tzinfo=UTC)
FILTERS = [
    {},
    {"model": "m1"},
    {"model": "m1", "verdict": "fail"},
    {"model": "m1", "op": "Conv"},
    {"verdict": "fail"},
    {"status": "queued"},
    {"format": "gguf"},
    {"commit": "c7"},
    {"branch": "rare"},
    {"pull_request": True},
    {"architecture": "llama"},
    {"version": "7"},
    {"op": "Conv"},
    {"op": "Loop"},
    {"since": START + timedelta(days=9000)},
]
QUERIES = {
    **{str(f): lambda session, f=f: list_audits(session, AuditFilter(**f), Window(20)) for f in FILTERS},
    "inventory": lambda session: list_models(session, Window(5)),
    "baseline": lambda session: find_baseline(session, get_model(session, "m1"), "new"),
    "version": lambda session: resolve(session, "m1", "7"),
    "latest": lambda session: resolve(session, "m1", "latest"),
    "queue": lambda session: claim_next(session, 30),
    "backlog": lambda session: job_backlog(Audit, session),
}


def fill(session, first, last):
    """Audits with these ids, a hundred to a model. Only the very first uses Loop."""
    ids = range(first, last + 1)
    same = {"input_shapes": {}, "pull_request": False, "file_bytes": 1, "request_hash": "", "status": "done"}
    session.execute(insert(Model), [{"id": n // 100, "name": f"m{n // 100}"} for n in ids if n % 100 == 0])
    audits = [
        {"id": n, "model_id": (n + 99) // 100, "version": str(n), "commit": f"c{n}", "format": "onnx"}
        | {"verdict": "pass" if n % 4 else "fail", "created_at": START + timedelta(minutes=n), **same}
        for n in ids
    ]
    session.execute(insert(Audit), audits)
    session.execute(
        insert(Facet), [{"kind": "op", "value": "Conv" if n > 1 else "Loop", "audit_id": n} for n in ids]
    )
    session.execute(text("UPDATE models SET latest_audit_id = id * 100"))


def steps_of(database, query):
    """Instructions of SQLite's virtual machine: a measure of work that no other load disturbs."""
    steps = []
    with database.read() as session:
        connection = session.connection().connection.driver_connection
        connection.set_progress_handler(lambda: steps.append(1), 1)
        query(session)
        connection.set_progress_handler(None, 1)
    return len(steps)


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
def test_no_list_does_more_work_in_a_larger_store(database):
    work = []
    for first, last in ((1, 1000), (1001, 5000)):
        with database.write() as session:
            fill(session, first, last)
        work.append({name: steps_of(database, query) for name, query in QUERIES.items()})
    small, large = work
    assert {name: (small[name], large[name]) for name in QUERIES if large[name] > 1.5 * small[name]} == {}


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
def test_the_filter_by_standing_does_work_in_proportion_to_the_aliases(database):
    def unchecked(session):
        wanted = Search(standing="unchecked")
        assert search_models(session, wanted, "uploaded", descending=True, rows=slice(0, 5))[0]

    work = []
    for first, last in ((1, 1000), (1001, 5000)):
        with database.write() as session:
            fill(session, first, last)
            session.add(StoredAnalysis(id=first, analyser="older", document=b""))
            session.execute(update(Audit).values(analysis_id=first, policy={"text": None}))
            moved = {"name": "production", "moved_by": "", "moved_at": START}
            latest = range(first + 99, last + 1, 100)
            session.execute(insert(Alias), [{"model_id": n // 100, "audit_id": n, **moved} for n in latest])
        work.append(steps_of(database, unchecked))
    assert work[1] < 6 * work[0]
