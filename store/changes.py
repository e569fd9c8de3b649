"""The log of who changed tokens, webhooks, policies and waivers, and when."""

from sqlalchemy.orm import Session

from store import visibility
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
