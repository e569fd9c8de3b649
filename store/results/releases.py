"""Which models a release of a runtime loads: their latest audits, and those that aliases point to."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import and_, exists, func, null, or_, select
from sqlalchemy.orm import Session

from audit.report import BUNDLE, RunsOn
from audit.targets import Target, numbers, parse_targets
from parsers.runtimes import RUNTIMES
from store.database.bulk import among
from store.database.paging import Page, Window, fetch_page
from store.database.tables import Alias, Audit, Facet, Model, ReleaseRange
from store.database.visibility import unrestricted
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


def _versions(session: Session, alias: str | None) -> list[tuple[int, int, str | None]]:
    """Model, audit and alias. An alias stays on the audit that was promoted, and a rerun may know more."""
    rerun = select(Audit.superseded_by_id).where(Audit.id == Alias.audit_id).scalar_subquery()
    named = select(Alias.model_id, func.coalesce(rerun, Alias.audit_id), Alias.name)
    latest = select(Model.id, Model.latest_audit_id, null()).join(Model.latest_audit)
    # A pull request is the latest audit of a model that has no release.
    latest = latest.where(Audit.pull_request.is_not(True))
    queries = [named.where(Alias.name == alias)] if alias else [latest, named]
    return [
        (model, audit, name) for query in queries for model, audit, name in session.execute(query) if audit
    ]


def _reasons(session: Session, target: Target, audit_ids: Collection[int]) -> dict[int, str | None]:
    """For each audit that knows the release, why it refuses the model. None if it loads it."""
    rank = _rank(target.release())
    query = select(ReleaseRange.audit_id, ReleaseRange.reason).where(
        among(ReleaseRange.audit_id, audit_ids),
        ReleaseRange.runtime == target.runtime,
        ReleaseRange.first_rank <= rank,
        ReleaseRange.last_rank >= rank,
    )
    return dict(session.execute(query).all())


def _may_read(session: Session, target: Target, audit_ids: Collection[int]) -> Iterable[int]:
    """Without those of formats that the runtime does not read."""
    formats = RUNTIMES[target.runtime].formats
    of_parts = and_(Facet.audit_id == Audit.id, Facet.kind == "part_format")
    # A part that could not be read has no format, and older bundles did not list theirs.
    in_bundle = or_(exists().where(of_parts, Facet.value.in_([*formats, ""])), ~exists().where(of_parts))
    readable = or_(Audit.format.is_(None), Audit.format.in_(formats), and_(Audit.format == BUNDLE, in_bundle))
    return session.scalars(select(Audit.id).where(among(Audit.id, audit_ids), readable))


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

    It is put together here from look-ups by id: for one statement, PostgreSQL's plan can be quadratic.
    """

    def __init__(self, session: Session, target: Target, alias: str | None = None) -> None:
        self.target, self.alias, self._session = target, alias, session
        self._versions = _versions(session, alias)
        ids = {audit_id for _, audit_id, _ in self._versions}
        # The session has just shown that it sees these.
        with unrestricted(session) as whole:
            self._reasons = _reasons(whole, target, ids)
            unknown = _may_read(whole, target, ids - self._reasons.keys())
            self._of_audit: dict[int, Outcome] = dict.fromkeys(unknown, "unknown")
        for audit_id, reason in self._reasons.items():
            self._of_audit[audit_id] = "refused" if reason else "loads"
        self._of_model: dict[int, Outcome] = {}
        for model_id, audit_id, _ in self._versions:
            if own := self._of_audit.get(audit_id):
                self._of_model[model_id] = max(own, self._of_model.get(model_id, own), key=OUTCOMES.index)

    def counts(self) -> dict[Outcome, int]:
        counts = Counter(self._of_model.values())
        return {outcome: counts[outcome] for outcome in OUTCOMES}

    def model_ids(self, outcome: Outcome | None) -> list[int]:
        """With no outcome, all that are not known to load."""
        wanted = [outcome] if outcome else OUTCOMES[1:]
        return [model_id for model_id, own in self._of_model.items() if own in wanted]

    def models(self, outcome: Outcome | None, window: Window) -> Page[Model]:
        query = select(Model).where(among(Model.id, self.model_ids(outcome)))
        return fetch_page(self._session, query, Model.id, window)

    def versions(self, model_ids: Iterable[int]) -> dict[int, list[VersionOutcome]]:
        """By model id, the worst first. Versions in a format that the runtime does not read are left out."""
        found: dict[int, list[VersionOutcome]] = {model_id: [] for model_id in model_ids}
        names: dict[int, list[str | None]] = {}
        for model_id, audit_id, alias in self._versions:
            if model_id in found and audit_id in self._of_audit:
                names.setdefault(audit_id, []).append(alias)
        audits = self._session.scalars(select(Audit).where(among(Audit.id, names))).all()
        for audit in sorted(audits, key=lambda a: (-OUTCOMES.index(self._of_audit[a.id]), -a.id)):
            own, outcome, reason = names[audit.id], self._of_audit[audit.id], self._reasons.get(audit.id)
            if outcome == "unknown":
                reason = _why_unknown(self._session, audit, self.target)
            aliases = sorted(filter(None, own))
            found[audit.model_id].append(VersionOutcome(audit, None in own, aliases, outcome, reason))
        return found
