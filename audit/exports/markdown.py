"""Reports as Markdown, for a pull request or a job summary."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from audit.exports import Subject
from audit.exports.plain import (
    architecture_of,
    by_rule,
    facts_of,
    label_of,
    parts_of,
    place_in,
    policy_of,
    printable,
    remark_of,
    runs_on_of,
    tally_of,
    targets_of,
)
from audit.interface import type_text

_PER_RULE = 5
_PORTS = 10
_MARKS = {"pass": "✅ Pass", "fail": "❌ Fail"}
_ROOM = 60_000
"""A comment on GitHub holds 65,536 characters."""
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&!$]")
# GitHub makes links, mentions and emoji of plain text. A word joiner, which has no width, stops that.
_AUTOMATIC = re.compile(r"[@#]|:(?=\S)|(?<=www)\.", re.I)


def escaped(text: str) -> str:
    return _AUTOMATIC.sub(r"\g<0>&#8288;", _MARKUP.sub(r"\\\g<0>", printable(text)))


def _report(subject: Subject) -> Iterator[str]:
    report = subject.report
    yield f"### {_MARKS[report['verdict']]}: {escaped(subject.title)}"
    yield ""
    link = f" [Open the audit]({quote(subject.url, safe=':/%?=&')})" if subject.url else ""
    facts = ", ".join(facts_of(report))
    yield escaped(f"{tally_of(report['findings']).capitalize()}.{f' {facts}.' if facts else ''}") + link
    if architecture := architecture_of(report):
        yield from ("", escaped(f"Architecture: {architecture}"))
    for line in runs_on_of(report):
        yield from ("", escaped(f"Runs on {line}."))
    if targets := targets_of(report):
        yield from ("", escaped(f"Targets: {targets}"))
    if policy := policy_of(report):
        yield from ("", escaped(f"Policy: {policy}"))
    if report["findings"]:
        yield from ("", "| Severity | Rule | Where | What |", "|---|---|---|---|")
    for group in by_rule(report["findings"]):
        start = f"| {label_of(group[0])} | `{group[0]['rule']}` |"
        for finding in group[:_PER_RULE]:
            what = "<br>".join(escaped(text) for text in (finding["message"], remark_of(finding)) if text)
            yield f"{start} {escaped(place_in(report, finding))} | {what} |"
        if len(group) > _PER_RULE:
            yield f"{start} | And {len(group) - _PER_RULE:,} more. |"
    if parts := parts_of(report):
        yield from ("", "| Verdict | Part | Model |", "|---|---|---|")
    for part in parts:
        lines = (
            ", ".join(facts_of(part)),
            architecture_of(part),
            *(f"Runs on {t}." for t in runs_on_of(part)),
        )
        what = "<br>".join(escaped(line) for line in lines if line)
        yield f"| {_MARKS[part['verdict']]} | {escaped(part['entry'])} | {what} |"
    summary = report["summary"]
    ports = [("input", p) for p in summary["inputs"][:_PORTS]] + [
        ("output", p) for p in summary["outputs"][:_PORTS]
    ]
    if ports:
        yield from ("", "| Kind | Name | Type |", "|---|---|---|")
        yield from (
            f"| {kind} | {escaped(port['name'])} | {escaped(type_text(port))} |" for kind, port in ports
        )
    yield ""


def render(subjects: Sequence[Subject]) -> str:
    lines, room = [], _ROOM
    ordered = sorted(subjects, key=lambda subject: subject.report["verdict"] == "pass")
    for line in (line for subject in ordered for line in _report(subject)):
        if (room := room - len(line) - 1) < 0:
            lines += ["", "The rest is left out to keep this short. The JSON report has all of it.", ""]
            break
        lines.append(line)
    return "\n".join(lines)
