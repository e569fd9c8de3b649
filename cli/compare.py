"""`weighbridge diff`: compares two models, local or on a server."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import click

from audit.exports.plain import printable
from cli import options
from cli.output import screen, show
from cli.sources.locations import Location, as_remote
from cli.status import ModelFailed

if TYPE_CHECKING:
    from audit.diff import Diff, ViewOf
    from audit.diff.files import Opened
    from audit.diff.gate import Gate
    from audit.report import Description, Finding
    from cli.client import Server
    from cli.diff_sides import StoredSide

TIMEOUT_SECONDS = 900
_RETRY_SECONDS = 10
_Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True, slots=True)
class Compared:
    diff: Diff
    title: str
    failures: list[str]
    """Why it does not pass the gate that was asked for."""
    warnings: list[str]


def _locate(side: str) -> Location | tuple[str, str]:
    """A path or an address, or a model's name and version on the server."""
    if remote := as_remote(side):
        return remote
    if side and Path(side).exists():
        return Path(side)
    name, _, version = side.partition("@")
    if not name or not version or "/" in name:
        raise click.UsageError(f"{side!r} is neither an existing path nor NAME@VERSION.")
    return name, version


def _open(location: Location, shapes: _Shapes, exclude: Sequence[str], keep: ExitStack) -> Opened:
    from audit.diff.files import Opened
    from cli import local

    found = [
        (model, analysis) for _, model, analysis in local.opened([location], shapes, keep, exclude=exclude)
    ]
    if not any(analysis["format"] for _, analysis in found):
        raise options.NoVerdict(f"{location} cannot be compared. {found[0][1]['findings'][0]['message']}")
    return Opened.of(found)


def diff_opened(before: Opened, after: Opened) -> Diff:
    from audit.diff.files import diff_files
    from cli.progress import ProgressMeter

    with ProgressMeter("Comparing the values") as meter:
        return diff_files(before, after, meter)


def _by_figures(before: Opened | StoredSide, after: Opened | StoredSide) -> Diff:
    from audit import diff as comparison
    from audit.diff.files import Opened

    def described(side: Opened | StoredSide) -> tuple[Description, ViewOf]:
        return (side.description, side.view_of) if isinstance(side, Opened) else (side.report(), side.graph)

    (old, old_views), (new, new_views) = described(before), described(after)
    return comparison.diff(old, new, (old_views, new_views))


def _on_server(
    before: StoredSide, after: StoredSide, timeout: float | None, gate: Gate, warnings: list[str]
) -> Diff:
    """By values, if a worker has them within `timeout`. With None it is not asked."""
    from cli.diff_sides import figures_warning

    if timeout is not None:
        try:
            return after.compared_by_worker(before, timeout)
        except options.NoVerdict as refusal:
            if gate.is_set:
                raise
            warnings.append(figures_warning(refusal))
    return after.compared_by_figures(before)


def compare_models(
    before: str,
    after: str,
    shapes: _Shapes,
    url: str | None,
    *,
    require_same: bool = False,
    max_error: float | None = None,
    exclude: Sequence[str] = (),
    timeout: float = TIMEOUT_SECONDS,
    figures: bool = False,
) -> Compared:
    if max_error is not None and not (math.isfinite(max_error) and max_error >= 0):
        raise click.UsageError("The largest error must be a number of 0 or more, such as 0.02 for 2%.")
    first, second = _locate(before), _locate(after)
    from audit.diff.gate import Gate, Undecided

    gate, warnings = Gate(require_same, max_error), list[str]()
    if figures and gate.is_set:
        raise click.UsageError(
            "--exit-code and --max-error need the values, so they cannot go with --figures."
        )
    with ExitStack() as keep:

        @cache
        def server() -> Server:
            from cli.client import Server

            return keep.enter_context(Server(url, _RETRY_SECONDS))

        def stored(place: tuple[str, str]) -> StoredSide:
            from cli.diff_sides import StoredSide

            side = StoredSide(server(), *place)
            warnings.extend(side.warnings)
            return side

        if isinstance(first, tuple) and isinstance(second, tuple):
            found = _on_server(stored(first), stored(second), None if figures else timeout, gate, warnings)
        else:
            sides = [
                stored(place) if isinstance(place, tuple) else _open(place, shapes, exclude, keep)
                for place in (first, second)
            ]
            from audit.diff.files import Opened

            if gate.is_set or (not figures and all(isinstance(side, Opened) for side in sides)):
                found = diff_opened(
                    *(s if isinstance(s, Opened) else s.downloaded(shapes, keep) for s in sides)
                )
            else:
                found = _by_figures(*sides)
    try:
        return Compared(found, f"{before} to {after}", gate.failures(found), warnings)
    except Undecided as undecided:
        cause = next((f["message"] for f in _errors(found)), "")
        raise options.NoVerdict(f"{undecided} {cause}".strip()) from None


def _errors(found: Diff) -> list[Finding]:
    """Those that only a side that could not be read has."""
    own = {"before": found["findings"]["fixed"], "after": found["findings"]["new"]}
    return [f for side in found["unreadable"] for f in own[side] if f["severity"] == "error"]


@click.command()
@click.argument("before", type=click.Path())
@click.argument("after", type=click.Path())
@click.option("--format", "format_name", type=click.Choice(["text", "json", "markdown"]), default="text")
@click.option("--exit-code", is_flag=True, help="Exit 1 if anything differs.")
@click.option(
    "--max-error",
    type=float,
    metavar="R",
    help="Exit 1 if a weight has no partner, or a relative error above R. 0.02 is 2%.",
)
@click.option(
    "--figures", is_flag=True, help="Compare only the statistics of tensors, with no wait for a worker."
)
@options.input_shapes
@options.exclude
@options.server_url
@click.option(
    "--timeout",
    type=options.TIMEOUT,
    default=TIMEOUT_SECONDS,
    show_default=True,
    help="Seconds to wait for the server to compare two audits' values.",
)
@options.show_all
def diff(
    before: str,
    after: str,
    format_name: str,
    exit_code: bool,
    max_error: float | None,
    figures: bool,
    shapes: _Shapes,
    exclude: tuple[str, ...],
    url: str | None,
    timeout: float,
    show_all: bool,
) -> None:
    """Compare two models, which may be of different formats.

    Each is a path, hf://ORG/NAME[@REVISION][/PATH], s3://BUCKET/PREFIX, models:/NAME/VERSION, or
    NAME@REF on the server, where REF is a version, an alias, `latest` or audit:ID. Exits 0 whether or not
    they differ, unless --exit-code or --max-error is given.
    These exit 2 if the values could not be compared.

    \b
    Examples:
      weighbridge diff old/model.onnx new/model.onnx
      weighbridge diff model.onnx model.int8.onnx --max-error 0.05
      weighbridge diff detector@production detector@13 --format json
    """
    from audit.exports import changes

    with options.system_errors():
        compared = compare_models(
            before,
            after,
            shapes,
            url,
            require_same=exit_code,
            max_error=max_error,
            exclude=exclude,
            timeout=timeout,
            figures=figures,
        )
    for warning in compared.warnings:
        click.echo(f"Warning: {warning}", err=True)
    found, title, failures = compared.diff, compared.title, compared.failures
    if format_name == "text":
        show(changes.as_text(found, title, screen(show_all), failures))
    elif format_name == "markdown":
        show(changes.as_markdown(found, title, failures), for_people=False)
    else:
        show(json.dumps(found, allow_nan=False, check_circular=False) + "\n", for_people=False)
        for failure in failures:
            click.echo(printable(failure), err=True)
    if failures:
        raise ModelFailed
