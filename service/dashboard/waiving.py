"""The Waive dialog: the subject that it suggests, and its warnings about a waiver that would do nothing."""

from collections.abc import Container, Iterable
from datetime import date
from itertools import chain

from sqlalchemy.orm import Session

from audit.parts import pair, split
from audit.policy import parse_policy
from audit.report import Finding
from audit.rules import policy as policy_rules
from audit.unlisted import every_finding
from audit.waivers import IN_GRAPH, Waiver, Waivers
from store.database.columns import now
from store.database.tables import Audit
from store.results.analyses import load_analysis
from store.results.reports import analysis_id_of, baseline_models, load_report
from store.results.tensor_rows import tensor_fields


def subject_of(finding: Finding, stored: Container[str], several_graphs: bool) -> str | None:
    """The narrowest subject. A stored tensor's name is unique; a node's or a value's only in its graph.

    In a bundle, another part may have the same name too.
    """
    name = finding["tensor"] or finding["node"]
    is_unique = finding["tensor"] and finding["tensor"] in stored
    if name and finding.get("parts"):
        return f"{name}{IN_GRAPH}{finding['file']}"
    if name and several_graphs and finding.get("graph") and not is_unique:
        return f"{name}{IN_GRAPH}{finding['graph']}"
    return name or finding["file"]


def all_findings(session: Session, audit: Audit, rule: str) -> Iterable[Finding]:
    """At least those of this rule, with the ones that the report only counts."""
    analysis_id = analysis_id_of(audit)
    if not rule.startswith("policy."):
        return every_finding(load_analysis(session, analysis_id, tensors=False))
    report = load_report(session, audit, tensors=False)
    policy = parse_policy(report["policy"]["text"] or "", report["policy"]["source"])
    if policy.allowed_dtypes is not None:
        report["tensors"] = tensor_fields(session, analysis_id, policy_rules.TENSOR_FIELDS)
    models, baselines = split(report), baseline_models(session, audit, report)
    partners = pair([baseline["entry"] or "" for baseline in baselines], list(models))
    checks = (
        policy_rules.check(model, policy, None if partner is None else baselines[partner])
        for model, partner in zip(models.values(), partners, strict=True)
    )
    # The baseline may have been deleted since.
    return chain(report["findings"], *checks)


def subject_warning(rule: str, subject: str, findings: Iterable[Finding]) -> str | None:
    waivers = Waivers([Waiver(rule, subject, "", None)], now().date())
    if not subject.strip() or any(map(waivers.covering, findings)):
        return None
    return f"This subject matches no {rule} finding of this audit. Give the whole name, or use * and ?."


def date_warning(until: str) -> str | None:
    today = now().date()
    try:
        is_past = date.fromisoformat(until) < today
    except ValueError:
        return None
    return f"{until} is in the past (today is {today} in UTC), so this waives nothing." if is_past else None
