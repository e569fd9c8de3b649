"""`weighbridge token`: manages tokens in the database itself, and so needs none."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import click

from cli.existing import existing_store
from cli.tables import show_table

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from store.database.tables import Scope, Token


@click.group()
def token() -> None:
    """Create, list and revoke access tokens. Run it with the settings of the service."""


@token.command()
@click.argument("name")
@click.option("--scope", type=click.Choice(["read", "upload", "admin"]), default="upload", show_default=True)
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="PATTERN",
    help="Limit the token to these models, such as 'asr-*'.",
)
@click.option(
    "--team-admin",
    is_flag=True,
    help="With --scope admin and --model: also manage those models' tokens and webhooks.",
)
@click.option("--days", type=click.IntRange(1, 36500), help="Expire after this many days.")
def create(name: str, scope: Scope, models: tuple[str, ...], team_admin: bool, days: int | None) -> None:
    """Create a token and print it. It cannot be shown again."""
    from pydantic import TypeAdapter, ValidationError

    from store.access.tokens import create_token
    from store.database.names import NamePatterns

    if not (0 < len(name) <= 255 and name.isprintable()):
        raise click.BadParameter("it must be 1 to 255 printable characters.", param_hint="NAME")
    if team_admin and (scope != "admin" or not models):
        raise click.UsageError("--team-admin needs --scope admin and at least one --model.")
    try:
        patterns = TypeAdapter(NamePatterns).validate_python(models) if models else None
    except ValidationError:
        message = "give at most 100 patterns, each of 1 to 128 letters, digits and . _ - * ?"
        raise click.BadParameter(message, param_hint="--model") from None
    expires_at = datetime.now(UTC) + timedelta(days=days) if days else None
    with _transaction() as session:
        _, secret = create_token(
            session, name, scope, models=patterns, expires_at=expires_at, team_admin=team_admin
        )
    click.echo(secret)


@token.command("list")
def list_() -> None:
    """List tokens, newest first."""
    from store.access.tokens import list_tokens
    from store.database.paging import Window

    with _transaction() as session:
        found = list_tokens(session, Window(limit=2**30)).items
    show_table(("ID", "NAME", "SCOPE", "MODELS", "STATE", "LAST USED"), [_row(one) for one in found])


@token.command()
@click.argument("token_id", metavar="ID", type=click.IntRange(1, 2**63 - 1))
def revoke(token_id: int) -> None:
    """Revoke the token with this ID, and end its logins."""
    from store.access.tokens import revoke_token

    with _transaction() as session:
        revoked = revoke_token(session, token_id)
    click.echo(f"Token {revoked.id} ({revoked.name}) is revoked.", err=True)


@contextmanager
def _transaction() -> Iterator[Session]:
    with existing_store() as (_, database), database.write() as session:
        yield session


def _row(token: Token) -> tuple[str, ...]:
    if token.revoked_at:
        state = "revoked"
    elif token.expires_at:
        state = "expired" if token.expires_at <= datetime.now(UTC) else f"until {token.expires_at:%Y-%m-%d}"
    else:
        state = "valid"
    last_used = f"{token.last_used_at:%Y-%m-%d %H:%M}" if token.last_used_at else "never"
    scope = "team-admin" if token.team_admin else token.scope
    return str(token.id), token.name, scope, ",".join(token.models or ["*"]), state, last_used
