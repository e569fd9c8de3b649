"""Builds findings, and the analysis of a model that could not be read at all."""

from __future__ import annotations

from collections.abc import Iterable

from audit.report import Analysis, FileEntry, Finding, Severity, Summary
from audit.rules.catalogue import RULES
from audit.version import ANALYSER

LARGEST = 2**63 - 1
"""What a database column holds. A damaged file can declare more."""
MAX_PER_RULE = 200
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
_MESSAGE_LENGTH = 1500


def _number(number: int | None) -> int | None:
    return int(number) if number is not None and abs(number) <= LARGEST else None


def _shortened(text: str) -> str:
    half = _MESSAGE_LENGTH // 2
    return text if len(text) <= _MESSAGE_LENGTH else f"{text[:half]}...{text[-half:]}"


def finding(
    rule: str,
    message: str,
    hint: str | None = None,
    *,
    severity: Severity | None = None,
    file: str | None = None,
    offset: int | None = None,
    node: str | None = None,
    tensor: str | None = None,
    expected_bytes: int | None = None,
    actual_bytes: int | None = None,
    in_weights: bool = False,
) -> Finding:
    return Finding(
        rule=rule,
        severity=severity or RULES[rule].severity,
        message=_shortened(message),
        hint=hint and _shortened(hint),
        waived=False,
        waiver=None,
        file=file,
        offset=_number(offset),
        node=node,
        tensor=tensor,
        expected_bytes=_number(expected_bytes),
        actual_bytes=_number(actual_bytes),
        in_weights=in_weights,
    )


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda f: (f["waived"], SEVERITIES.index(f["severity"])))


def capped(findings: Iterable[Finding]) -> list[Finding]:
    """At most MAX_PER_RULE of each rule, and then one that counts the rest and is as grave as they are."""
    groups: dict[str, list[Finding]] = {}
    for item in gravest_first(findings):
        groups.setdefault(item["rule"], []).append(item)
    kept = []
    for rule, group in groups.items():
        kept += group[:MAX_PER_RULE]
        if rest := group[MAX_PER_RULE:]:
            message = f"Findings of this rule that are not listed: {len(rest):,}."
            tally = finding(rule, message, severity=rest[0]["severity"], file=rest[0]["file"])
            tally["waived"], tally["waiver"] = rest[0]["waived"], rest[0]["waiver"]
            kept.append(tally)
    return gravest_first(kept)


def empty_summary() -> Summary:
    return Summary(
        nodes=None,
        parameters=None,
        weight_bytes=None,
        ops={},
        function_ops={},
        runtime_ops=None,
        macs=None,
        inputs=[],
        outputs=[],
        opsets={},
        ir_version=None,
    )


def failed_analysis(files: list[FileEntry], rule: str, message: str, hint: str | None = None) -> Analysis:
    return Analysis(
        entry=None,
        format=None,
        format_version=None,
        producer=None,
        metadata={},
        files=files,
        summary=empty_summary(),
        tensors=[],
        findings=[finding(rule, message, hint)],
        analyser=ANALYSER,
        graph=None,
        runtime_graph=None,
    )
