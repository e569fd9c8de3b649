"""The few values that all processes of an installation must agree on."""

import secrets

from sqlalchemy.orm import Session

from store.database.connection import insert
from store.database.tables import SharedValue
from store.settings import Settings


def cookie_key(session: Session) -> str:
    """Signs cookies and CSRF tokens. It cannot forge a login, which is a hashed row."""
    fresh = insert(session, SharedValue).values(name="cookie_key", value=secrets.token_urlsafe(32))
    session.execute(fresh.on_conflict_do_nothing())
    return session.get_one(SharedValue, "cookie_key").value


def _set(session: Session, name: str, value: str) -> None:
    row = insert(session, SharedValue).values(name=name, value=value)
    session.execute(row.on_conflict_do_update(index_elements=["name"], set_={"value": value}))


def announce_url(session: Session, url: str) -> None:
    """Tells workers where the web process is, for the links in webhooks."""
    _set(session, "url", url)


def public_url(session: Session, settings: Settings) -> str:
    if settings.public_url:
        return settings.public_url
    announced = session.get(SharedValue, "url")
    return announced.value if announced else ""


def note_signing_key(session: Session, fingerprint: str) -> None:
    _set(session, "signing_key_fingerprint", fingerprint)


def last_signing_key(session: Session) -> str | None:
    """Its fingerprint. The key itself is never in the database, which workers can read."""
    noted = session.get(SharedValue, "signing_key_fingerprint")
    return noted.value if noted else None
