"""How the audit of each alias stands under today's rules.

Nothing is judged here. A pass stands while all that its last run was judged by is as it was.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Any, Literal

from sqlalchemy import ColumnElement, Row, case, func, select
from sqlalchemy.orm import Session, aliased

from audit.policy import PolicyError, parse_policy
from audit.version import ANALYSER
from store.database.bulk import among, ids_by_label
from store.database.columns import now
from store.database.tables import Alias, Audit, Model, StoredAnalysis, StoredWaiver
from store.inventory.applied_policy import Applied, applied_text, read_policies
from store.inventory.waivers import status_of

State = Literal["pass", "fail", "unchecked"]
_Run = Row[*tuple[Any, ...]]


@dataclass(frozen=True, slots=True)
class Standing:
    model_id: int
    alias: str
    audit_id: int
    version: str
    upload_id: int
    last_run_id: int
    """The last run of the audit's files that has a verdict."""
    state: State
    reason: str


def standings_of(session: Session, model: Model) -> list[Standing]:
    return standings(session, Alias.model_id == model.id)


def standings_by_model(session: Session, model_ids: Collection[int]) -> dict[int, list[Standing]]:
    found: dict[int, list[Standing]] = {model_id: [] for model_id in model_ids}
    for standing in standings(session, Alias.model_id.in_(model_ids)):
        found[standing.model_id].append(standing)
    return found


def standings(session: Session, *wanted: ColumnElement[bool]) -> list[Standing]:
    """Of the aliases that meet the conditions, in the order of their names."""
    last = aliased(Audit)
    rows = session.execute(
        select(Alias.name, Alias.audit_id, Audit.version, Audit.overturned, Model, StoredAnalysis.analyser)
        .add_columns(last.id, last.rerun_of_id, last.policy, last.uploaded_policy)
        .add_columns(last.waived, last.started_at)
        .select_from(Alias)
        .join(Model, Model.id == Alias.model_id)
        .join(Audit, Audit.id == Alias.audit_id)
        .join(last, last.id == func.coalesce(Audit.superseded_by_id, Audit.id))
        .join(StoredAnalysis, StoredAnalysis.id == last.analysis_id)
        .where(*wanted)
    ).all()
    waivers: dict[int, list[StoredWaiver]] = defaultdict(list)
    if waived := {row.Model.id for row in rows if row.waived}:
        for waiver in session.scalars(select(StoredWaiver).where(StoredWaiver.model_id.in_(waived))):
            waivers[waiver.model_id].append(waiver)
    found, applied = [], read_policies(session)
    for row in sorted(rows, key=lambda row: row.name):
        model = row.Model
        state, reason = _state_of(row, applied(model, row.uploaded_policy), waivers[model.id])
        upload = row.rerun_of_id or row.id
        found.append(Standing(model.id, row.name, row.audit_id, row.version, upload, row.id, state, reason))
    return found


def models_standing(session: Session, state: str, *wanted: ColumnElement[bool]) -> set[int]:
    """The models with an alias that meets the conditions and stands so. The database does what it can.

    Each alias has a subquery of look-ups by id: for a join, PostgreSQL reads every audit.
    """
    audit, last = Audit.__table__.alias(), Audit.__table__.alias()
    model, analysis = Model.__table__, StoredAnalysis.__table__
    judged_by = last.c.policy["text"].as_string()
    known = case(
        (audit.c.overturned, "fail"),
        (analysis.c.analyser != ANALYSER, "unchecked"),
        (judged_by.is_distinct_from(applied_text(session, last.c.uploaded_policy)), "unchecked"),
        (last.c.waived > 0, "waived"),
        else_="pass",
    )
    runs = audit.join(last, last.c.id == func.coalesce(audit.c.superseded_by_id, audit.c.id))
    sources = runs.join(analysis, analysis.c.id == last.c.analysis_id).join(
        model, model.c.id == audit.c.model_id
    )
    own = select(known).select_from(sources).where(audit.c.id == Alias.audit_id).scalar_subquery()
    by_state = ids_by_label(session, select(Alias.model_id, own).where(*wanted))
    waived, found = by_state.pop("waived", None), by_state[state]
    if waived:
        doubtful = standings(session, *wanted, among(Alias.model_id, waived))
        found.update(standing.model_id for standing in doubtful if standing.state == state)
    return found


def _state_of(run: _Run, policy: Applied, waivers: Sequence[StoredWaiver]) -> tuple[State, str]:
    if run.overturned:
        return "fail", f"Version {run.version} failed when it was run again, in audit {run.id}."
    if policy.text != run.policy["text"]:
        change = "The policy has changed"
    elif run.waived and _has_lost_waiver(run, policy, waivers):
        change = "A waiver has ended"
    elif run.analyser != ANALYSER:
        change = "Weighbridge's rules have changed"
    else:
        return "pass", f"Version {run.version} passes today's rules."
    return "unchecked", f"{change} since version {run.version} was last judged."


def _has_lost_waiver(run: _Run, policy: Applied, waivers: Sequence[StoredWaiver]) -> bool:
    judged_at = run.started_at
    if any(waiver.revoked_at and waiver.revoked_at >= judged_at for waiver in waivers):
        return True
    kept = [waiver for waiver in waivers if not waiver.revoked_at]
    # A team's waivers stop counting when the model comes under a pattern.
    of_team = any(waiver.by_team and status_of(waiver) == "active" for waiver in kept)
    if of_team and policy.covered_by and "team-waivers" not in run.policy.get("ignored", ()):
        return True
    last_days = (*_last_days(policy.text), *(waiver.until for waiver in kept))
    return any(day and judged_at.date() <= day < now().date() for day in last_days)


@lru_cache(64)
def _last_days(policy: str | None) -> tuple[date | None, ...]:
    """Of the policy's own waivers."""
    try:
        return tuple(waiver.until for waiver in parse_policy(policy or "", "").waivers)
    except PolicyError:
        # An earlier release may have accepted it. Its audits are unchecked in any case.
        return ()
