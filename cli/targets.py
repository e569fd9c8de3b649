"""`weighbridge targets`: lists the known runtimes, or the releases that load a model."""

from __future__ import annotations

import json
from collections.abc import Iterator

import click
from typing_extensions import TypedDict

from audit.exports import Subject
from audit.exports.plain import label_of, place_of
from audit.exports.text import Screen
from audit.findings import finding
from audit.report import Analysis, Report, RunsOn
from audit.support import Obstacle, Support, runtimes_of
from audit.targets import known_runtimes, lines, ranges_text
from cli import options
from cli.output import screen, show
from cli.sources.locations import LOCATION, Location
from cli.status import ModelFailed
from parsers.formats import FORMATS
from parsers.phrases import same_problem
from parsers.problems import RuleId
from parsers.runtimes import RUNTIMES

_SHOWN = 10


class Cause(TypedDict):
    """One reason for which some releases refuse a model."""

    runtime: str
    releases: list[str]
    reason: str
    node: str | None
    graph: str | None
    nodes: int
    fix: str | None
    fix_for: list[str]
    """Those of `releases` that `fix` is meant for. Older ones may need more."""
    silent: bool


class Answer(TypedDict):
    entry: str
    format: str | None
    runs_on: list[RunsOn] | None
    refusals: list[Cause]
    note: str | None
    """Why `runs_on` is null or empty."""


def _causes(support: Support) -> Iterator[Cause]:
    """The one that sets the bound first. A cause's place and fix are those in its newest release."""
    found: dict[tuple[str, bool], dict[str, Obstacle]] = {}
    for release in reversed(support.releases):
        for obstacle in support.obstacles(release):
            found.setdefault((obstacle.refusal.subject, obstacle.refusal.silent), {})[release] = obstacle
    for (reason, _), by_release in found.items():
        releases = list(reversed(by_release))
        obstacle = by_release[releases[-1]]
        yield Cause(
            runtime=support.runtime,
            releases=releases,
            reason=reason,
            node=obstacle.need["node"],
            graph=obstacle.need["graph"],
            nodes=obstacle.nodes if obstacle.need["node"] is not None else 0,
            fix=obstacle.refusal.fix,
            fix_for=[r for r in releases if by_release[r].refusal.fix == obstacle.refusal.fix],
            silent=obstacle.refusal.silent,
        )


def _note(report: Report) -> str | None:
    if report["runs_on"] is not None:
        return None if report["runs_on"] else f"There are no targets for the format {report['format']}."
    if error := next((found for found in report["findings"] if label_of(found) == "error"), None):
        return f"{error['message']} `weighbridge check` gives the whole report."
    return "Too little of the model could be checked to tell what it needs."


def _answer(subject: Subject, analysis: Analysis) -> Answer:
    report, needs = subject.report, analysis.get("needs") or ()
    runtimes = runtimes_of(report["format"]) if report["runs_on"] else ()
    return Answer(
        entry=subject.title,
        format=report["format"],
        runs_on=report["runs_on"],
        refusals=[cause for runtime in runtimes for cause in _causes(Support(runtime, needs))],
        note=_note(report),
    )


def _cause_rows(cause: Cause, format_name: str | None, terminal: Screen) -> Iterator[str]:
    known = RUNTIMES[cause["runtime"]].profile().releases()
    releases, fix_for = ranges_text(cause["releases"], known), ranges_text(cause["fix_for"], known)
    at = finding(RuleId.TARGET_UNSUPPORTED, "", node=cause["node"], graph=cause["graph"])
    place = f", at {place_of(at, format_name)}" if cause["node"] else ""
    silent = " The model loads, and then fails or gives wrong results." if cause["silent"] else ""
    more = same_problem(max(cause["nodes"] - 1, 0), FORMATS[format_name or ""].node_word)
    yield from terminal.row("not on", f"{releases}: {cause['reason']}{place}.{more}{silent}", "warning")
    if cause["fix"]:
        yield from terminal.row(
            "", (f"For {fix_for}: " if fix_for != releases else "") + cause["fix"], style="info"
        )


def _answer_rows(answer: Answer, terminal: Screen) -> Iterator[str]:
    title = answer["entry"] + (f" ({answer['format']})" if answer["format"] else "")
    yield from terminal.row("model", title, "faint", "strong")
    if answer["note"]:
        yield from terminal.row("unknown" if answer["runs_on"] is None else "note", answer["note"], "warning")
    for entry in answer["runs_on"] or ():
        yield from terminal.row("runs on", entry["text"], "pass" if entry["oldest"] else "fail", "strong")
        causes = [cause for cause in answer["refusals"] if cause["runtime"] == entry["runtime"]]
        shown = causes[: terminal.limit(_SHOWN)]
        for cause in shown:
            yield from _cause_rows(cause, answer["format"], terminal)
        if len(causes) > len(shown):
            yield from terminal.row("", f"... and {len(causes) - len(shown):,} more.", style="faint")


def _runtime_rows(terminal: Screen) -> Iterator[str]:
    for runtime in known_runtimes():
        yield terminal.paint(f"{runtime['name']}@VERSION", "strong")
        yield from terminal.row("runtime", runtime["title"], "faint")
        yield from terminal.row("reads", ", ".join(runtime["formats"]), "faint")
        known = runtime["releases"] if terminal.everything else lines(runtime["releases"])
        yield from terminal.row("known", ", ".join(known), "faint")
        yield ""
    yield from terminal.row(
        "note", "Two numbers mean the last patch of that line. --all lists the patches.", "faint"
    )


def _is_failure(answer: Answer) -> bool:
    runs_on = answer["runs_on"]
    return runs_on is None or (bool(runs_on) and not any(entry["oldest"] for entry in runs_on))


@click.command()
@click.argument("paths", nargs=-1, type=LOCATION)
@click.option("--format", "format_name", type=click.Choice(["text", "json"]), default="text")
@options.exclude
@options.show_all
def targets(paths: tuple[Location, ...], format_name: str, exclude: tuple[str, ...], show_all: bool) -> None:
    """List runtimes, or the releases that load a model.

    With a path, it also says why the other releases do not load the model.

    Paths are as for `check`. Exits 0 unless a model is broken or no known release loads it, which gives 1.
    Exits 2 if there is no answer.

    \b
    Examples:
      weighbridge targets
      weighbridge targets model.onnx
      weighbridge targets export/ --format json
    """
    terminal = screen(show_all)
    if not paths:
        if format_name == "json":
            show(json.dumps({"runtimes": known_runtimes()}) + "\n", for_people=False)
        else:
            show("\n".join(_runtime_rows(terminal)) + "\n")
        return
    from audit.judgement import judge
    from cli import local
    from cli.verdict import require_verdict

    with options.system_errors():
        found = local.opened(paths, {}, None, exclude=exclude)
        judged = [(Subject(judge(analysis), folder), analysis) for folder, _, analysis in found]
    answers = [_answer(subject, analysis) for subject, analysis in judged]
    if format_name == "json":
        show(json.dumps({"models": answers}) + "\n", for_people=False)
    else:
        show("\n\n".join("\n".join(_answer_rows(answer, terminal)) for answer in answers) + "\n")
    require_verdict([subject.report for subject, _ in judged])
    if any(map(_is_failure, answers)):
        raise ModelFailed
