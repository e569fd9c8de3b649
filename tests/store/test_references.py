"""What a version, `latest` and an alias stand for, among pull requests and reruns."""

from contextlib import closing
from datetime import timedelta
from itertools import product

import pytest
from alembic import command
from sqlalchemy import select, text, update

from audit.version import ANALYSER
from audit.waivers import Waiver
from store.database.columns import now
from store.database.connection import Database
from store.database.paging import Window
from store.database.schema import alembic_config, migrate
from store.database.tables import Audit, Model, StoredAnalysis
from store.errors import Conflict, Invalid, NotFound
from store.inventory import aliases, policies, search, waivers
from store.inventory.applied_policy import applied_policy
from store.inventory.audits import compared_with
from store.inventory.models import get_model
from store.inventory.references import resolve
from store.inventory.standing import standings_of
from store.inventory.versions import list_versions
from store.queues import audit_queue
from tests.store.rows import add_audit, add_result, claim_next, end_audit


@pytest.fixture
def session(database):
    with database.write() as session:
        yield session


def rerun(session, audit, verdict):
    return add_result(session, audit.model.name, verdict, version=audit.version, rerun_of_id=audit.id)


def promote(session, audit, alias="production"):
    aliases.promote(session, audit.model, alias, audit.id)


def found(session, **wanted):
    audits, count = search.search_models(
        session, search.Search(**wanted), "name", descending=False, rows=slice(0, 50)
    )
    assert count == len(audits)
    return [audit.model.name for audit in audits]


def test_a_pull_request_stands_for_no_release(session):
    early = add_result(session, verdict="fail", pull_request=True)
    first = add_result(session)
    same, numbered = (add_result(session, verdict="fail", version=v, pull_request=True) for v in ("1", "500"))
    add_result(session, "proposed", "fail", pull_request=True)
    model = get_model(session, "m")
    assert (early.version, first.version, model.latest_audit_id) == ("1", "1", first.id)
    assert resolve(session, "m", "1") is resolve(session, "m", "latest") is first
    with pytest.raises(NotFound, match=f"audit {numbered.id} of it is from a pull request"):
        resolve(session, "m", "500")
    assert (same.baseline_id, compared_with(session, first)) == (first.id, None)

    totals = search.totals(session)
    assert (totals.models, totals.failing, totals.passing) == (2, 0, 1)
    assert [found(session, verdict=v) for v in ("fail", "pass", "unreleased")] == [[], ["m"], ["proposed"]]
    assert found(session, q="prop") == ["proposed"]

    second = add_result(session)
    same.file_bytes = numbered.file_bytes = 99
    assert (second.version, search.recent_sizes(session, model.id, 12)) == ("2", [1, 1])
    for window in (Window(1), Window(9)):
        assert list_versions(session, model.id, window).items[0].bytes_before == 1


def test_the_last_run_decides_what_a_version_and_latest_are_while_an_alias_stays(session):
    old, new = add_result(session), add_result(session)
    promote(session, new)

    def refs():
        return [resolve(session, "m", ref) for ref in ("2", "latest", "production")]

    failed = rerun(session, new, "fail")
    assert (refs(), new.superseded_by_id, new.overturned) == ([failed, old, new], failed.id, True)
    with pytest.raises(Conflict, match=f"run again .audit {failed.id}"):
        promote(session, new, "staging")
    assert add_result(session, verdict="fail").baseline_id == old.id

    passed = rerun(session, new, "pass")
    assert refs() == [passed, passed, new]
    marks = [(audit.superseded_by_id, audit.overturned) for audit in (old, new, failed, passed)]
    assert marks == [(None, False), (passed.id, False), (passed.id, False), (None, False)]
    promote(session, new, "staging")

    add_audit(session, version="2", rerun_of_id=new.id)
    audit_queue.end(session, claim_next(session, 30), error="No disk.")
    assert refs() == [passed, passed, new]


def test_a_rerun_that_ends_before_the_first_run_overturns_it_too(session):
    first = add_audit(session)
    add_audit(session, version="1", rerun_of_id=first.id)
    claims = [claim_next(session, 30) for _ in range(2)]
    assert resolve(session, "m", "1").verdict is None
    failed = end_audit(session, claims[1], "fail")
    assert end_audit(session, claims[0], "pass").overturned
    assert resolve(session, "m", "1") is failed


def test_promoting_a_rerun_of_what_is_there_adds_no_step_to_roll_back(session):
    old, new = add_result(session), add_result(session)
    again = rerun(session, new, "pass")
    for audit in (old, new, again):
        promote(session, audit)
    # gc spares this one's files.
    assert aliases.get_alias(session, new.model, "production").rollback_audit_id == old.id
    promote(session, add_result(session))
    assert [aliases.roll_back(session, new.model, "production").audit for _ in range(2)] == [again, old]


def test_a_rollback_to_an_overturned_pass_and_an_upload_under_an_alias_are_refused(session):
    old, new = add_result(session), add_result(session)
    for audit in (old, new):
        promote(session, audit)
    rerun(session, old, "fail")
    with pytest.raises(Conflict, match="cannot be rolled back"):
        aliases.roll_back(session, new.model, "production")
    with pytest.raises(Invalid, match="production is an alias of m"):
        add_audit(session, version="production")
    add_result(session, version="production", pull_request=True)
    assert resolve(session, "m", "production") is new


def test_an_alias_passes_only_while_all_that_judged_it_is_unchanged(session):
    names = ("calm", "expired", "overturned", "policy", "rechecked", "revoked", "upgraded")
    audits = {name: add_result(session, name) for name in names}
    for audit in audits.values():
        promote(session, audit)
    add_result(session, "unpromoted")
    promote(session, add_result(session, "overturned"), "staging")
    rerun(session, audits["overturned"], "fail")
    audits["policy"].model.policy = "max_opset = 9"
    old = StoredAnalysis.id.in_([audits[name].analysis_id for name in ("upgraded", "rechecked")])
    session.execute(update(StoredAnalysis).where(old).values(analyser=f"not {ANALYSER}"))
    rerun(session, audits["rechecked"], "pass")
    today = now().date()
    for name, until in (("calm", today), ("expired", today - timedelta(days=1)), ("revoked", None)):
        audits[name].waived, audits[name].started_at = 1, now() - timedelta(days=1)
        waiver = waivers.add_waiver(session, name, Waiver("weights.nan", None, "Known", until))
    waivers.revoke_waiver(session, "revoked", waiver.id)

    said = {name: standings_of(session, audit.model)[0].reason for name, audit in audits.items()}
    assert {name: " ".join(reason.split()[:3]) for name, reason in said.items()} == {
        "calm": "Version 1 passes",
        "expired": "A waiver has",
        "overturned": "Version 1 failed",
        "policy": "The policy has",
        "rechecked": "Version 1 passes",
        "revoked": "A waiver has",
        "upgraded": "Weighbridge's rules have",
    }
    assert found(session, alias="production") == list(names)
    assert found(session, standing="fail") == found(session, alias="staging") == ["overturned"]
    assert found(session, alias="staging", standing="fail") == []
    assert found(session, alias="production", standing="pass") == ["calm", "rechecked"]
    assert found(session, standing="unchecked") == ["expired", "policy", "revoked", "upgraded"]
    totals = search.totals(session)
    assert (totals.aliased, totals.overturned) == (7, 1)


def test_a_patterns_policy_leaves_an_alias_unchecked_if_it_applies_or_voids_a_teams_waiver(session):
    for name in ("own", "plain", "waived"):
        audit = add_result(session, name)
        promote(session, audit)
        if name != "plain":
            audit.model.policy = "max_opset = 9"
            audit.policy = audit.policy | {"text": audit.model.policy}
    audit.waived = 1
    waivers.add_waiver(session, "waived", Waiver("weights.nan", None, "Known", None)).by_team = True
    assert found(session, standing="unchecked") == []
    policies.set_pattern_policy(
        session, policies.lock_pattern_policy(session, "*", create=True), "max_opset = 8"
    )
    assert found(session, standing="unchecked") == ["plain", "waived"]


def test_the_filter_by_standing_knows_which_policy_applies_to_each_model(session):
    patterns = {"Prod-*": "max_opset = 1", "prod-?": "max_opset = 2", "a_b*": "max_opset = 3"}
    for pattern, rules in patterns.items():
        locked = policies.lock_pattern_policy(session, pattern, create=True)
        policies.set_pattern_policy(session, locked, rules)
    owners = [(None, False), ("max_opset = 4", False), ("max_opset = 4", True)]
    audits = [add_result(session, name) for name in ("PROD-a", "prod-ab", "a_b", "axb")]
    for audit in audits:
        promote(session, audit)
    for (own, by_team), uploaded in product(owners, (None, "max_opset = 5")):
        for audit in audits:
            audit.model.policy, audit.model.policy_by_team, audit.uploaded_policy = own, by_team, uploaded
            audit.policy = audit.policy | {"text": applied_policy(session, audit.model, uploaded).text}
        assert len(found(session, standing="pass")) == len(audits)
        audits[0].policy = audits[0].policy | {"text": None}
        assert found(session, standing="unchecked") == ["PROD-a"]


def test_an_upgrade_sets_pull_requests_apart_and_marks_overturned_passes(settings):
    # Model, version, pull request, verdict, rerun of. The ids count from 1.
    stored = [
        (1, "7", False, "pass", None),
        (1, "8", False, "pass", None),
        (1, "500", True, "fail", None),
        (1, "7", False, "pass", 1),
        (1, "7", False, "fail", 1),
        (1, "7", False, None, 1),
        (2, "1", True, "fail", None),
        (2, "1", True, "pass", 7),
    ]
    fields = ("model", "version", "pull_request", "verdict", "rerun")
    with closing(Database(settings)) as database:
        with database.writer.begin() as connection:
            command.upgrade(alembic_config(connection), "0001")
            for row in ("1, 'a', 6, 500", "2, 'b', 2, 1"):
                columns = "id, name, audit_count, last_number, created_at"
                connection.execute(text(f"INSERT INTO models ({columns}) VALUES ({row}, '2026-01-01')"))
            audit = text(
                "INSERT INTO audits (model_id, version, pull_request, verdict, rerun_of_id, input_shapes, "
                "file_bytes, request_hash, created_at, status, attempts) VALUES "
                "(:model, :version, :pull_request, :verdict, :rerun, '{}', 1, '', '2026-01-01', 'done', 1)"
            )
            connection.execute(audit, [dict(zip(fields, row, strict=True)) for row in stored])
            connection.execute(text("UPDATE models SET latest_audit_id = CASE id WHEN 1 THEN 3 ELSE 8 END"))
        migrate(database)
        with database.read() as session:
            models = session.execute(select(Model.latest_audit_id, Model.last_number).order_by(Model.id))
            assert models.all() == [(2, 8), (8, 0)]
            marked = select(Audit.id, Audit.superseded_by_id, Audit.overturned).order_by(Audit.id)
            rows = session.execute(marked.where(Audit.superseded_by_id.is_not(None) | Audit.overturned))
            assert rows.all() == [(1, 5, True), (4, 5, True), (7, 8, False)]
