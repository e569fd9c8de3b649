"""Reports for a terminal: the verdict, the findings by rule, a short summary."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from audit.exports import Subject
from audit.exports.plain import (
    architecture_of,
    by_rule,
    facts_of,
    ignored_text,
    label_of,
    parts_of,
    parts_tally,
    place_in,
    policy_name,
    printable,
    remark_of,
    runs_on_of,
    tally_of,
    targets_of,
)
from audit.interface import type_text
from audit.report import Finding, Part, Port, Report
from audit.rules.catalogue import RULES

_CODES = {
    "fail": "1;31",
    "pass": "1;32",
    "error": "31",
    "warning": "33",
    "info": "36",
    "waived": "2",
    "strong": "1",
    "faint": "2",
}
_SHOWN = {"error": 5, "warning": 3, "info": 2, "waived": 2}
_PORTS = 4
_PARTS = 20
_LABEL = len("warning") + 2


@dataclass(frozen=True, slots=True)
class Screen:
    width: int = 100
    colour: bool = False
    everything: bool = False
    """Fold nothing away."""

    def paint(self, text: str, style: str | None) -> str:
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self.colour and style and text else text

    def row(
        self, label: str, text: str, label_style: str | None = None, style: str | None = None
    ) -> Iterator[str]:
        """A label, and text wrapped beside it. All text passes through here, and so is made printable."""
        indent = max(_LABEL, len(label) + 1)
        lines = textwrap.wrap(printable(text), max(self.width - indent, 16), break_on_hyphens=False) or [""]
        for number, line in enumerate(lines):
            margin = " " * indent if number else self.paint(label, label_style) + " " * (indent - len(label))
            yield (margin + self.paint(line, style)).rstrip()

    def limit(self, count: int) -> int | None:
        return None if self.everything else count


def _group(findings: Sequence[Finding], report: Report, screen: Screen) -> Iterator[str]:
    label, rule = label_of(findings[0]), findings[0]["rule"]
    shown = findings[: screen.limit(_SHOWN[label])]
    if len(findings) == 1:
        yield from screen.row(label, f"{rule}  {place_in(report, findings[0])}", label, "strong")
    else:
        yield from screen.row(label, f"{rule}  {len(findings):,} findings", label, "strong")
    for finding, following in zip(shown, [*shown[1:], None], strict=True):
        if len(findings) > 1:
            yield from screen.row("", place_in(report, finding), style="faint")
        yield from screen.row("", finding["message"])
        remark = remark_of(finding)
        if remark and not (following and remark_of(following) == remark):
            yield from screen.row("", remark, style="info")
    if len(findings) > len(shown):
        yield from screen.row("", f"... and {len(findings) - len(shown):,} more.", style="faint")
    if label == "error" and rule in RULES and not any(finding["hint"] for finding in shown):
        yield from screen.row("", RULES[rule].mend, style="info")


def _ports(label: str, ports: Sequence[Port], screen: Screen) -> Iterator[str]:
    shown = ports[: screen.limit(_PORTS)]
    for number, port in enumerate(shown):
        yield from screen.row("" if number else label, f"{port['name']}  {type_text(port)}", "faint")
    if len(ports) > len(shown):
        yield from screen.row("", f"... and {len(ports) - len(shown):,} more.", style="faint")


def _details(model: Report | Part, screen: Screen) -> Iterator[str]:
    if architecture := architecture_of(model):
        yield from screen.row("arch", architecture, "faint")
    for number, line in enumerate(runs_on_of(model)):
        yield from screen.row("" if number else "runs on", line, "faint")
    yield from _ports("inputs", model["summary"]["inputs"], screen)
    yield from _ports("outputs", model["summary"]["outputs"], screen)


def _parts(parts: Sequence[Part], screen: Screen) -> Iterator[str]:
    failed = sum(part["verdict"] == "fail" for part in parts)
    yield from screen.row("parts", parts_tally(failed, len(parts)), "faint")
    shown = parts[: screen.limit(max(_PARTS, failed))]
    for part in shown:
        yield ""
        yield from screen.row(part["verdict"], part["entry"], part["verdict"], "strong")
        if facts := facts_of(part):
            yield from screen.row("model", ", ".join(facts), "faint")
        yield from _details(part, screen)
    if len(parts) > len(shown):
        yield ""
        yield from screen.row("", f"... and {len(parts) - len(shown):,} more that pass.", style="faint")


def _report(subject: Subject, screen: Screen) -> Iterator[str]:
    report = subject.report
    headline = f"{subject.title}: {tally_of(report['findings'])}"
    yield from screen.row(report["verdict"].upper(), headline, report["verdict"], "strong")
    for group in by_rule(report["findings"]):
        yield ""
        yield from _group(group, report, screen)
    if facts := facts_of(report):
        yield ""
        yield from screen.row("model", ", ".join(facts), "faint")
    yield from _details(report, screen)
    if parts := parts_of(report):
        yield from _parts(parts, screen)
        if report["policy"]["source"] != "default" or targets_of(report):
            yield ""
    if targets := targets_of(report):
        yield from screen.row("targets", targets, "faint")
    if report["policy"]["source"] != "default":
        against = f", against {report['baseline']}" if report["baseline"] else ""
        yield from screen.row("policy", policy_name(report) + against, "faint")
    if ignored := ignored_text(report):
        yield from screen.row("", ignored)


def render(subjects: Sequence[Subject], screen: Screen | None = None) -> str:
    screen = screen or Screen()
    failed = [subject for subject in subjects if subject.report["verdict"] == "fail"]
    passed = [subject for subject in subjects if subject.report["verdict"] == "pass"]
    blocks = ["\n".join(_report(subject, screen)) for subject in (*failed, *passed)]
    if not subjects:
        return "There is no model to audit.\n"
    if len(subjects) > 1:
        verdict = "fail" if failed else "pass"
        total = (
            f"{len(failed):,} of {len(subjects):,} models fail"
            if failed
            else f"all {len(subjects):,} models pass"
        )
        blocks.insert(0, "\n".join(screen.row(verdict.upper(), total, verdict, "strong")))
    return ("\n\n" + screen.paint("-" * min(screen.width, 40), "faint") + "\n").join(blocks) + "\n"
