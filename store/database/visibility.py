"""The one place where a token's model name patterns are enforced.

A session that is opened for such a token adds these conditions to every ORM select, update and delete, joins
and subqueries included. To its queries, the rows of other models do not exist.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from sqlalchemy import ColumnElement, FromClause, Text, cast, event, exists, false, or_
from sqlalchemy.orm import LoaderCriteriaOption, ORMExecuteState, Session, with_loader_criteria

from store.database import tables
from store.database.names import as_regex, matches, wider_regex, within
from store.database.tables import Base, Token
from store.database.tables.webhooks import PING
from store.errors import Forbidden

_CALLER = "caller"
Condition = ColumnElement[bool]


def open_for(session: Session, token: Token) -> None:
    session.info[_CALLER] = token
    if token.models is None:
        return
    options = _options(token.id, tuple(token.models), tuple(token.team_models or ()))

    def narrow(state: ORMExecuteState) -> None:
        if not (state.is_insert or state.is_column_load):
            state.statement = state.statement.options(*options)

    event.listen(session, "do_orm_execute", narrow)


def caller(session: Session) -> Token | None:
    """The token that the session was opened for; None for the service's own work."""
    token: Token | None = session.info.get(_CALLER)
    return token


@contextmanager
def unrestricted(session: Session) -> Iterator[Session]:
    """A session in the same transaction that sees every row, for what the service does on its own account."""
    session.flush()
    with Session(session.connection(), join_transaction_mode="rollback_only") as whole:
        yield whole
        whole.flush()


def require_model_name(session: Session, name: str) -> None:
    """Inserts have no conditions, so whatever makes a model asks here."""
    token = caller(session)
    if token and not matches(token.models, name):
        allowed = ", ".join(token.models or ())
        if token.is_person:
            raise Forbidden(f"Your groups do not allow this for the model {name}, only for: {allowed}.")
        raise Forbidden(f"This token may not use the model {name}. It is limited to: {allowed}.")


def require_all_models(session: Session) -> None:
    """For what reaches across models."""
    token = caller(session)
    if token and token.models is not None:
        if token.is_person:
            raise Forbidden("Your groups allow this for some models only. This request needs all models.")
        raise Forbidden("This token is limited to some models. This request needs a token for all models.")


def require_team_admin(session: Session) -> list[str] | None:
    """For tokens and webhooks. Gives the patterns of the caller's team, or None if they have all models."""
    token = caller(session)
    if token is None or token.models is None:
        return None
    if not token.team_models:
        raise Forbidden("This request needs an administrator of all models, or a team administrator.")
    return token.team_models


def require_within_team(session: Session, models: Sequence[str] | None) -> None:
    """Whatever gives a token or a webhook its patterns asks here."""
    team = require_team_admin(session)
    if team and not within(models, team):
        raise Forbidden(f"A team administrator must give models that lie within: {', '.join(team)}.")


@lru_cache(maxsize=64)
def _options(token_id: int, models: tuple[str, ...], team: tuple[str, ...]) -> list[LoaderCriteriaOption]:
    """Building these takes many times as long as a query."""
    conditions = _conditions(token_id, models)
    if team:
        conditions |= _team_conditions(conditions, team)
    # A table that is not listed shows nothing.
    return [
        with_loader_criteria(mapper.class_, conditions.get(mapper.class_, false()), include_aliases=True)
        for mapper in Base.registry.mappers
    ]


def _some(table: type[Base], condition: Callable[[Any], Condition]) -> Condition:
    """On an alias of the plain table: it gets no conditions, and correlates with no outer query."""
    alias: FromClause = table.__table__.alias()
    return exists().select_from(alias).where(condition(alias.c)).correlate_except(alias)


def _team_conditions(others: dict[type[Base], Condition], team: Sequence[str]) -> dict[type[Base], Condition]:
    """A token or a webhook is the team's if its patterns lie within the team's."""
    names = as_regex(team)

    def is_within(column: Any, key: str | None = None) -> Condition:
        return ~cast(column, Text).regexp_match(wider_regex(team, key))

    def is_visible(delivery: Any) -> Condition:
        def of_model(audit: Any) -> Condition:
            return _some(tables.Model, lambda row: (row.id == audit.model_id) & row.name.regexp_match(names))

        is_ours = _some(tables.Webhook, lambda row: (row.id == delivery.webhook_id) & is_within(row.models))
        # A webhook that was once wider still has the events of other models.
        is_of_team = _some(tables.Audit, lambda row: (row.id == delivery.audit_id) & of_model(row))
        return is_ours & or_(delivery.event == PING, is_of_team)

    change, attempt = tables.Change, tables.DeliveryAttempt
    is_managed = change.action.regexp_match(r"^(token|webhook)\.")
    return {
        Token: is_within(Token.models),
        tables.Login: _some(Token, lambda row: (row.id == tables.Login.token_id) & is_within(row.models)),
        tables.Webhook: is_within(tables.Webhook.models),
        tables.Delivery: is_visible(tables.Delivery),
        attempt: _some(tables.Delivery, lambda row: (row.id == attempt.delivery_id) & is_visible(row)),
        change: others[change] | (is_managed & is_within(change.detail, "models")),
    }


def _conditions(token_id: int, patterns: Sequence[str]) -> dict[type[Base], Condition]:
    regex = as_regex(patterns)

    def of_model(model_id: Any) -> Condition:
        return _some(tables.Model, lambda row: (row.id == model_id) & row.name.regexp_match(regex))

    def of_audit(audit_id: Any) -> Condition:
        return _some(tables.Audit, lambda row: (row.id == audit_id) & of_model(row.model_id))

    def of_analysis(analysis_id: Any) -> Condition:
        return _some(tables.Audit, lambda row: (row.analysis_id == analysis_id) & of_model(row.model_id))

    sha256 = tables.Blob.sha256
    return {
        tables.Model: tables.Model.name.regexp_match(regex),
        tables.Change: tables.Change.model.regexp_match(regex),
        tables.Audit: of_model(tables.Audit.model_id),
        tables.Alias: of_model(tables.Alias.model_id),
        tables.AliasMove: of_model(tables.AliasMove.model_id),
        tables.StoredWaiver: of_model(tables.StoredWaiver.model_id),
        tables.AuditFile: of_audit(tables.AuditFile.audit_id),
        tables.Facet: of_audit(tables.Facet.audit_id),
        tables.ReleaseRange: of_audit(tables.ReleaseRange.audit_id),
        tables.JudgedFinding: of_audit(tables.JudgedFinding.audit_id),
        tables.TensorRead: of_audit(tables.TensorRead.audit_id),
        tables.Comparison: of_audit(tables.Comparison.before_id) & of_audit(tables.Comparison.after_id),
        tables.Reaudit: ~tables.Reaudit.limited_to.regexp_match(wider_regex(patterns)),
        tables.ReauditItem: of_audit(tables.ReauditItem.audit_id),
        tables.StoredAnalysis: of_analysis(tables.StoredAnalysis.id),
        tables.Graph: of_analysis(tables.Graph.analysis_id),
        tables.Layout: of_analysis(tables.Layout.analysis_id),
        tables.Tensor: of_analysis(tables.Tensor.analysis_id),
        tables.BlobSender: tables.BlobSender.token_id == token_id,
        tables.Blob: or_(
            _some(tables.BlobSender, lambda row: (row.sha256 == sha256) & (row.token_id == token_id)),
            _some(tables.AuditFile, lambda row: (row.sha256 == sha256) & of_audit(row.audit_id)),
        ),
    }
