"""Which models a release of a runtime loads: their latest audits, and those that aliases point to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import ColumnElement, Subquery, and_, case, exists, func, null, or_, select, union_all
from sqlalchemy.orm import Session

from audit.report import BUNDLE, RunsOn
from audit.targets import Target, numbers, parse_targets
from parsers.runtimes import RUNTIMES
from store.database.bulk import among, ids_by_label
from store.database.paging import Page, Window, fetch_page
from store.database.tables import Alias, Audit, Facet, Model, ReleaseRange
from store.errors import Invalid
from store.results.analyses import load_analysis

Outcome = Literal["loads", "unknown", "refused"]
OUTCOMES: tuple[Outcome, ...] = ("loads", "unknown", "refused")
"""A model's is the last of those that its versions have."""
_RERUN = "Run the audit again."
# The plain tables have no visibility filter. They are reached only from models and aliases, which have one.
_AUDIT, _FACET, _RANGE = (table.__table__.alias().c for table in (Audit, Facet, ReleaseRange))


@dataclass(frozen=True, slots=True)
class VersionOutcome:
    audit: Audit
    latest: bool
    aliases: list[str]
    outcome: Outcome
    reason: str | None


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
    """Model, audit and alias. An alias stays on the audit that was promoted, and a rerun may know more."""
    rerun = select(_AUDIT.superseded_by_id).where(_AUDIT.id == Alias.audit_id).scalar_subquery()
    named = select(Alias.model_id, func.coalesce(rerun, Alias.audit_id).label("audit_id"), Alias.name)
    if alias:
        return named.where(Alias.name == alias).subquery()
    # A pull request is the latest audit of a model that has no release.
    is_release = select(~_AUDIT.pull_request).where(_AUDIT.id == Model.latest_audit_id).scalar_subquery()
    return union_all(named, select(Model.id, Model.latest_audit_id, null()).where(is_release)).subquery()


def _in_range(target: Target, audit_id: ColumnElement[int]) -> ColumnElement[bool]:
    rank = _rank(target.release())
    return and_(
        _RANGE.audit_id == audit_id,
        _RANGE.runtime == target.runtime,
        _RANGE.first_rank <= rank,
        _RANGE.last_rank >= rank,
    )


def _outcome(target: Target, audit_id: ColumnElement[int]) -> ColumnElement[int]:
    """Its position in OUTCOMES. Null for an audit of a format that the runtime does not read."""
    loads, unknown, refused = range(len(OUTCOMES))
    known = select(case((_RANGE.reason.is_(None), loads), else_=refused)).where(_in_range(target, audit_id))
    formats = RUNTIMES[target.runtime].formats
    of_parts = and_(_FACET.audit_id == _AUDIT.id, _FACET.kind == "part_format")
    # A part that could not be read has no format, and older bundles did not list theirs.
    in_bundle = or_(exists().where(of_parts, _FACET.value.in_([*formats, ""])), ~exists().where(of_parts))
    readable = or_(
        _AUDIT.format.is_(None), _AUDIT.format.in_(formats), and_(_AUDIT.format == BUNDLE, in_bundle)
    )
    may_read = select(case((readable, unknown))).where(_AUDIT.id == audit_id)
    return func.coalesce(known.limit(1).scalar_subquery(), may_read.scalar_subquery())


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


class Answer:
    """For one release and all models that the session sees. With `alias`, only for the versions that have it.

    Each version has subqueries of look-ups by id: for a join, PostgreSQL's plan can be quadratic.
    """

    def __init__(self, session: Session, target: Target, alias: str | None = None) -> None:
        self.target, self.alias, self._session = target, alias, session
        self._versions = _versions(alias).c
        self._outcome = _outcome(target, self._versions.audit_id)
        worst = select(self._versions.model_id, func.max(self._outcome)).group_by(self._versions.model_id)
        found = ids_by_label(session, worst)
        self._models = {outcome: found[position] for position, outcome in enumerate(OUTCOMES)}

    def counts(self) -> dict[Outcome, int]:
        return {outcome: len(ids) for outcome, ids in self._models.items()}

    def model_ids(self, outcome: Outcome | None) -> set[int]:
        """With no outcome, all that are not known to load."""
        return self._models[outcome] if outcome else self._models["unknown"] | self._models["refused"]

    def models(self, outcome: Outcome | None, window: Window) -> Page[Model]:
        query = select(Model).where(among(Model.id, self.model_ids(outcome)))
        return fetch_page(self._session, query, Model.id, window)

    def versions(self, model_ids: Iterable[int]) -> dict[int, list[VersionOutcome]]:
        """By model id, the worst first. Versions in a format that the runtime does not read are left out."""
        found: dict[int, list[VersionOutcome]] = {model_id: [] for model_id in model_ids}
        if not found:
            return found
        versions = self._versions
        refusal = select(_RANGE.reason).where(_in_range(self.target, versions.audit_id)).limit(1)
        query = select(versions.audit_id, versions.name, self._outcome, refusal.scalar_subquery())
        names: dict[int, list[str | None]] = {}
        answers: dict[int, tuple[int, str | None]] = {}
        for audit_id, alias, position, reason in self._session.execute(
            query.where(among(versions.model_id, found))
        ):
            if position is not None:
                names.setdefault(audit_id, []).append(alias)
                answers[audit_id] = position, reason
        audits = self._session.scalars(select(Audit).where(among(Audit.id, names))).all()
        for audit in sorted(audits, key=lambda audit: (-answers[audit.id][0], -audit.id)):
            own, (position, reason) = names[audit.id], answers[audit.id]
            if (outcome := OUTCOMES[position]) == "unknown":
                reason = _why_unknown(self._session, audit, self.target)
            aliases = sorted(filter(None, own))
            found[audit.model_id].append(VersionOutcome(audit, None in own, aliases, outcome, reason))
        return found
