"""The inventory as people search it: by the latest audit of each model, in any order, with totals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Double, ScalarSelect, any_, case, cast, func, select
from sqlalchemy.orm import QueryableAttribute, Session

from audit.report import BUNDLE
from audit.targets import lines
from parsers.runtimes import RUNTIMES
from store.database.bulk import among
from store.database.tables import Alias, Audit, Facet, FacetKind, Model
from store.inventory.audits import UPLOAD_ID
from store.inventory.standing import models_standing
from store.results.facets import facet_join
from store.results.releases import OUTCOMES, Answer, Outcome, known_targets

FACETS: tuple[FacetKind, ...] = ("rule", "op", "dtype", "architecture")
# The verdict of a pull request is not its model's.
_state = case((Audit.pull_request, "unreleased"), else_=func.coalesce(Audit.verdict, Audit.status))
ORDERS: dict[str, ColumnElement[Any] | QueryableAttribute[Any]] = {
    "name": func.lower(Model.name),
    "verdict": case({"fail": 3, "errored": 2, "pass": 0}, value=_state, else_=1),
    "format": Audit.format,
    "size": Audit.file_bytes,
    "parameters": Audit.parameters,
    "uploaded": UPLOAD_ID,
}
_IS_LATEST = Model.latest_audit_id == Audit.id
_MAX_CHOICES = 500


@dataclass(frozen=True, slots=True)
class Search:
    q: str = ""
    verdict: str = ""
    """`pass`, `fail`, the status of an audit that has no verdict, or `unreleased` for only pull requests."""
    alias: str = ""
    standing: str = ""
    """How that alias, or any, stands under today's rules."""
    format: str = ""
    architecture: str = ""
    rule: str = ""
    op: str = ""
    dtype: str = ""
    target: str = ""
    outcome: str = ""
    """On that target. By default, all that are not known to load."""

    def answer(self, session: Session) -> Answer | None:
        return Answer(session, known_targets([self.target])[0], self.alias) if self.target else None

    def chosen_outcome(self) -> Outcome | None:
        return next((outcome for outcome in OUTCOMES if outcome == self.outcome), None)


@dataclass(frozen=True, slots=True)
class Totals:
    models: int
    failing: int
    passing: int
    audits: int
    bytes: int
    parameters: int
    aliased: int
    """Models that have an alias."""
    overturned: int
    """Models that have an alias whose audit was overturned."""


def search_models(
    session: Session,
    wanted: Search,
    order: str,
    *,
    descending: bool,
    rows: slice,
    answer: Answer | None = None,
) -> tuple[Sequence[Audit], int]:
    """The latest audits of the models in `rows`, and how many models match in all.

    A caller that has `wanted.answer()` already passes it on.
    """
    query = select(Audit.id).join(Model, _IS_LATEST)
    if wanted.q:
        query = query.where(Model.name.icontains(wanted.q, autoescape=True))
    if wanted.verdict:
        query = query.where(_state == wanted.verdict)
    if wanted.alias or wanted.standing:
        query = query.where(_with_alias(session, wanted.alias, wanted.standing))
    if answer := answer or wanted.answer(session):
        query = query.where(_with_id(answer.model_ids(wanted.chosen_outcome())))
    if wanted.format:
        query = query.where(Audit.format == wanted.format)
    for kind in FACETS:
        if value := getattr(wanted, kind):
            query = query.join(*facet_join(Audit.id, kind, value))
    key = ORDERS[order].desc() if descending else ORDERS[order].asc()
    keys = [key.nulls_last(), Audit.id.desc()]
    ordered = query.where(_among_latest(session)).order_by(*keys)
    page = session.execute(ordered.add_columns(func.count().over()).slice(rows.start, rows.stop)).all()
    if not page:
        return [], session.scalars(query.with_only_columns(func.count(Audit.id))).one() if rows.start else 0
    ids = [audit_id for audit_id, _ in page]
    found = session.scalars(select(Audit).where(Audit.id.in_(ids)))
    return sorted(found, key=lambda audit: ids.index(audit.id)), page[0][1]


def totals(session: Session) -> Totals:
    # A file may claim any number of parameters, and a sum of integers can overflow.
    sums = (cast(column, Double) for column in (Audit.file_bytes, Audit.parameters))
    verdicts = (func.count(Audit.id).filter(_state == verdict) for verdict in ("fail", "pass"))
    audits = select(func.sum(Model.audit_count)).scalar_subquery()
    query = select(func.count(Audit.id), *verdicts, audits, *map(func.sum, sums))
    row = session.execute(query.where(_among_latest(session))).one()
    aliased = select(func.count(Alias.model_id.distinct()))
    overturned = select(func.count(Audit.model_id.distinct())).where(
        Audit.overturned, _among(session, select(Alias.audit_id).scalar_subquery())
    )
    return Totals(*(int(value or 0) for value in (*row, session.scalar(aliased), session.scalar(overturned))))


def _with_alias(session: Session, name: str, state: str) -> ColumnElement[bool]:
    named = [Alias.name == name] if name else []
    if not state:
        return Model.id.in_(select(Alias.model_id).where(*named))
    return _with_id(models_standing(session, state, *named))


def _with_id(ids: Iterable[int]) -> ColumnElement[bool]:
    # Without `+ 0`, SQLite looks up every id for each latest audit.
    return among(Model.id + 0, ids)


def _among_latest(session: Session) -> ColumnElement[bool]:
    return _among(session, select(Model.latest_audit_id).scalar_subquery())


def _among(session: Session, ids: ScalarSelect[Any]) -> ColumnElement[bool]:
    """For a join or an IN, PostgreSQL reads every audit. An array of ids it looks up in the index."""
    if session.get_bind().dialect.name == "postgresql":
        return Audit.id == any_(func.array(ids))
    return Audit.id.in_(ids)


def choices(session: Session) -> dict[str, Sequence[str | None]]:
    """For each filter, the values that some model has."""
    formats = select(Audit.format).where(_among_latest(session), Audit.format.is_not(None))
    values = select(Facet.value).join(Model, Model.latest_audit_id == Facet.audit_id).distinct()
    names = select(Alias.name).distinct().order_by(Alias.name).limit(_MAX_CHOICES)
    present = session.scalars(formats.distinct().order_by(Audit.format)).all()
    return {
        "format": present,
        "target": [
            f"{name}@{line}"
            for name, runtime in RUNTIMES.items()
            if {*runtime.formats, BUNDLE} & set(present)
            for line in reversed(lines(runtime.profile().releases()))
        ],
        "alias": session.scalars(names).all(),
    } | {
        kind: session.scalars(
            values.where(Facet.kind == kind).order_by(Facet.value).limit(_MAX_CHOICES)
        ).all()
        for kind in FACETS
    }


def recent_sizes(session: Session, model_id: int, count: int) -> list[int]:
    """Of the model's last uploads that were no pull requests, oldest first."""
    uploads = select(Audit.file_bytes).filter_by(model_id=model_id, rerun_of_id=None)
    newest = uploads.where(Audit.pull_request.is_not(True)).order_by(Audit.id.desc())
    return list(session.scalars(newest.limit(count)))[::-1]
