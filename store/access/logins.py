"""Browser sessions, and the limit on failed logins."""

import secrets
from datetime import timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from store.access.tokens import hash_secret, is_valid
from store.database.columns import now
from store.database.tables import FailedLogin, Login, Token

LOGIN_LIFETIME = timedelta(days=14)
MAX_FAILURES = 20
FAILURE_WINDOW = timedelta(minutes=5)


def start_login(session: Session, token_id: int, lifetime: timedelta = LOGIN_LIFETIME) -> str:
    """The secret for the browser's cookie."""
    session.execute(delete(Login).where(Login.expires_at < now()))
    secret = secrets.token_urlsafe(32)
    session.add(Login(secret_hash=hash_secret(secret), token_id=token_id, expires_at=now() + lifetime))
    return secret


def token_of_login(session: Session, secret: str) -> Token | None:
    current = (Login.secret_hash == hash_secret(secret), Login.expires_at > now(), is_valid())
    return session.scalar(select(Token).join(Login).where(*current))


def end_login(session: Session, secret: str) -> None:
    session.execute(delete(Login).filter_by(secret_hash=hash_secret(secret)))


def note_failure(session: Session, address: str) -> None:
    session.execute(delete(FailedLogin).where(FailedLogin.created_at < now() - FAILURE_WINDOW))
    session.add(FailedLogin(address=address))


def is_locked_out(session: Session, address: str) -> bool:
    recent = (FailedLogin.address == address, FailedLogin.created_at >= now() - FAILURE_WINDOW)
    return session.scalars(select(func.count(FailedLogin.id)).where(*recent)).one() >= MAX_FAILURES
