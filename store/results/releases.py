"""Which models a release of a runtime loads: their latest audits, and those that aliases point to."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import (
    ColumnElement,
    Select,
    Subquery,
    and_,
    case,
    exists,
    func,
    literal,
    null,
    or_,
    select,
    union_all,
)
from sqlalchemy.orm import Session, aliased

from audit.report import BUNDLE, RunsOn
from audit.targets import Target, numbers, parse_targets
from parsers.runtimes import RUNTIMES
from store.database.paging import Page, Window, fetch_page
from store.database.tables import Alias, Audit, Facet, Model, ReleaseRange
from store.errors import Invalid
from store.results.analyses import load_analysis

Outcome = Literal["loads", "unknown", "refused"]
OUTCOMES: tuple[Outcome, ...] = ("loads", "unknown", "refused")
"""A model's is the last of those that its versions have."""
_RERUN = "Run the audit again."


@dataclass(frozen=True, slots=True)
class VersionOutcome:
    audit: Audit
    latest: bool
    aliases: list[str]
    outcome: Outcome
    reason: str | None


@dataclass(frozen=True, slots=True)
class Question:
    target: Target
    alias: str | None = None
    """Ask only about the versions that have it."""


def known_targets(texts: Iterable[str], field: str = "target") -> tuple[Target, ...]:
    try:
        return parse_targets(texts)
    except ValueError as error:
        raise Invalid(field, str(error)) from None


def _rank(release: str) -> int:
    major, minor, patch = (*numbers(release), 0, 0)[:3]
    return (major * 10_000 + minor) * 10_000 + patch


def range_rows(runs_on: Iterable[RunsOn]) -> Iterator[dict[str, object]]:
    for entry in runs_on:
        for span in entry["ranges"]:
            yield {
                "runtime": entry["runtime"],
                "first_rank": _rank(span["first"]),
                "last_rank": _rank(span["last"]),
                "reason": "; ".join(span["reasons"]) or None,
            }


def _versions(alias: str | None) -> Subquery:
    """An alias stays on the audit that was promoted, and a rerun of that may know more."""
    promoted = aliased(Audit)
    rerun = select(promoted.superseded_by_id).where(promoted.id == Alias.audit_id).scalar_subquery()
    audit_id = func.coalesce(rerun, Alias.audit_id).label("audit_id")
    named = select(Alias.model_id, audit_id, Alias.name.label("alias"))
    if alias:
        return named.where(Alias.name == alias).subquery()
    return union_all(named, select(Model.id, Model.latest_audit_id, null())).subquery()


def _in_range(column: Any, audit_id: ColumnElement[int], target: Target) -> ColumnElement[Any]:
    rank = _rank(target.release())
    holds = and_(ReleaseRange.first_rank <= rank, ReleaseRange.last_rank >= rank)
    own = and_(ReleaseRange.audit_id == audit_id, ReleaseRange.runtime == target.runtime)
    return select(column).where(own, holds).scalar_subquery()


def _grade(audit_id: ColumnElement[int], target: Target) -> ColumnElement[int]:
    """A position in OUTCOMES. Null if the runtime does not read the audit's format."""
    audit, formats = aliased(Audit), RUNTIMES[target.runtime].formats
    of_parts = and_(Facet.audit_id == audit.id, Facet.kind == "part_format")
    # A part that could not be read has no format, and older bundles did not list theirs.
    in_bundle = or_(exists().where(of_parts, Facet.value.in_([*formats, ""])), ~exists().where(of_parts))
    may_read = or_(audit.format.is_(None), audit.format.in_(formats), and_(audit.format == BUNDLE, in_bundle))
    refused = ReleaseRange.reason.is_not(None)
    known = case((refused, OUTCOMES.index("refused")), else_=OUTCOMES.index("loads"))
    unknown = select(literal(OUTCOMES.index("unknown"))).where(audit.id == audit_id, may_read)
    return func.coalesce(_in_range(known, audit_id, target), unknown.scalar_subquery())


def _graded_models(question: Question) -> Subquery:
    versions = _versions(question.alias)
    worst = func.max(_grade(versions.c.audit_id, question.target)).label("grade")
    return select(versions.c.model_id, worst).group_by(versions.c.model_id).subquery()


def models_with(question: Question, outcome: Outcome | None) -> Select[int]:
    """Their ids, as a subquery. With no outcome, all that are not known to load."""
    outcomes = [outcome] if outcome else OUTCOMES[1:]
    graded = _graded_models(question)
    return select(graded.c.model_id).where(graded.c.grade.in_(list(map(OUTCOMES.index, outcomes))))


def list_models(session: Session, question: Question, outcome: Outcome | None, window: Window) -> Page[Model]:
    return fetch_page(
        session, select(Model).where(Model.id.in_(models_with(question, outcome))), Model.id, window
    )


def count_outcomes(session: Session, question: Question) -> dict[Outcome, int]:
    graded = _graded_models(question)
    query = select(graded.c.grade, func.count(Model.id)).join(Model, Model.id == graded.c.model_id)
    counts = dict(session.execute(query.group_by(graded.c.grade)).all())
    return {outcome: counts.get(grade, 0) for grade, outcome in enumerate(OUTCOMES)}


def _why_unknown(session: Session, audit: Audit, target: Target) -> str:
    if audit.analysis_id is None:
        return (
            f"The audit could not be finished. {_RERUN}" if audit.ended else f"The audit is {audit.status}."
        )
    analysis = load_analysis(session, audit.analysis_id, tensors=False)
    if "runs_on" not in analysis and audit.format:
        return f"It was audited before its needs were kept. {_RERUN}"
    if (runs_on := analysis.get("runs_on")) is not None:
        rank = _rank(target.release())
        spans = (span for entry in runs_on if entry["runtime"] == target.runtime for span in entry["ranges"])
        if not any(_rank(span["first"]) <= rank <= _rank(span["last"]) for span in spans):
            return f"This release was added after the audit. {_RERUN}"
    return "The model is broken, or too little of it could be checked."


def version_outcomes(
    session: Session, question: Question, model_ids: Collection[int]
) -> dict[int, list[VersionOutcome]]:
    """By model id, the worst first. Versions in a format that the runtime does not read are left out."""
    versions, target = _versions(question.alias), question.target
    audit_id = versions.c.audit_id
    query = select(
        Audit, versions.c.alias, _grade(audit_id, target), _in_range(ReleaseRange.reason, audit_id, target)
    )
    rows = session.execute(
        query.join(versions, Audit.id == audit_id).where(versions.c.model_id.in_(model_ids))
    )
    names: dict[tuple[Audit, int, str | None], list[str | None]] = {}
    for audit, alias, grade, reason in rows:
        if grade is not None:
            names.setdefault((audit, grade, reason), []).append(alias)
    found: dict[int, list[VersionOutcome]] = {model_id: [] for model_id in model_ids}
    for (audit, grade, reason), own in sorted(names.items(), key=lambda item: (-item[0][1], -item[0][0].id)):
        outcome = OUTCOMES[grade]
        why = _why_unknown(session, audit, target) if outcome == "unknown" else reason
        found[audit.model_id].append(
            VersionOutcome(audit, None in own, sorted(filter(None, own)), outcome, why)
        )
    return found
