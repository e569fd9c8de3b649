"""Aliases: names such as `production` that point to a passing audit, and the history of their moves."""

import re
from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from store.access.changes import record_change
from store.database import visibility
from store.database.columns import now
from store.database.paging import Page, Window, fetch_page
from store.database.tables import Alias, AliasMove, Audit, Model
from store.database.tables.aliases import MoveAction
from store.errors import Conflict, Invalid, NotFound
from store.inventory.applied_policy import require_current_policy
from store.inventory.audits import UPLOAD_ID

LATEST = "latest"
MAX_ALIAS_LENGTH = 64
# Whole numbers are left to automatic versions.
ALIAS_PATTERN = r"(?![0-9]+$)[A-Za-z0-9][A-Za-z0-9._\-]*"
ALIAS_RULE = (
    f"An alias is up to {MAX_ALIAS_LENGTH} letters, digits, '.', '_' and '-'. "
    "It begins with a letter or digit, and is not a whole number."
)


def find_alias(session: Session, model: Model, name: str) -> Alias | None:
    return session.scalar(select(Alias).filter_by(model_id=model.id, name=name))


def get_alias(session: Session, model: Model, name: str) -> Alias:
    if alias := find_alias(session, model, name):
        return alias
    raise NotFound(f"The model {model.name} has no alias {name}.")


def aliases_of_models(session: Session, model_ids: Collection[int]) -> dict[int, list[Alias]]:
    """By model id, in the order of their names. Each has its `audit` loaded."""
    found: dict[int, list[Alias]] = {model_id: [] for model_id in model_ids}
    for alias in session.scalars(select(Alias).where(Alias.model_id.in_(model_ids))):
        found[alias.model_id].append(alias)
    return {model_id: sorted(own, key=lambda alias: alias.name) for model_id, own in found.items()}


def aliases_of(session: Session, model: Model) -> list[Alias]:
    return aliases_of_models(session, [model.id])[model.id]


def first_promotion(session: Session, audit_id: int) -> AliasMove | None:
    """None unless an alias has pointed to the audit at some time."""
    return session.scalar(select(AliasMove).filter_by(audit_id=audit_id).order_by(AliasMove.id).limit(1))


def was_promoted(session: Session, audit_id: int) -> bool:
    return first_promotion(session, audit_id) is not None


def list_moves(session: Session, model: Model, window: Window, alias: str | None = None) -> Page[AliasMove]:
    query = select(AliasMove).filter_by(model_id=model.id)
    return fetch_page(session, query if alias is None else query.filter_by(alias=alias), AliasMove.id, window)


def promotion_refusal(audit: Audit) -> str | None:
    """Why no alias may be pointed to the audit."""
    if audit.pull_request:
        reason = "is from a pull request"
    elif audit.status != "done":
        reason = f"has no verdict: it is {audit.status}"
    elif audit.verdict != "pass":
        reason = "failed"
    elif audit.overturned:
        reason = (
            f"passed, but the same files failed when they were run again (audit {audit.superseded_by_id})"
        )
    else:
        return None
    return f"Audit {audit.id} ({audit.model.name}@{audit.version}) {reason}."


def promotable(session: Session, model: Model, name: str, audit_id: int) -> Audit:
    """The audit, if the alias may point to it. Whether its files are still stored is not checked here."""
    if name.lower() == LATEST:
        raise Conflict(f"An alias may not be named {name}: @{LATEST} is always the newest pass.")
    releases = select(Audit.id).filter_by(model_id=model.id, version=name, pull_request=False)
    if session.scalar(releases.limit(1)):
        raise Conflict(f"An alias may not be named {name}: {model.name} has a version of that name.")
    if len(name) > MAX_ALIAS_LENGTH or not re.fullmatch(ALIAS_PATTERN, name):
        raise Invalid("alias", ALIAS_RULE)
    audit = session.scalar(select(Audit).filter_by(id=audit_id, model_id=model.id))
    if audit is None:
        raise Invalid("audit_id", f"The model {model.name} has no audit {audit_id}.")
    if refusal := promotion_refusal(audit):
        raise Conflict(f"{refusal} It cannot be promoted.")
    require_current_policy(session, audit)
    return audit


def require_at(session: Session, model: Model, name: str, audit_id: int | None) -> None:
    """So that of two people who move an alias at once, the second does not undo the first unseen."""
    alias = find_alias(session, model, name)
    if alias is None and audit_id is not None:
        raise Conflict(f"{model.name}@{name} does not exist any more. Nothing was changed.")
    if alias and alias.audit_id != audit_id:
        raise Conflict(
            f"{alias.moved_by} has moved {model.name}@{name} to version {alias.audit.version} "
            f"(audit {alias.audit_id}) in the meantime. Nothing was changed."
        )


def promote(session: Session, model: Model, name: str, audit_id: int) -> AliasMove | None:
    """None if the alias points there already. Lock the model first, as for a rollback or a removal."""
    audit, alias = promotable(session, model, name, audit_id), find_alias(session, model, name)
    if alias and alias.audit_id == audit_id:
        return None
    return _move(session, model, name, "promoted", audit)


def rollback_target(session: Session, model: Model, name: str) -> Audit:
    audit_id = get_alias(session, model, name).rollback_audit_id
    if audit_id is None:
        raise Conflict(f"{model.name}@{name} has no earlier audit to roll back to.")
    audit = session.get_one(Audit, audit_id)
    if refusal := promotion_refusal(audit):
        raise Conflict(f"{refusal} {model.name}@{name} cannot be rolled back to it.")
    return audit


def roll_back(session: Session, model: Model, name: str) -> AliasMove:
    """Undoes one promotion. A second rollback undoes the one before, and never returns to what was left."""
    return _move(session, model, name, "rolled_back", rollback_target(session, model, name))


def remove(session: Session, model: Model, name: str) -> None:
    alias = get_alias(session, model, name)
    _record(session, model, name, "removed", None, alias.audit)
    session.delete(alias)


def _move(session: Session, model: Model, name: str, action: MoveAction, audit: Audit) -> AliasMove:
    alias = find_alias(session, model, name)
    move = _record(session, model, name, action, audit, alias.audit if alias else None)
    trail = _trail(session, model, name)
    alias = alias or Alias(model_id=model.id, name=name)
    alias.audit, alias.rollback_audit_id = audit, trail[-2] if len(trail) > 1 else None
    alias.moved_by, alias.moved_at = move.actor, move.created_at
    session.add(alias)
    session.flush()
    return move


def _trail(session: Session, model: Model, name: str) -> list[int | None]:
    """The audits of the alias's promotions that were not undone, oldest first.

    Another run of the same upload takes that one's place, so that a rollback goes to the upload before.
    """
    moves = (
        select(AliasMove.action, AliasMove.audit_id, UPLOAD_ID)
        .outerjoin(AliasMove.audit)
        .where(AliasMove.model_id == model.id, AliasMove.alias == name)
        .order_by(AliasMove.id)
    )
    trail: list[tuple[int, int | None]] = []
    for action, audit_id, upload in session.execute(moves):
        if action == "promoted":
            if trail and trail[-1][0] == upload:
                trail.pop()
            trail.append((upload, audit_id))
        elif action == "rolled_back":
            trail.pop()
        else:
            trail.clear()
    return [audit_id for _, audit_id in trail]


def _record(
    session: Session, model: Model, name: str, action: MoveAction, audit: Audit | None, previous: Audit | None
) -> AliasMove:
    token = visibility.caller(session)
    move = AliasMove(
        model_id=model.id,
        alias=name,
        action=action,
        audit=audit,
        previous_audit=previous,
        actor=token.name if token else "command line",
        created_at=now(),
    )
    session.add(move)
    session.flush()
    record_change(
        session,
        f"alias.{action}",
        f"{model.name}@{name}",
        model.name,
        before=move.previous_audit_id,
        after=move.audit_id,
        previous_version=previous.version if previous else None,
        version=audit.version if audit else None,
    )
    return move
