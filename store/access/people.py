"""People who log in through the identity provider, and what their groups allow."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import delete, func, or_, select, update
from sqlalchemy.orm import Session

from store.access.changes import record_change
from store.access.grants import Grant, models_with, team_models
from store.access.sso_settings import SsoSettings
from store.access.tokens import hash_secret
from store.database import visibility
from store.database.columns import now
from store.database.connection import insert
from store.database.paging import Page, Window, fetch_page
from store.database.tables import Login, Person, Scope, Token
from store.errors import NotFound


@dataclass(frozen=True, slots=True)
class Identity:
    """What the provider says of a person. Only the issuer and the subject identify them."""

    issuer: str
    subject: str
    name: str
    groups: list[str]


@dataclass(frozen=True, slots=True)
class ListedPerson(Identity):
    id: int
    logged_in_at: datetime
    logins: int
    """Those that have not ended."""


def note_login(session: Session, identity: Identity) -> int:
    """The person's id. The name and groups apply to their other logins too."""
    fields = {"name": identity.name, "scope": "read", "models": [], "origin": "person"}
    person_id: int = session.scalars(
        insert(session, Token)
        .values(secret_hash=_key(identity), **fields)
        .on_conflict_do_update(index_elements=["secret_hash"], set_={"name": identity.name})
        .returning(Token.id)
    ).one()
    latest = {"groups": identity.groups, "logged_in_at": now()}
    session.execute(
        insert(session, Person)
        .values(id=person_id, issuer=identity.issuer, subject=identity.subject, **latest)
        .on_conflict_do_update(index_elements=["id"], set_=latest)
    )
    return person_id


def note_refusal(session: Session, identity: Identity) -> None:
    """Someone who has left their groups loses their other logins. A stranger leaves no row."""
    known = select(Token.id).filter_by(secret_hash=_key(identity))
    session.execute(update(Person).where(Person.id.in_(known)).values(groups=identity.groups))


def grants_of(person: Person | Identity, settings: SsoSettings) -> list[Grant]:
    """By today's settings, so that a change to them reaches existing logins."""
    if person.issuer != settings.oidc_issuer:
        return []
    return [grant for group in person.groups for grant in settings.oidc_groups.get(group, ())]


def acting_as(person: Token, grants: Sequence[Grant], scope: Scope) -> Token:
    """The token, never stored, for one request that needs `scope`: it has just the models with that scope.

    So the scope of one group never combines with the models of another.
    """
    return Token(
        id=person.id,
        name=person.name,
        origin="person",
        scope=scope,
        models=models_with(grants, scope),
        team_models=team_models(grants) if scope == "admin" else None,
    )


def list_people(session: Session, window: Window, q: str | None = None) -> Page[ListedPerson]:
    visibility.require_all_models(session)
    query = select(Person)
    if q:
        texts = (Token.name, Person.subject)
        query = query.join(Person.token).where(or_(*(text.icontains(q, autoescape=True) for text in texts)))
    page = fetch_page(session, query, Person.id, window)
    current = (Login.token_id.in_([one.id for one in page.items]), Login.expires_at > now())
    counts = select(Login.token_id, func.count()).where(*current).group_by(Login.token_id)
    logins = dict(session.execute(counts).all())
    listed = [
        ListedPerson(
            one.issuer,
            one.subject,
            one.token.name,
            one.groups,
            one.id,
            one.logged_in_at,
            logins.get(one.id, 0),
        )
        for one in page.items
    ]
    return Page(listed, page.next)


def end_logins(session: Session, person_id: int) -> None:
    """Not for a team's administrator, since the person may be in other teams too."""
    visibility.require_all_models(session)
    person = session.get(Person, person_id)
    if person is None:
        raise NotFound(f"There is no person {person_id}.")
    current = delete(Login).where(Login.token_id == person_id, Login.expires_at > now())
    if ended := session.scalars(current.returning(Login.token_id)).all():
        record_change(session, "person.logged_out", person.token.name, id=person_id, logins=len(ended))


def _key(identity: Identity) -> str:
    """With its prefix, it is not the hash of any secret."""
    return f"person:{hash_secret(json.dumps([identity.issuer, identity.subject]))}"
