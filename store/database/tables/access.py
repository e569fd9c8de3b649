"""Tables of who may do what, and of who changed what."""

from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column, relationship

from store.database.tables.base import LASTING_IDS, Base, Id, Now, mention_of, part_of

Scope = Literal["read", "upload", "admin"]
Origin = Literal["created", "setting", "startup", "person"]


class Token(Base):
    __tablename__ = "tokens"
    __table_args__ = LASTING_IDS

    id: Mapped[Id]
    name: Mapped[str]
    secret_hash: Mapped[str] = mapped_column(unique=True)
    scope: Mapped[Scope]
    models: Mapped[list[str] | None]
    """Patterns of the names of the only models that it sees. Null for all."""
    team_models: Mapped[list[str] | None]
    """Patterns of the models whose tokens and webhooks it manages. Null unless it administers a team."""
    origin: Mapped[Origin]
    """`setting` is WEIGHBRIDGE_ADMIN_TOKEN; `startup` is the short-lived one that `serve` prints.

    `person` is no API token: see `Person`.
    """
    created_by: Mapped[str | None]
    """The name of the token or the person that made it."""
    parent_id: Mapped[int | None]
    """The team administrator's token that made it, and with which it is revoked."""
    created_at: Mapped[Now]
    expires_at: Mapped[datetime | None]
    revoked_at: Mapped[datetime | None]
    last_used_at: Mapped[datetime | None]

    @property
    def team_admin(self) -> bool:
        return self.team_models is not None

    @property
    def is_person(self) -> bool:
        return self.origin == "person"


class Person(Base):
    """Someone who has logged in through the identity provider.

    Logins, audits and blobs refer to a token, so each person has a row there, with their name and this id.
    That row matches no secret and no model: their rights come from their groups, at each request.
    """

    __tablename__ = "people"

    id: Mapped[int] = part_of("tokens.id", primary_key=True)
    issuer: Mapped[str]
    subject: Mapped[str]
    groups: Mapped[list[str]]
    """As of their latest login."""
    logged_in_at: Mapped[datetime]

    token: Mapped[Token] = relationship(viewonly=True, lazy="joined", innerjoin=True)


class Login(Base):
    """A browser's session. It ends with its token."""

    __tablename__ = "logins"

    secret_hash: Mapped[str] = mapped_column(primary_key=True)
    token_id: Mapped[int] = part_of("tokens.id", index=True)
    expires_at: Mapped[datetime]


class FailedLogin(Base):
    __tablename__ = "failed_logins"
    __table_args__ = (Index(None, "address", "created_at"),)

    id: Mapped[Id]
    address: Mapped[str]
    created_at: Mapped[Now]


class Change(Base):
    """Names are kept as text, so that an entry outlives what it speaks of."""

    __tablename__ = "changes"
    __table_args__ = (Index(None, "model", "id"), LASTING_IDS)

    id: Mapped[Id]
    actor: Mapped[str]
    token_id: Mapped[int | None] = mention_of("tokens.id")
    person_id: Mapped[int | None] = mapped_column(index=True)
    action: Mapped[str]
    subject: Mapped[str]
    model: Mapped[str | None]
    detail: Mapped[dict[str, Any]]
    created_at: Mapped[Now]


class SharedValue(Base):
    """What all processes of an installation must agree on."""

    __tablename__ = "shared_values"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]
