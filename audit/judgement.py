"""Analysis to Report: policy, waivers and the verdict."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, date, datetime
from typing import cast

from audit.findings import capped, gravest_first
from audit.policy import DEFAULT_POLICY, Policy, Waiver
from audit.report import SCHEMA_VERSION, Analysis, Description, Finding, PolicyUsed, Report, Severity
from audit.rules import policy as policy_rules

_SIZE_RULES = ("weights.size-mismatch", "weights.shape-mismatch", "weights.missing")


def has_invalid_size(finding: Finding) -> bool:
    """Whether the finding calls for a `weights.invalid_size` alert. One that the model survives does not."""
    about_size = finding["rule"] in _SIZE_RULES or (
        finding["rule"] == "file.corrupt" and finding["in_weights"]
    )
    return about_size and finding["severity"] == "error" and not finding["waived"]


def is_failing(finding: Finding, fail_on: str) -> bool:
    return finding["severity"] in ("error", fail_on) and not finding["waived"]


def _judged(finding: Finding, policy: Policy, waivers: Iterable[Waiver], today: date) -> Finding:
    judged = finding.copy()
    # A policy rule speaks at info only to say that it could not be applied.
    if not (finding["rule"].startswith("policy.") and finding["severity"] == "info"):
        judged["severity"] = cast(Severity, policy.rules.get(finding["rule"], finding["severity"]))
    if waiver := next((waiver for waiver in waivers if waiver.covers(finding, today)), None):
        judged["waived"], judged["waiver"] = True, waiver.reason
    return judged


def judge(
    analysis: Analysis,
    policy: Policy = DEFAULT_POLICY,
    *,
    baseline: Description | None = None,
    baseline_name: str | None = None,
    waivers: Iterable[Waiver] = (),
    today: date | None = None,
) -> Report:
    today = today or datetime.now(UTC).date()
    waivers = (*policy.waivers, *waivers)

    def judged(findings: Iterable[Finding]) -> list[Finding]:
        return [_judged(f, policy, waivers, today) for f in findings if policy.rules.get(f["rule"]) != "off"]

    broken = judged(policy_rules.check(analysis, policy, baseline))
    for item in broken:
        item["file"] = item["file"] or analysis["entry"]
    findings = gravest_first(judged(analysis["findings"]) + capped(broken))
    return Report(
        schema_version=SCHEMA_VERSION,
        verdict="fail" if any(is_failing(f, policy.fail_on) for f in findings) else "pass",
        entry=analysis["entry"],
        format=analysis["format"],
        format_version=analysis["format_version"],
        producer=analysis["producer"],
        findings=findings,
        summary=analysis["summary"],
        files=analysis["files"],
        metadata=analysis["metadata"],
        analyser=analysis["analyser"],
        policy=PolicyUsed(source=policy.source, text=policy.text, fail_on=policy.fail_on),
        baseline=baseline_name,
        tensors=analysis["tensors"],
    )
