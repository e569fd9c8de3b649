"""`weighbridge reaudit`: asks a server to judge its models again, and prints the verdicts that changed."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from audit.exports.plain import printable
from cli import options
from cli.output import show
from cli.status import ModelFailed
from parsers.phrases import count_of

if TYPE_CHECKING:
    from cli.client import Server

_PROGRESS_SECONDS = 5
_RETRY_SECONDS = 300
_LISTED = {"changes": "changed", "skipped": "skipped", "errored": "errored"}
"""The lists in the JSON output, and the outcome that each holds."""
Document = dict[str, Any]


def _start(server: Server, patterns: tuple[str, ...], dry_run: bool) -> Document:
    headers = {"Idempotency-Key": str(uuid.uuid4())}
    started: Document = server.json(
        "POST", "reaudits", json={"models": patterns, "dry_run": dry_run}, headers=headers
    )
    if not started["total"]:
        raise options.NoVerdict(
            f"No model with a release matches {', '.join(patterns)}. "
            "Put a pattern in quotes, so that the shell does not replace it with file names."
        )
    return started


def _follow(server: Server, found: Document, timeout: float | None) -> Document:
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    while found["finished_at"] is None:
        asked = time.monotonic()
        if asked >= deadline:
            raise options.NoVerdict(f"The reaudit has not ended after {timeout:g} s. {_goes_on(found)}")
        wait, done = min(deadline - asked, _PROGRESS_SECONDS), found["done"]
        found = server.json("GET", f"reaudits/{found['id']}", params={"wait": f"{wait:.3f}"})
        if found["finished_at"] is None:
            if found["done"] != done:
                progress = f"{found['done']:,} of {found['total']:,}, {found['counts']['changed']:,} changed"
                click.echo(progress, err=True)
            # A busy server answers at once instead of waiting.
            time.sleep(max(asked + wait - time.monotonic(), 0))
    return found


def _goes_on(found: Document) -> str:
    return f"It goes on at the server. To stop it: weighbridge reaudit --cancel {found['id']}"


def _results(server: Server, found: Document, outcome: str) -> Iterator[Document]:
    cursor = "" if found["counts"][outcome] else None
    while cursor is not None:
        query = {"outcome": outcome, "limit": 1000, "cursor": cursor}
        page = server.json("GET", f"reaudits/{found['id']}/results", params=query)
        yield from page["items"]
        cursor = page["next"]


def _text(found: Document) -> Iterator[str]:
    for result in (result for name in _LISTED for result in found[name]):
        label = (result["after"] or result["outcome"]).upper()
        was = f", was {result['before']}" if result["after"] and result["before"] else ""
        yield f"{label:9}{result['model']}@{result['version']} ({', '.join(result['refs'])}){was}"
        yield f"{'':9}{result['reason']}"
        yield ""
    counts = found["counts"]
    tally = [f"{counts['changed']:,} {'would change' if found['dry_run'] else 'changed'}"]
    tally += [
        f"{counts[name]:,} {name}"
        for name in ("unchanged", "skipped", "errored", "cancelled")
        if counts[name]
    ]
    kind = "Dry run" if found["dry_run"] else "Reaudit"
    yield f"{kind} of {count_of(found['total'], 'upload')}: {', '.join(tally)}."
    yield found["url"]


def _print(server: Server, found: Document, format_name: str) -> Document:
    found |= {name: list(_results(server, found, outcome)) for name, outcome in _LISTED.items()}
    if format_name == "json":
        show(json.dumps(found, indent=2) + "\n", for_people=False)
    else:
        show("".join(f"{printable(line)}\n" for line in _text(found)))
    return found


@click.command()
@click.argument("patterns", metavar="PATTERN...", nargs=-1)
@click.option("--dry-run", is_flag=True, help="Only list the verdicts that would change.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="The format of standard output.",
)
@click.option("--timeout", type=options.TIMEOUT, help="Seconds to wait for the end. Default: no limit.")
@click.option("--no-wait", is_flag=True, help="Exit 0 once the server has queued the reaudit.")
@click.option("--cancel", metavar="ID", type=click.IntRange(1), help="Stop this reaudit, and start none.")
@options.server_url
def reaudit(
    patterns: tuple[str, ...],
    dry_run: bool,
    format_name: str,
    timeout: float | None,
    no_wait: bool,
    cancel: int | None,
    url: str | None,
) -> None:
    """Audit stored models again by the current rules.

    It takes the latest and the aliased audits of each model whose name matches, and needs a token with the
    scope admin. Exits 1 if a verdict turns to fail, else 2 if an upload could not be judged or no model
    matches, else 0. Files that gc has dropped are listed, and do not count.

    \b
    Examples:
      weighbridge reaudit '*' --dry-run
      weighbridge reaudit 'vision-*' --format json
    """
    from cli.client import Server

    if bool(patterns) == bool(cancel) or (cancel and dry_run):
        raise click.UsageError("Give a pattern such as '*', or else only --cancel ID.")
    with Server(url, _RETRY_SECONDS if timeout is None else timeout) as server, options.system_errors():
        if cancel:
            _print(server, server.json("POST", f"reaudits/{cancel}/cancel"), format_name)
            return
        found = _start(server, patterns, dry_run)
        if no_wait:
            show((json.dumps(found, indent=2) if format_name == "json" else printable(found["url"])) + "\n")
            return
        click.echo(f"Reaudit {found['id']} has {count_of(found['total'], 'upload')} to judge.", err=True)
        try:
            found = _follow(server, found, timeout)
        except KeyboardInterrupt:
            click.echo(f"\n{_goes_on(found)}", err=True)
            raise
        found = _print(server, found, format_name)
    if any(change["after"] == "fail" for change in found["changes"]):
        raise ModelFailed
    if unjudged := found["counts"]["errored"] + found["counts"]["cancelled"]:
        raise options.NoVerdict(f"{count_of(unjudged, 'upload')} could not be judged.")
