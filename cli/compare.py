"""`weighbridge diff`: compares two models, here or on a server."""

from __future__ import annotations

import json
from pathlib import Path

import click

from audit.report import Report
from cli import options
from cli.output import screen, show

_PATIENCE_SECONDS = 10


def _stored(name: str, version: str, url: str | None) -> Report:
    from cli.client import Server

    with Server(url, _PATIENCE_SECONDS) as server:
        wanted = {"model": name, "version": version, "status": "done", "limit": 1}
        if not (audits := server.json("GET", "audits", params=wanted)["items"]):
            raise options.NoVerdict(f"The server has no finished audit of {name}@{version}.")
        report: Report = server.json("GET", f"audits/{audits[0]['id']}/report")
    return report


def _report(side: str, url: str | None, shapes: dict[str, tuple[int, ...]]) -> Report:
    from audit.judgement import judge

    name, _, version = side.partition("@")
    if Path(side).exists():
        from cli.local import one_analysis

        return judge(one_analysis(Path(side), shapes))
    if not name or not version or "/" in name:
        raise click.UsageError(f"{side!r} is neither a path nor NAME@VERSION.")
    return _stored(name, version, url)


@click.command()
@click.argument("before", type=click.Path())
@click.argument("after", type=click.Path())
@click.option("--format", "form", type=click.Choice(["text", "json", "markdown"]), default="text")
@options.input_shapes
@options.server_url
@options.show_all
def diff(
    before: str, after: str, form: str, shapes: dict[str, tuple[int, ...]], url: str | None, everything: bool
) -> None:
    """Compare two models, of one format or of two.

    Each is a path, or NAME@VERSION on the server. Exits 0 whether or not they differ.

    \b
    Examples:
      weighbridge diff old/model.onnx new/model.onnx
      weighbridge diff model.onnx mobile/net.param
      weighbridge diff detector@12 detector@13 --format json
    """
    from audit import diff as comparison
    from audit.exports import changes

    with options.machine_faults():
        found = comparison.diff(_report(before, url, shapes), _report(after, url, shapes))
    title = f"{before} to {after}"
    if form == "text":
        show(changes.as_text(found, title, screen(everything)))
    else:
        document = (
            json.dumps(found, allow_nan=False) + "\n" if form == "json" else changes.as_markdown(found, title)
        )
        show(document, for_people=False)
