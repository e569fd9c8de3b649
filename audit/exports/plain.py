"""Pieces of plain text that every export shares, and the escaping that makes a model's own safe to show."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from audit.phrases import amount_text, size_text
from audit.report import ArchitectureEntry, Finding, Part, ReleaseRange, Report, RunsOn, model_bytes
from audit.targets import range_text
from parsers.formats import FORMATS
from parsers.phrases import count_of, listed
from parsers.problems import RuleId

# Control characters, and those that reorder text or that XML and UTF-8 cannot hold.
_UNPRINTABLE = re.compile(
    "[\0-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_IGNORED = {
    "uploaded-policy": "the uploaded policy",
    "team-policy": "the team's stored policy",
    "team-waivers": "the team's waivers",
}


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def place_of(finding: Finding, format_name: str | None = None) -> str:
    """Where a finding is: `net.bin at byte 48,212, layer conv7`."""
    parts = []
    if finding["file"]:
        parts.append(
            finding["file"] + ("" if finding["offset"] is None else f" at byte {finding['offset']:,}")
        )
    if finding["node"] and finding["rule"] != RuleId.DENIED_OP:
        word = FORMATS[format_name].node_word if format_name in FORMATS else "node"
        parts.append(f"{word} {finding['node']}")
    elif finding["tensor"]:
        parts.append(finding["tensor"])
    if parts and (graph := inner_graph_of(finding)):
        parts[-1] += f" in {graph}" if finding["node"] or finding["tensor"] else f", in {graph}"
    if (owners := finding.get("parts")) and owners != [finding["file"]]:
        parts.append(f"{'part' if len(owners) == 1 else 'parts'} {listed(owners)}")
    return ", ".join(parts)


def place_in(report: Report, finding: Finding) -> str:
    """As `place_of`, in the words of the format of the finding's own model."""
    owners = finding.get("parts", ())
    formats = (part["format"] for part in report.get("parts", ()) if part["entry"] in owners)
    return place_of(finding, next(formats, report["format"]))


def inner_graph_of(finding: Finding) -> str | None:
    """The subgraph or function that a finding is in. The main graph needs no mention."""
    graph = finding.get("graph")
    return None if graph == "main" else graph


def waiver_text(finding: Finding) -> str:
    """`Waived until 2027-06-30: causal mask`."""
    until = finding.get("waived_until")
    return f"Waived{f' until {until}' if until else ''}: {finding['waiver']}"


def remark_of(finding: Finding) -> str | None:
    """What follows a finding's message: its waiver, or else its hint."""
    return waiver_text(finding) if finding["waived"] else finding["hint"]


def by_rule(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Findings in groups of one rule and one label, in the order of each group's first."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding["rule"], label_of(finding)), []).append(finding)
    return list(groups.values())


def label_of(finding: Finding) -> str:
    return "waived" if finding["waived"] else finding["severity"]


def tally_of(findings: Iterable[Finding]) -> str:
    """`1 error, 2 warnings`."""
    counts = Counter(map(label_of, findings))
    nouns = {"error": "error", "warning": "warning", "info": "note", "waived": "waived finding"}
    return (
        ", ".join(count_of(counts[label], noun) for label, noun in nouns.items() if counts[label])
        or "no findings"
    )


def parts_tally(failed: int, total: int) -> str:
    """`1 of 3 parts fails`."""
    if not failed:
        return "both parts pass" if total == 2 else f"all {total:,} parts pass"
    return f"{failed:,} of {total:,} parts {'fails' if failed == 1 else 'fail'}"


def parts_of(report: Report) -> list[Part]:
    """Those that fail first. Only a bundle has any."""
    return sorted(report.get("parts", ()), key=lambda part: part["verdict"] == "pass")


def policy_name(report: Report) -> str:
    """`stored for prod-*`, `uploaded`, or a path."""
    policy = report["policy"]
    return f"{policy['source']} for {pattern}" if (pattern := policy.get("pattern")) else policy["source"]


def ignored_text(report: Report) -> str | None:
    """`Not used: the uploaded policy.`"""
    ignored = [_IGNORED.get(name, name) for name in report["policy"].get("ignored", ())]
    return f"Not used: {listed(ignored)}." if ignored else None


def policy_of(report: Report) -> str | None:
    """Which policy applied, and what did not. None for the default."""
    if report["policy"]["source"] == "default":
        return None
    return f"{policy_name(report)}. {ignored_text(report) or ''}".rstrip()


def architecture_name(architecture: ArchitectureEntry) -> str:
    """`LlamaForCausalLM (llama)`."""
    name, family = architecture["name"], architecture["model_type"]
    return f"{name} ({family})" if family and family != name else name


def architecture_check(architecture: ArchitectureEntry) -> str:
    if architecture["checked"]:
        return "The tensors were checked against it."
    return f"The tensors were not checked against it. {architecture['reason'] or ''}".rstrip()


def architecture_of(model: Report | Part) -> str | None:
    """Its name, and whether the tensors were checked against it, or why not."""
    architecture = model.get("architecture")
    return architecture and f"{architecture_name(architecture)}. {architecture_check(architecture)}"


def runs_on_of(model: Report | Part) -> list[str]:
    """A line for each runtime. Reports of earlier releases have none."""
    return [entry["text"] for entry in model.get("runs_on") or ()]


def release_ranges(entry: RunsOn) -> list[tuple[str, ReleaseRange]]:
    """Each with its text, such as `1.18 to 1.32`."""
    ends = list(dict.fromkeys(span[end] for span in entry["ranges"] for end in ("first", "last")))
    return [(range_text(span["first"], span["last"], ends), span) for span in entry["ranges"]]


def targets_of(report: Report) -> str:
    return ", ".join(report["policy"].get("targets", ()))


def facts_of(report: Report | Part) -> list[str]:
    """The summary in a few words each: format, size, nodes, parameters, cost."""
    summary = report["summary"]
    facts = [report["format"], size_text(model_bytes(report)) if report["format"] else None]
    if summary["nodes"] is not None:
        facts.append(count_of(summary["nodes"], "node"))
    if summary["parameters"] is not None:
        facts.append(f"{amount_text(summary['parameters'])} parameters")
    if summary["macs"]:
        facts.append(f"{amount_text(summary['macs'])} MACs")
    return [fact for fact in facts if fact]
