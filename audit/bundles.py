"""Judges several models: each as if it were alone, and then what the baseline has and they lack."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import cast

from audit.findings import SEVERITIES, empty_summary, finding
from audit.interface import interface_changes
from audit.judgement import is_failing, judge
from audit.parts import is_bundle, pair, split
from audit.policy import DEFAULT_POLICY, Policy
from audit.report import Analysis, Description, Finding, Part, Report, Verdict
from audit.runs_on import as_judged
from audit.waivers import Waiver
from parsers.phrases import listed
from parsers.problems import RuleId

_HINT = "If that is intended, waive this finding, or make this version the baseline."


def _entries(models: Sequence[Description]) -> list[str]:
    return [model["entry"] or "" for model in models]


def _weight_bytes(models: Sequence[Description]) -> int:
    return sum(model["summary"]["weight_bytes"] or 0 for model in models)


def _size_changes(
    gone: Sequence[Description], new: Sequence[Description], policy: Policy
) -> Iterator[Finding]:
    """New parts may be the lost ones renamed, merged or split, so the two groups are compared in sum."""
    before, after, file = _weight_bytes(gone), _weight_bytes(new), gone[0]["entry"]
    account = f"The baseline has {listed(_entries(gone))} with {before:,} bytes of weights. This version "
    account += (
        f"has {listed(_entries(new))} with {after:,} instead" if new else "has nothing in place of that"
    )
    growth, shrink = policy.max_growth_percent, policy.max_shrink_percent
    if growth is not None and (after - before) * 100 > before * growth:
        message = f"{account}, and the policy allows {growth:g}% of growth."
        yield finding(RuleId.MAX_GROWTH, message, _HINT, file=file)
    if shrink is None:
        return
    if (before - after) * 100 > before * shrink or (not new and shrink < 100):
        message = f"{account}, and the policy allows the weights to shrink by {shrink:g}%."
        yield finding(RuleId.MAX_SHRINK, message, _HINT, file=file)
    else:
        yield finding(RuleId.MAX_SHRINK, f"{account}, which the policy allows.", severity="info", file=file)


def _lost_interfaces(gone: Sequence[Description], new: Sequence[Description]) -> Iterator[Finding]:
    for model in gone:
        summary, entry = model["summary"], model["entry"]
        has_ports = summary["inputs"] or summary["outputs"]
        if has_ports and all(interface_changes(summary, other["summary"]) for other in new):
            message = f"The baseline has {entry}, and no model of this version has its inputs and outputs."
            yield finding(RuleId.INTERFACE_CHANGED, message, _HINT, file=entry)


def judge_absent(
    baselines: Sequence[Description],
    models: Sequence[Analysis],
    policy: Policy,
    *,
    baseline_name: str | None = None,
    waivers: Iterable[Waiver] = (),
    today: date | None = None,
) -> Report | None:
    """A report on the baseline's models that none of `models` pairs with. None if there is no finding."""
    partners = pair(_entries(baselines), _entries(models))
    paired = set(partners)
    gone = [model for position, model in enumerate(baselines) if position not in paired]
    if not gone or not models:
        return None
    new = [model for model, partner in zip(models, partners, strict=True) if partner is None]
    found = list(_size_changes(gone, new, policy))
    if policy.stable_interface:
        found += _lost_interfaces(gone, new)
    absent = Analysis(
        entry=gone[0]["entry"],
        format=None,
        format_version=None,
        producer=None,
        metadata={},
        files=[],
        summary=empty_summary(),
        tensors=[],
        findings=found,
        analyser=models[0]["analyser"],
        graph=None,
        runtime_graph=None,
    )
    report = judge(absent, policy, baseline_name=baseline_name, waivers=waivers, today=today)
    return report if report["findings"] else None


def _merged(reports: dict[str, Report]) -> Iterable[Finding]:
    """A finding that several parts have, as of a config that they share, is listed once."""
    merged: dict[tuple[str, int], Finding] = {}
    for entry, report in reports.items():
        seen: Counter[str] = Counter()
        for found in report["findings"]:
            own: Finding = {**found, "file": found["file"] or entry, "parts": []}
            text = json.dumps(own, sort_keys=True)
            seen[text] += 1
            merged.setdefault((text, seen[text]), own)["parts"].append(entry)
    return merged.values()


def _verdict(findings: Iterable[Finding], fail_on: str) -> Verdict:
    return "fail" if any(is_failing(found, fail_on) for found in findings) else "pass"


def judged_parts(parts: Sequence[Part], findings: Sequence[Finding], fail_on: str) -> list[Part]:
    """The parts of an analysis, with the verdicts that a report's findings give them."""
    failed = {entry for found in findings if is_failing(found, fail_on) for entry in found["parts"]}
    return [
        {
            **part,
            "verdict": "fail" if part["entry"] in failed else "pass",
            "runs_on": as_judged(part.get("runs_on"), (f for f in findings if part["entry"] in f["parts"])),
        }
        for part in parts
    ]


def judge_upload(
    analysis: Analysis,
    policy: Policy = DEFAULT_POLICY,
    *,
    baselines: Sequence[Description] = (),
    baseline_name: str | None = None,
    waivers: Sequence[Waiver] = (),
    today: date | None = None,
) -> Report:
    """The one report of a model or a bundle. `baselines` are the models of the earlier version."""
    models = split(analysis)
    partners = pair(_entries(baselines), list(models))
    reports = {
        entry: judge(
            model,
            policy,
            baseline=None if partner is None else baselines[partner],
            baseline_name=baseline_name,
            waivers=waivers,
            today=today,
        )
        for (entry, model), partner in zip(models.items(), partners, strict=True)
    }
    absent = judge_absent(baselines, list(models.values()), policy, waivers=waivers, today=today)
    findings = absent["findings"] if absent else []
    report = next(iter(reports.values()))
    if is_bundle(analysis):
        findings = [*_merged(reports), *(cast(Finding, {**found, "parts": []}) for found in findings)]
        whole = {key: value for key, value in analysis.items() if key in Report.__annotations__}
        parts = judged_parts(analysis["parts"], findings, policy.fail_on)
        runs_on = as_judged(analysis.get("runs_on"), findings)
        report = cast(Report, {**report, **whole, "parts": parts, "runs_on": runs_on})
    else:
        findings = [*report["findings"], *findings]
    findings.sort(key=lambda found: (found["waived"], SEVERITIES.index(found["severity"])))
    return {**report, "findings": findings, "verdict": _verdict(findings, policy.fail_on)}
