"""Sends reports where they were asked for: the terminal, files and the CI job's summary."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from audit.exports import FORMS, Subject, render, text
from audit.exports.text import Screen
from audit.report import Report

if TYPE_CHECKING:
    from audit.diff import Diff

_MAX_WIDTH = 120


def screen(show_all: bool = False) -> Screen:
    terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    colour = not os.environ.get("NO_COLOR") and (terminal or bool(os.environ.get("FORCE_COLOR")))
    return Screen(min(shutil.get_terminal_size((_MAX_WIDTH, 24)).columns, _MAX_WIDTH), colour, show_all)


def show(output: str, for_people: bool = True) -> None:
    """Documents are always UTF-8. In text for people, characters that the terminal lacks are escaped."""
    encoding = sys.stdout.encoding if for_people else "utf-8"
    click.echo(output.encode(encoding, "backslashreplace"), nl=False)


def _format_of(path: Path) -> str:
    name = path.name.lower().replace(".sarif.json", ".sarif")
    for format_name in sorted(FORMS, key=lambda format_name: -len(FORMS[format_name].suffix)):
        if name.endswith(FORMS[format_name].suffix):
            return format_name
    suffixes = ", ".join(form.suffix for form in FORMS.values())
    raise click.UsageError(
        f"The format of {path.name} is unknown. Use one of {suffixes}, or the command's --format."
    )


def file_formats(format_name: str | None, outputs: Sequence[Path]) -> dict[Path, str]:
    if format_name and len(outputs) > 1:
        raise click.UsageError("With several --output files, leave out --format: their extensions set it.")
    return {path: format_name or _format_of(path) for path in outputs}


def _in_repository(subject: Subject) -> Subject:
    """Code scanning wants paths from the top of the repository."""
    if subject.scheme:
        # GitHub refuses a whole SARIF file for one address that is not a file's.
        on_github = os.environ.get("GITHUB_ACTIONS")
        return replace(subject, folder=subject.folder.removeprefix(subject.scheme)) if on_github else subject
    here = Path.cwd()
    top = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    folder = Path(subject.folder).resolve()
    return replace(subject, folder=folder.relative_to(top).as_posix() if folder.is_relative_to(top) else "")


def _without_waived(subject: Subject) -> Subject:
    """GitHub's code scanning ignores suppressions, and would show a waived finding as an open alert."""
    report = subject.report.copy()
    report["findings"] = [finding for finding in report["findings"] if not finding["waived"]]
    return replace(subject, report=report)


def _rendered(format_name: str, subjects: Sequence[Subject]) -> str:
    if format_name == "sarif" and os.environ.get("GITHUB_ACTIONS"):
        subjects = [_without_waived(subject) for subject in subjects]
    return render(
        format_name, [_in_repository(subject) for subject in subjects] if format_name == "sarif" else subjects
    )


@dataclass(frozen=True, slots=True)
class Outcome:
    """What `check` or `upload` found."""

    subjects: Sequence[Subject]
    diffs: Sequence[tuple[Diff, str]] = ()
    """The changes since each baseline, with a title."""
    warnings: Sequence[str] = ()
    link: str | None = None

    @property
    def reports(self) -> list[Report]:
        return [subject.report for subject in self.subjects]

    def text(self, screen: Screen) -> str:
        parts = [text.render(self.subjects, screen)]
        if self.diffs:
            from audit.exports import changes

            parts += [changes.as_text(diff, title, screen) for diff, title in self.diffs]
        return "\n".join([*parts, f"{self.link}\n"] if self.link else parts)

    def document(self, format_name: str) -> str:
        parts = [_rendered(format_name, self.subjects)]
        if self.diffs and format_name == "markdown":
            from audit.exports import changes

            parts += [changes.as_markdown(diff, title) for diff, title in self.diffs]
        return "\n".join(parts)


def write_files(outcome: Outcome, files: Mapping[Path, str]) -> None:
    for path, format_name in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(outcome.document(format_name), "utf-8", "backslashreplace")


class Destinations(NamedTuple):
    format_name: str
    """The format of standard output."""
    files: dict[Path, str]
    screen: Screen

    @classmethod
    def chosen(cls, format_name: str | None, outputs: Sequence[Path], show_all: bool) -> Destinations:
        files = file_formats(format_name, outputs)
        return cls("text" if files or not format_name else format_name, files, screen(show_all))

    def send(self, outcome: Outcome) -> None:
        for warning in outcome.warnings:
            click.echo(f"Warning: {warning}", err=True)
        write_files(outcome, self.files)
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            try:
                with Path(summary).open("a", encoding="utf-8", errors="backslashreplace") as stream:
                    stream.write(outcome.document("markdown") + "\n")
            except OSError as error:
                click.echo(f"The job summary was not written: {error.strerror}.", err=True)
        if self.format_name == "text":
            show(outcome.text(self.screen))
        else:
            show(outcome.document(self.format_name), for_people=False)
            if outcome.link:
                click.echo(outcome.link, err=True)
