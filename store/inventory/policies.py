"""Stores policies: a model's own, and those of name patterns."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from audit.policy import PolicyError, parse_policy
from store.access.changes import record_change
from store.database import visibility
from store.database.columns import now
from store.database.connection import insert
from store.database.names import within
from store.database.paging import Page, Window
from store.database.tables import Model, PatternPolicy, StoredWaiver
from store.errors import Invalid, NotFound
from store.inventory.applied_policy import (
    PATTERN_POLICIES,
    all_patterns,
    by_precedence,
    first_match,
    is_team,
    require_allowed,
)
from store.inventory.models import get_model, lock_model
from store.inventory.waivers import status_of


@dataclass(frozen=True, slots=True)
class ListedPolicy:
    id: int
    pattern: str
    text: str
    created_at: datetime
    updated_at: datetime
    updated_by: str
    models: list[str]
    """The names of the caller's models that are under it, and under no pattern that comes first."""


@dataclass(frozen=True, slots=True)
class CoveredModel:
    """With its exceptions from a pattern's policy."""

    model: Model
    waivers: int
    team_waivers: int
    """These do not apply."""


def policy_text(sent: bytes | str) -> str:
    """Checks a policy, which comes in whatever encoding its editor chose."""
    try:
        return parse_policy(sent, "").text or ""
    except PolicyError as error:
        raise Invalid("policy", str(error).lstrip(",: ")) from None


def set_policy(session: Session, name: str, sent: bytes | str | None) -> None:
    """A model's own. None removes it. A policy may come before the model's first upload."""
    text = None if sent is None else policy_text(sent)
    model = get_model(session, name) if text is None else lock_model(session, name)
    require_allowed(session, model, "remove-policy" if text is None else "set-policy")
    by_team = text is not None and is_team(session)
    # An administrator of all models approves a team's policy by saving it unchanged.
    if text != model.policy or (model.policy_by_team and not by_team):
        action = "policy.removed" if text is None else "policy.set"
        record_change(session, action, name, name, before=model.policy, after=text)
        model.policy, model.policy_by_team = text, by_team


def list_pattern_policies(session: Session, window: Window) -> Page[ListedPolicy]:
    """By precedence. The cursor is a position in that order."""
    visible, start = list(_visible_patterns(session).items()), window.after or 0
    end = start + window.limit
    return Page(_load(session, dict(visible[start:end])), str(end) if end < len(visible) else None)


def find_pattern_policy(session: Session, pattern: str) -> ListedPolicy | None:
    same = {
        known: names
        for known, names in _visible_patterns(session).items()
        if known.lower() == pattern.lower()
    }
    return next(iter(_load(session, same)), None)


def get_pattern_policy(session: Session, pattern: str) -> ListedPolicy:
    if (found := find_pattern_policy(session, pattern)) is None:
        raise _no_policy(pattern)
    return found


def models_under_new(session: Session, pattern: str) -> list[str]:
    """Those that a policy would cover, if one were stored for the pattern."""
    return _names_by_pattern(session, by_precedence([*all_patterns(session), pattern]))[pattern]


def covered_models(session: Session, names: Sequence[str]) -> list[CoveredModel]:
    query = select(Model).where(Model.name.in_(names)).options(joinedload(Model.latest_audit))
    models = {model.id: model for model in sorted(session.scalars(query), key=lambda model: model.name)}
    waivers = session.scalars(select(StoredWaiver).where(StoredWaiver.model_id.in_(models)))
    counts = Counter((row.model_id, row.by_team) for row in waivers if status_of(row) == "active")
    return [CoveredModel(model, counts[model.id, False], counts[model.id, True]) for model in models.values()]


def lock_pattern_policy(session: Session, pattern: str, *, create: bool) -> PatternPolicy:
    """Others who lock it wait until this transaction ends. A new one has no text until it is set."""
    visibility.require_all_models(session)
    locked = select(PatternPolicy).filter_by(key=pattern.lower()).with_for_update()
    while (row := session.scalar(locked)) is None:
        if not create:
            raise _no_policy(pattern)
        new = {"key": pattern.lower(), "pattern": pattern, "text": "", "updated_by": ""}
        session.execute(insert(session, PatternPolicy).values(new).on_conflict_do_nothing())
    return row


def set_pattern_policy(session: Session, row: PatternPolicy, sent: bytes | str) -> None:
    if not (text := policy_text(sent)):
        raise Invalid("policy", "The policy is empty.")
    if text != row.text:
        record_change(session, "pattern_policy.set", row.pattern, before=row.text or None, after=text)
        token = visibility.caller(session)
        row.text, row.updated_at, row.updated_by = text, now(), token.name if token else "command line"


def remove_pattern_policy(session: Session, row: PatternPolicy) -> None:
    record_change(session, "pattern_policy.removed", row.pattern, before=row.text, after=None)
    session.delete(row)


def _no_policy(pattern: str) -> NotFound:
    return NotFound(f"There is no policy for the pattern {pattern}.")


def _visible_patterns(session: Session) -> dict[str, list[str]]:
    """By precedence, each with the caller's models that are under it.

    A limited token sees those that its models are under, those that its own patterns would be under as
    names, and those that only its own models can match.
    """
    patterns, token = all_patterns(session), visibility.caller(session)
    under = _names_by_pattern(session, patterns)
    own = token.models if token else None
    reached = {*under, *(first_match(patterns, pattern) for pattern in own or ())}
    return {pattern: under[pattern] for pattern in patterns if pattern in reached or within([pattern], own)}


def _names_by_pattern(session: Session, patterns: Sequence[str]) -> defaultdict[str | None, list[str]]:
    under: defaultdict[str | None, list[str]] = defaultdict(list)
    for name in sorted(session.scalars(select(Model.name))) if patterns else ():
        under[first_match(patterns, name)].append(name)
    return under


def _load(session: Session, models_by_pattern: dict[str, list[str]]) -> list[ListedPolicy]:
    query = select(PATTERN_POLICIES).where(PATTERN_POLICIES.c.pattern.in_(models_by_pattern))
    rows = {row.pattern: row for row in session.execute(query)}
    return [
        ListedPolicy(row.id, pattern, row.text, row.created_at, row.updated_at, row.updated_by, models)
        for pattern, models in models_by_pattern.items()
        if (row := rows.get(pattern))
    ]
