"""The log of who changed tokens, webhooks, models, policies and waivers, and when."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from store import visibility
from store.paging import Page, Window, fetch_page
from store.tables import Change


def record_change(
    session: Session, action: str, subject: str, model: str | None = None, **detail: object
) -> None:
    """`action` is a noun and a verb, such as `token.created`. `detail` is JSON, and never holds a secret."""
    token = visibility.caller(session)
    actor, token_id = (token.name, token.id) if token else ("command line", None)
    session.add(
        Change(actor=actor, token_id=token_id, action=action, subject=subject, model=model, detail=detail)
    )


def list_changes(
    session: Session, window: Window, *, model: str | None = None, action: str | None = None
) -> Page[Change]:
    """A token that is tied to some models gets only the changes to those."""
    wanted = {name: value for name, value in {"model": model, "action": action}.items() if value is not None}
    return fetch_page(session, select(Change).filter_by(**wanted), Change.id, window)
