"""The log of who changed tokens, webhooks, models, policies and waivers, and when."""

from collections.abc import Sequence

from sqlalchemy import Text, case, cast, or_, select
from sqlalchemy.orm import Session

from store.database import visibility
from store.database.paging import Page, Window, fetch_page
from store.database.tables import Change, Webhook


def record_change(
    session: Session,
    action: str,
    subject: str,
    model: str | None = None,
    *,
    actor: str | None = None,
    **detail: object,
) -> None:
    """`action` is a noun and a verb, such as `token.created`. `detail` is JSON, and never holds a secret.

    `actor` is for a change that the service makes by itself.
    """
    token = visibility.caller(session)
    change = Change(actor=actor or "command line", action=action, subject=subject, model=model, detail=detail)
    if token:
        change.actor = token.name
        change.token_id, change.person_id = (None, token.id) if token.is_person else (token.id, None)
    session.add(change)


def list_changes(
    session: Session,
    window: Window,
    *,
    model: str | None = None,
    action: str | None = None,
    q: str | None = None,
    token_id: int | None = None,
    person_id: int | None = None,
    of_token: int | None = None,
    of_webhook: int | None = None,
) -> Page[Change]:
    """A token that is limited to some models gets only the changes to those."""
    equal = {"model": model, "action": action, "token_id": token_id, "person_id": person_id}
    query = select(Change).filter_by(**{name: value for name, value in equal.items() if value is not None})
    if q:
        texts = (Change.actor, Change.action, Change.subject, Change.model)
        query = query.where(or_(*(text.icontains(q, autoescape=True) for text in texts)))
    for kind, subject_id in (("token", of_token), ("webhook", of_webhook)):
        if subject_id is not None:
            # The CASE keeps PostgreSQL out of other details: it cannot read JSON in which a text holds NUL.
            stored = case((Change.action.startswith(f"{kind}."), Change.detail["id"].as_string()))
            query = query.where(cast(stored, Text) == str(subject_id))
    return fetch_page(session, query, Change.id, window)


def logged_actions(session: Session) -> Sequence[str]:
    return session.scalars(select(Change.action).distinct().order_by(Change.action)).all()


def existing_webhooks(session: Session, changes: Sequence[Change]) -> set[int]:
    """The ids of the webhooks that the changes are of, without those that have been deleted."""
    ids = {change.detail["id"] for change in changes if change.action.startswith("webhook.")}
    return set(session.scalars(select(Webhook.id).where(Webhook.id.in_(ids))))
