"""Access tokens. Only their hashes are stored."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, and_, delete, or_, select, update
from sqlalchemy.orm import Session

from store.access.changes import record_change
from store.access.grants import TEAM_ADMIN_RULE
from store.database import visibility
from store.database.columns import now
from store.database.connection import insert
from store.database.paging import Page, Window, fetch_page
from store.database.tables import Login, Origin, Scope, Token
from store.errors import Forbidden, Invalid, NotFound

STARTUP_LIFETIME = timedelta(hours=24)
TEAM_TOKEN_LIFETIME = timedelta(days=365)
_SETTING = "WEIGHBRIDGE_ADMIN_TOKEN"


def hash_secret(secret: str) -> str:
    """Secrets are long and random, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="backslashreplace")).hexdigest()


def is_valid() -> ColumnElement[bool]:
    return and_(Token.revoked_at.is_(None), or_(Token.expires_at.is_(None), Token.expires_at > now()))


def find_token(session: Session, secret: str) -> Token | None:
    return session.scalar(select(Token).filter_by(secret_hash=hash_secret(secret)).where(is_valid()))


def note_use(session: Session, token_id: int) -> None:
    session.execute(update(Token).filter_by(id=token_id).values(last_used_at=now()))


def create_token(
    session: Session,
    name: str,
    scope: Scope,
    *,
    models: Sequence[str] | None = None,
    expires_at: datetime | None = None,
    team_admin: bool = False,
    origin: Origin = "created",
) -> tuple[Token, str]:
    """The row, and the secret, which cannot be had again."""
    visibility.require_within_team(session, models)
    maker, parent_id = visibility.caller(session), None
    if maker and maker.models is not None:
        if team_admin:
            raise Forbidden("Only an administrator of all models can make a team administrator.")
        expires_at = _limited_expiry(maker, expires_at)
        parent_id = None if maker.is_person else _lock_parent(session, maker)
    if team_admin and (scope != "admin" or models is None):
        raise Invalid("team_admin", TEAM_ADMIN_RULE)
    if expires_at and expires_at <= now():
        raise Invalid("expires_at", "This time is in the past.")
    secret = f"wb_{secrets.token_urlsafe(32)}"
    token = Token(
        name=name,
        secret_hash=hash_secret(secret),
        scope=scope,
        models=None if models is None else list(models),
        team_models=list(models or ()) if team_admin else None,
        expires_at=expires_at,
        origin=origin,
        created_by=maker.name if maker else None,
        parent_id=parent_id,
    )
    session.add(token)
    session.flush()
    record_change(
        session, "token.created", name, id=token.id, scope=scope, models=token.models, team_admin=team_admin
    )
    return token, secret


def latest_expiry(maker: Token) -> datetime | None:
    """Of a token that a team administrator makes. Nothing tells us when a person leaves their team."""
    return now() + TEAM_TOKEN_LIFETIME if maker.is_person else maker.expires_at


def _limited_expiry(maker: Token, wanted: datetime | None) -> datetime | None:
    latest = latest_expiry(maker)
    if wanted and latest and wanted > latest:
        raise Invalid("expires_at", f"A token that you make must expire by {latest:%Y-%m-%d %H:%M} UTC.")
    return wanted or latest


def _lock_parent(session: Session, maker: Token) -> int:
    """A revocation that is under way either comes first, or waits and finds the new token."""
    valid = select(Token.id).filter_by(id=maker.id).where(is_valid()).with_for_update(read=True)
    if session.scalar(valid) is None:
        raise Forbidden("This token has expired or been revoked.")
    return maker.id


def list_tokens(session: Session, window: Window) -> Page[Token]:
    visibility.require_team_admin(session)
    return fetch_page(session, select(Token).where(Token.origin != "person"), Token.id, window)


def revoke_token(session: Session, token_id: int) -> Token:
    visibility.require_team_admin(session)
    token = session.get(Token, token_id)
    if token is None or token.is_person:
        raise NotFound(f"There is no token {token_id}.")
    if token.revoked_at is None:
        _revoke(session, token)
    return token


def _revoke(session: Session, token: Token) -> None:
    token.revoked_at = now()
    # A setting can make its token valid again, and old logins must not come back with it.
    session.execute(delete(Login).filter_by(token_id=token.id))
    record_change(session, "token.revoked", token.name, id=token.id, models=token.models)
    for made in session.scalars(select(Token).filter_by(parent_id=token.id, revoked_at=None)).all():
        _revoke(session, made)


def ensure_admin_token(session: Session, configured: str | None) -> str | None:
    """Makes WEIGHBRIDGE_ADMIN_TOKEN valid, and its earlier values void.

    Where it is unset and no token was ever created, makes one and returns its secret.
    """
    secret_hash = None if configured is None else hash_secret(configured)
    for earlier in session.scalars(select(Token).filter_by(origin="setting", revoked_at=None)).all():
        if earlier.secret_hash != secret_hash:
            _revoke(session, earlier)
    if secret_hash:
        made_valid = session.scalar(
            insert(session, Token)
            .values(name=_SETTING, secret_hash=secret_hash, scope="admin", origin="setting")
            .on_conflict_do_update(
                index_elements=["secret_hash"], set_={"revoked_at": None}, where=Token.revoked_at.is_not(None)
            )
            .returning(Token.id)
        )
        if made_valid:
            record_change(session, "token.created", _SETTING, id=made_valid, scope="admin", models=None)
        return None
    if session.scalar(select(Token.id).filter_by(origin="created", scope="admin").limit(1)):
        return None
    return create_token(session, "admin", "admin")[1]


def create_startup_token(session: Session) -> str:
    """For the link and the command that `serve` prints, since no stored token can be shown again."""
    session.execute(delete(Token).filter_by(origin="startup").where(Token.expires_at < now()))
    return create_token(session, "startup", "admin", expires_at=now() + STARTUP_LIFETIME, origin="startup")[1]
