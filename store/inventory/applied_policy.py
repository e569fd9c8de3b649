"""Which policy applies to a model, and what a team's administrator may therefore not change.

A team is a token that is limited to some models. Under a pattern's policy, a model's own policy and its
waivers count only if an administrator of all models set them.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from sqlalchemy import ColumnElement, case, func, select
from sqlalchemy.orm import Session

from audit.policy import DEFAULT_POLICY, Policy, parse_policy
from store.database import visibility
from store.database.tables import Audit, Model, PatternPolicy
from store.errors import Conflict, Forbidden

# The plain table has no visibility filter, which would hide the rules from those whom they bind.
PATTERN_POLICIES = PatternPolicy.__table__

Action = Literal["set-policy", "remove-policy", "waive", "move-baseline", "delete"]
_ACTIONS: dict[Action, str] = {
    "set-policy": "give it a policy of its own",
    "remove-policy": "remove its own policy",
    "waive": "waive its findings",
    "move-baseline": "change its baseline or default branch",
    "delete": "delete it",
}


@dataclass(frozen=True, slots=True)
class Applied:
    source: str
    """`stored`, `uploaded` or `default`. The policy of a pattern is `stored` too."""
    text: str | None
    pattern: str | None = None
    """Set if the text is this pattern's."""
    covered_by: str | None = None
    """The pattern that the model is under, even if its own policy comes first."""

    def parsed(self) -> Policy:
        return DEFAULT_POLICY if self.text is None else parse_policy(self.text, self.source)


def by_precedence(patterns: Iterable[str]) -> list[str]:
    """The longest first. Of equal ones, that with fewer `*`, then with fewer `?`, then in ASCII order."""
    return sorted(patterns, key=lambda text: (-len(text), text.count("*"), text.count("?"), text.lower()))


def all_patterns(session: Session) -> list[str]:
    """By precedence. Those of other teams are among them, so do not show the list."""
    return by_precedence(session.scalars(select(PATTERN_POLICIES.c.pattern)))


def first_match(patterns: Iterable[str], name: str) -> str | None:
    """Letter case is ignored, so that `Prod-a` is under `prod-*`."""
    return next((pattern for pattern in patterns if fnmatchcase(name.lower(), pattern.lower())), None)


def read_policies(session: Session) -> Callable[[Model, str | None], Applied]:
    """`applied_policy` for many models, with one query."""
    texts = dict(session.execute(select(PATTERN_POLICIES.c.pattern, PATTERN_POLICIES.c.text)).all())
    patterns = by_precedence(texts)

    def applied(model: Model, uploaded: str | None) -> Applied:
        pattern = first_match(patterns, model.name)
        if model.policy is not None and not (pattern and model.policy_by_team):
            return Applied("stored", model.policy, covered_by=pattern)
        if pattern:
            return Applied("stored", texts[pattern], pattern, pattern)
        return Applied("default" if uploaded is None else "uploaded", uploaded)

    return applied


def applied_policy(session: Session, model: Model, uploaded: str | None = None) -> Applied:
    """The model's own, else that of the longest pattern, else the upload's. The same for every token."""
    return read_policies(session)(model, uploaded)


def applied_text(session: Session, uploaded: ColumnElement[str]) -> ColumnElement[str]:
    """The text that `applied_policy` gives, as SQL on the table of models, to filter all of them by."""
    texts = dict(session.execute(select(PATTERN_POLICIES.c.pattern, PATTERN_POLICIES.c.text)).all())
    model, as_like = Model.__table__.c, str.maketrans({"*": "%", "?": "_", "_": "/_"})
    own_or_pattern = (
        (
            func.lower(model.name).like(pattern.lower().translate(as_like), escape="/"),
            func.coalesce(case((~model.policy_by_team, model.policy)), texts[pattern]),
        )
        for pattern in by_precedence(texts)
    )
    return case(*own_or_pattern, (model.policy.is_not(None), model.policy), else_=uploaded)


def is_team(session: Session) -> bool:
    token = visibility.caller(session)
    return token is not None and token.models is not None


def reserved_actions(applied: Applied) -> set[Action]:
    """What only an administrator of all models may do to the model, since it could loosen the policy."""
    if applied.covered_by is None:
        return set()
    policy, reserved = applied.parsed(), set[Action](("set-policy", "waive"))
    # The model's own policy may be the stricter one, and a model that is made again has none.
    if applied.pattern is None:
        reserved |= {"remove-policy", "delete"}
    # With another baseline or with none, growth or a new interface goes unnoticed.
    if policy.stable_interface or (policy.max_growth_percent, policy.max_shrink_percent) != (None, None):
        reserved |= {"move-baseline", "delete"}
    return reserved


def require_allowed(session: Session, model: Model, action: Action) -> None:
    if is_team(session) and action in reserved_actions(applied := applied_policy(session, model)):
        raise Forbidden(
            f"{model.name} is under the policy for {applied.covered_by}. "
            f"Only an administrator of all models may {_ACTIONS[action]}."
        )


def require_current_policy(session: Session, audit: Audit) -> None:
    """A team may not release an old pass that a policy or a waiver of its own gave."""
    if not is_team(session) or not (applied := applied_policy(session, audit.model)).covered_by:
        return
    last = session.get_one(Audit, audit.superseded_by_id) if audit.superseded_by_id else audit
    since = session.scalar(select(PATTERN_POLICIES.c.created_at).filter_by(pattern=applied.covered_by))
    is_newer = since is None or (last.finished_at is not None and last.finished_at >= since)
    if not (is_newer and last.policy and last.policy["text"] == applied.text):
        raise Conflict(
            f"{audit.model.name} is under the policy for {applied.covered_by}, and audit {audit.id} was "
            "judged before today's policy was set. Run it again first."
        )
