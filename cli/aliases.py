"""`weighbridge promote`, `rollback` and `alias`: say which audit is in production."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from audit.exports.plain import printable
from cli import options
from cli.output import show
from cli.status import ModelFailed
from cli.tables import show_table

if TYPE_CHECKING:
    from cli.client import Server

_RETRY_SECONDS = 30


class _Aliases:
    """Those of one model on the server."""

    def __init__(self, server: Server, model: str) -> None:
        from cli.references import segment

        self.server, self.model, self._segment = server, model, segment
        self.route = f"models/{segment(model)}"

    def route_of(self, alias: str) -> str:
        return f"{self.route}/aliases/{self._segment(alias)}"

    def by_name(self) -> dict[str, dict[str, Any]]:
        return {alias["name"]: alias for alias in self.server.json("GET", f"{self.route}/aliases")["items"]}

    def existing(self, alias: str) -> dict[str, Any]:
        if found := self.by_name().get(alias):
            return found
        raise options.NoVerdict(f"The model {self.model} has no alias {alias}.")

    def tell(self, before: dict[str, Any] | None, after: dict[str, Any]) -> None:
        subject = f"{self.model}@{after['name']}"
        if before and before["audit_id"] == after["audit_id"]:
            _say(f"{subject} is already {_target(after)}.")
        else:
            was = f" It was {_target(before)}, set by {before['moved_by']}." if before else ""
            _say(f"{subject} is now {_target(after)}.{was}")
        if after["standing"] != "pass":
            click.echo(printable(f"Warning: {after['standing_reason']}"), err=True)


@contextmanager
def _aliases_of(model: str, url: str | None) -> Iterator[_Aliases]:
    from cli.client import Server

    with Server(url, _RETRY_SECONDS) as server:
        yield _Aliases(server, model)


def _split(_context: click.Context, argument: click.Parameter, text: str) -> tuple[str, str]:
    name, _, ref = text.partition("@")
    if not name or not ref:
        raise click.BadParameter(f"{text!r} is not {argument.metavar}.")
    return name, ref


def _target(alias: dict[str, Any]) -> str:
    return f"version {alias['version']} (audit {alias['audit_id']})"


def _say(line: str) -> None:
    show(f"{printable(line)}\n")


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")


@click.command()
@click.argument("reference", metavar="NAME@REF", callback=_split)
@click.argument("alias")
@click.option("--from", "expected", metavar="VERSION", help="Change nothing unless ALIAS is at this version.")
@options.server_url
def promote(reference: tuple[str, str], alias: str, expected: str | None, url: str | None) -> None:
    """Point an alias at a passing audit.

    REF is a version, another alias, or `latest`. The token needs the scope admin.
    Exits 1 if the audit failed or a rerun overturned it, and 2 for any other refusal.

    \b
    Examples:
      weighbridge promote detector@2.1 staging
      weighbridge promote detector@staging production --from 2.0
    """
    from cli.references import overturn_of, resolve

    name, ref = reference
    with _aliases_of(name, url) as aliases:
        audit = resolve(aliases.server, name, ref)
        failure = f"{name}@{audit['version']} failed." if audit["verdict"] == "fail" else overturn_of(audit)
        if failure:
            click.echo(printable(f"{failure} It cannot be promoted. See {audit['url']}"), err=True)
            raise ModelFailed
        before = aliases.by_name().get(alias)
        is_there = before and before["audit_id"] == audit["id"]
        if expected is not None and not is_there and not (before and before["version"] == expected):
            state = f"is {_target(before)}, set by {before['moved_by']}" if before else "does not exist"
            raise options.NoVerdict(f"{name}@{alias} {state}. Nothing was changed.")
        body = {"audit_id": audit["id"], "expected_audit_id": before["audit_id"] if before else None}
        aliases.tell(before, aliases.server.json("PUT", aliases.route_of(alias), json=body))


@click.command()
@click.argument("reference", metavar="NAME@ALIAS", callback=_split)
@options.server_url
def rollback(reference: tuple[str, str], url: str | None) -> None:
    """Undo an alias's last promotion.

    Run it again to undo the promotion before that. The token needs the scope admin.

    \b
    Example:
      weighbridge rollback detector@production
    """
    name, alias = reference
    with _aliases_of(name, url) as aliases:
        before = aliases.existing(alias)
        # With this, a request that is sent again does not go back a second step.
        query = {"expected_audit_id": before["audit_id"]}
        aliases.tell(before, aliases.server.json("POST", f"{aliases.route_of(alias)}/rollback", params=query))


@click.group()
def alias() -> None:
    """List and remove aliases, and show who moved them."""


@alias.command("list")
@click.argument("name")
@options.server_url
def list_(name: str, url: str | None) -> None:
    """List a model's aliases, and how each stands under today's rules."""
    with _aliases_of(name, url) as aliases:
        found = aliases.by_name().values()
    rows = [
        (a["name"], a["version"], a["audit_id"], a["standing"], _minute(a["moved_at"]), a["moved_by"])
        for a in found
    ]
    show_table(("ALIAS", "VERSION", "AUDIT", "TODAY", "MOVED (UTC)", "BY"), rows)
    for alias in found:
        if alias["standing"] != "pass":
            _say(f"{alias['name']}: {alias['standing_reason']}")


@alias.command()
@click.argument("name")
@click.option("--limit", type=click.IntRange(1, 1000), default=50, show_default=True)
@options.server_url
def history(name: str, limit: int, url: str | None) -> None:
    """Show who moved a model's aliases, newest first."""
    with _aliases_of(name, url) as aliases:
        moves = aliases.server.json("GET", f"{aliases.route}/alias-history", params={"limit": limit})["items"]
    rows = [
        (_minute(m["created_at"]), m["alias"], m["action"], m["previous_version"], m["version"], m["actor"])
        for m in moves
    ]
    show_table(("WHEN (UTC)", "ALIAS", "ACTION", "FROM", "TO", "BY"), rows)


@alias.command()
@click.argument("reference", metavar="NAME@ALIAS", callback=_split)
@options.server_url
def remove(reference: tuple[str, str], url: str | None) -> None:
    """Remove an alias. Its history is kept. The token needs the scope admin."""
    name, alias = reference
    with _aliases_of(name, url) as aliases:
        before = aliases.existing(alias)
        aliases.server.request(
            "DELETE", aliases.route_of(alias), params={"expected_audit_id": before["audit_id"]}
        )
    _say(f"{name}@{alias} is removed. It was {_target(before)}.")
