"""Analysis to Report: policy, waivers and the verdict."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime
from itertools import chain
from typing import cast

from audit.findings import capped
from audit.policy import DEFAULT_POLICY, Policy
from audit.report import SCHEMA_VERSION, Analysis, Description, Finding, PolicyUsed, Report, Severity
from audit.rules import policy as policy_rules
from audit.rules import targets as target_rules
from audit.runs_on import as_judged
from audit.unlisted import unlisted
from audit.waivers import Waiver, Waivers
from parsers.problems import RuleId

_SIZE_RULES = (RuleId.SIZE_MISMATCH, RuleId.SHAPE_MISMATCH, RuleId.WEIGHTS_MISSING, RuleId.HOLE)


def has_invalid_size(finding: Finding) -> bool:
    """Whether the finding calls for a `weights.invalid_size` alert. One that the model survives does not."""
    about_size = finding["rule"] in _SIZE_RULES or (
        finding["rule"] == RuleId.CORRUPT and finding["in_weights"]
    )
    return about_size and finding["severity"] == "error" and not finding["waived"]


def is_failing(finding: Finding, fail_on: str) -> bool:
    return finding["severity"] in ("error", fail_on) and not finding["waived"]


def _judged(finding: Finding, policy: Policy, waivers: Waivers) -> Finding:
    judged = finding.copy()
    # These rules speak at info only to say that they could not be applied.
    if not (finding["rule"].startswith(("policy.", "target.")) and finding["severity"] == "info"):
        judged["severity"] = cast(Severity, policy.rules.get(finding["rule"], finding["severity"]))
    if waiver := waivers.covering(finding):
        judged["waived"], judged["waiver"] = True, waiver.reason
        judged["waived_until"] = waiver.until.isoformat() if waiver.until else None
    return judged


def _is_allowed(finding: Finding, policy: Policy) -> bool:
    return finding.get("imported") in policy.allowed_globals


def _findings_of(analysis: Analysis, policy: Policy, waivers: Waivers) -> Iterator[Finding]:
    """A finding that stands for many gives way to them if any is allowed, or is waived differently."""
    for position, finding in enumerate(analysis["findings"]):
        waiver = waivers.covering(finding)
        members = unlisted(analysis, position)
        if any(_is_allowed(member, policy) or waivers.covering(member) != waiver for member in members):
            yield from unlisted(analysis, position)
        else:
            yield finding
    yield from unlisted(analysis)


def judge(
    analysis: Analysis,
    policy: Policy = DEFAULT_POLICY,
    *,
    baseline: Description | None = None,
    baseline_name: str | None = None,
    waivers: Iterable[Waiver] = (),
    today: date | None = None,
) -> Report:
    standing = Waivers((*policy.waivers, *waivers), today or datetime.now(UTC).date())
    own = (f for f in _findings_of(analysis, policy, standing) if not _is_allowed(f, policy))
    found = chain(
        own,
        policy_rules.check(analysis, policy, baseline),
        target_rules.check(analysis, policy.targets),
    )
    findings = capped(_judged(f, policy, standing) for f in found if policy.rules.get(f["rule"]) != "off")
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
        architecture=analysis.get("architecture"),
        settings=analysis.get("settings", {}),
        chat_templates=analysis.get("chat_templates", {}),
        runs_on=as_judged(analysis.get("runs_on"), findings),
        analyser=analysis["analyser"],
        policy=PolicyUsed(
            source=policy.source,
            text=policy.text,
            fail_on=policy.fail_on,
            targets=list(dict.fromkeys(map(str, policy.targets))),
            pattern=None,
            ignored=[],
        ),
        baseline=baseline_name,
        tensors=analysis["tensors"],
    )
