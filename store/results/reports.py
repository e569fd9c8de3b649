"""Writes an audit's judged result as rows, and reads it back as a report."""

from collections import Counter
from dataclasses import dataclass
from typing import cast

from sqlalchemy import select
from sqlalchemy.orm import Session

from audit.bundles import judged_parts
from audit.parts import split
from audit.report import BUNDLE, SCHEMA_VERSION, ArchitectureEntry, Description, Finding, Report, Severity
from audit.runs_on import as_judged
from store.database.bulk import PackedRows, insert_rows, pack_rows
from store.database.paging import Page, Window, fetch_page
from store.database.tables import Audit, AuditFile, JudgedFinding, ReleaseRange
from store.errors import Conflict
from store.inventory.reruns import settle_runs
from store.results.analyses import load_analysis
from store.results.facets import facet_rows, insert_facets
from store.results.releases import range_rows

_FINDING_COLUMNS = ("rule", "severity", "waived", "file", "node", "tensor", "expected_bytes", "actual_bytes")


@dataclass(frozen=True, slots=True)
class PackedResult:
    """A report as rows. Packing takes time, and so comes before the write transaction."""

    report: Report
    counts: Counter[str]
    findings: PackedRows
    facets: list[dict[str, str]]
    releases: PackedRows


def _architectures(report: Report) -> list[ArchitectureEntry]:
    found = [report.get("architecture"), *(part["architecture"] for part in report.get("parts", ()))]
    return [architecture for architecture in found if architecture]


def pack_result(report: Report) -> PackedResult:
    summary, findings = report["summary"], report["findings"]
    counts = Counter[str]("waived" if finding["waived"] else finding["severity"] for finding in findings)
    rows = (
        {"position": position, "document": finding} | {name: finding.get(name) for name in _FINDING_COLUMNS}
        for position, finding in enumerate(findings)
    )
    facets = facet_rows(
        {
            "rule": (finding["rule"] for finding in findings),
            "op": (*summary["ops"], *summary["function_ops"]),
            "dtype": (tensor["dtype"] for tensor in report["tensors"]),
            "sha256": (file["sha256"] for file in report["files"]),
            "part_format": (part["format"] or "" for part in report.get("parts", ())),
            "architecture": (
                name
                for known in _architectures(report)
                for name in (known["name"], known["model_type"])
                if name
            ),
        }
    )
    releases = pack_rows(ReleaseRange, range_rows(report.get("runs_on") or ()))
    return PackedResult(report, counts, pack_rows(JudgedFinding, rows), facets, releases)


def save_result(
    session: Session, audit: Audit, result: PackedResult, analysis_id: int, *, reused: bool
) -> None:
    report, summary, counts = result.report, result.report["summary"], result.counts
    audit.analysis_id, audit.analysis_reused = analysis_id, reused
    audit.verdict, audit.format = report["verdict"], report["format"]
    audit.architectures = list(dict.fromkeys(known["name"] for known in _architectures(report)))
    audit.policy_source, audit.policy = report["policy"]["source"], report["policy"]
    audit.policy_pattern = report["policy"].get("pattern")
    audit.nodes, audit.macs = summary["nodes"], summary["macs"]
    audit.parameters, audit.weight_bytes = summary["parameters"], summary["weight_bytes"]
    audit.errors, audit.warnings = counts["error"], counts["warning"]
    audit.infos, audit.waived = counts["info"], counts["waived"]
    insert_rows(session, result.findings, audit_id=audit.id)
    insert_rows(session, result.releases, audit_id=audit.id)
    insert_facets(session, audit.id, result.facets)
    settle_runs(session, audit)


def analysis_id_of(audit: Audit) -> int:
    """Raises Conflict, with the reason, for an audit that has no result."""
    if audit.analysis_id is not None:
        return audit.analysis_id
    if audit.status == "errored":
        raise Conflict(
            f"Audit {audit.id} has no result, because the service could not finish it. {audit.error}"
        )
    raise Conflict(f"Audit {audit.id} is still {audit.status}. Wait for it with ?wait=SECONDS on the audit.")


def load_report(session: Session, audit: Audit, *, tensors: bool = True) -> Report:
    """The report as it was judged: later changes of policy, waivers or baseline do not touch it."""
    analysis = load_analysis(session, analysis_id_of(audit), tensors=tensors)
    in_order = select(JudgedFinding.document).filter_by(audit_id=audit.id).order_by(JudgedFinding.position)
    report = {name: value for name, value in analysis.items() if name in Report.__annotations__}
    report["findings"] = findings = list(session.scalars(in_order))
    if "runs_on" in analysis:
        report["runs_on"] = as_judged(analysis["runs_on"], findings)
    if "parts" in analysis and audit.policy:
        report["parts"] = judged_parts(analysis["parts"], findings, audit.policy["fail_on"])
    judgement = {"policy": audit.policy, "baseline": audit.baseline_name}
    return cast(Report, {"schema_version": SCHEMA_VERSION, "verdict": audit.verdict, **report, **judgement})


def baseline_models(session: Session, audit: Audit, model: Description) -> list[Report]:
    """What the policy measures the audit's `model` against, without tensors.

    A part that was uploaded again, and that `entry` only passed over, is left out: it is not gone.
    """
    before = session.get(Audit, audit.baseline_id) if audit.baseline_id else None
    if before is None or before.analysis_id is None:
        return []
    parts = split(load_report(session, before, tensors=False))
    if len(parts) == 1:
        return list(parts.values())
    sent = set(session.scalars(select(AuditFile.path).filter_by(audit_id=audit.id))) if audit.entry else set()

    def is_passed_over(part: Report) -> bool:
        return part["entry"] != model["entry"] and not sent.isdisjoint(
            (part["entry"], *(file["archive"] for file in part["files"]))
        )

    return [part for part in parts.values() if part["format"] and not is_passed_over(part)]


def list_findings(
    session: Session,
    audit: Audit,
    window: Window,
    *,
    rule: str | None = None,
    severity: Severity | None = None,
    part: str | None = None,
) -> Page[Finding]:
    analysis_id_of(audit)
    query = select(JudgedFinding.document).filter_by(audit_id=audit.id)
    if rule is not None:
        query = query.filter_by(rule=rule)
    if severity is not None:
        query = query.filter_by(severity=severity)
    if part is not None and audit.format == BUNDLE:
        rows = session.execute(
            query.with_only_columns(JudgedFinding.position, JudgedFinding.document["parts"])
        )
        query = query.where(
            JudgedFinding.position.in_([position for position, parts in rows if part in parts])
        )
    return fetch_page(session, query, JudgedFinding.position, window, ascending=True)
