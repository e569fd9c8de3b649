"""Reports as JUnit XML: a suite per model, with a case for the verdict and one for each rule that spoke."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from audit.exports import Subject
from audit.exports.plain import (
    architecture_of,
    by_rule,
    facts_of,
    label_of,
    place_in,
    policy_of,
    printable,
    tally_of,
    targets_of,
    waiver_text,
)
from audit.judgement import is_failing
from audit.parts import is_bundle, split
from audit.report import Finding, Report
from parsers.phrases import listed


def _details(findings: Sequence[Finding], report: Report) -> str:
    parts = ((place_in(report, f), f["message"], f["hint"]) for f in findings)
    return "\n\n".join("\n".join(printable(line) for line in lines if line) for lines in parts)


def _count(element: Element) -> None:
    for name, tag in (
        ("tests", "testcase"),
        ("failures", "failure"),
        ("errors", "error"),
        ("skipped", "skipped"),
    ):
        element.set(name, str(sum(1 for _ in element.iter(tag))))


def _suite(subject: Subject) -> Element:
    # GitLab and Jenkins follow a case from run to run by these names, so the version is in neither.
    report, title = subject.report, printable(subject.name or subject.title)
    suite = Element("testsuite", name=title)
    facts = {"version": subject.version, "architecture": architecture_of(report)}
    facts |= {"policy": policy_of(report), "targets": targets_of(report)}
    facts |= {f"runs on {entry['runtime']}": entry["text"] for entry in report.get("runs_on") or ()}
    facts |= {f"architecture of {part['entry']}": architecture_of(part) for part in report.get("parts", ())}
    if any(facts.values()):
        SubElement(suite, "properties").extend(
            Element("property", name=printable(name), value=printable(text))
            for name, text in facts.items()
            if text
        )
    if report["verdict"] == "pass":
        _add_pass(suite, title, report)
    # A part's cases are a class of their own. A finding that several parts have is in a class of them all.
    by_owners: dict[tuple[str, ...], list[Finding]] = {}
    for finding in report["findings"]:
        by_owners.setdefault(tuple(finding.get("parts", ())), []).append(finding)
    for part in split(report).values() if is_bundle(report) else ():
        if part["verdict"] == "pass":
            _add_pass(suite, printable(f"{title}: {part['entry']}"), part)
    for owners, findings in by_owners.items():
        _add_findings(suite, printable(f"{title}: {listed(owners)}") if owners else title, report, findings)
    _count(suite)
    return suite


def _add_pass(suite: Element, title: str, report: Report) -> None:
    case = SubElement(suite, "testcase", classname=title, name="audit")
    SubElement(case, "system-out").text = ", ".join([tally_of(report["findings"]), *facts_of(report)])


def _add_findings(suite: Element, title: str, report: Report, findings: Sequence[Finding]) -> None:
    for group in by_rule(findings):
        first = group[0]
        case = SubElement(suite, "testcase", classname=title, name=f"{first['rule']} ({label_of(first)})")
        details = _details(group, report)
        if is_failing(first, report["policy"]["fail_on"]):
            SubElement(
                case, "failure", type=first["rule"], message=printable(first["message"])
            ).text = details
            continue
        if first["waived"]:
            SubElement(case, "skipped", message=printable(waiver_text(first)))
        SubElement(case, "system-out").text = details


def render(subjects: Sequence[Subject]) -> str:
    root = Element("testsuites", name="weighbridge")
    root.extend(map(_suite, subjects))
    _count(root)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
