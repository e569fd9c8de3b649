"""Reports as SARIF 2.1.0, in the form that GitHub code scanning takes."""

from __future__ import annotations

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from audit.exports import Subject
from audit.exports.plain import inner_graph_of, place_in, printable, waiver_text
from audit.parts import split
from audit.report import Finding
from audit.rules.catalogue import RULES, Rule
from audit.version import VERSION

_LEVELS = {"error": "error", "warning": "warning", "info": "note"}
_RULE_INDEX = {rule: index for index, rule in enumerate(RULES)}


def _rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule.id,
        "name": "".join(word.title() for word in rule.id.replace("-", ".").split(".")),
        "shortDescription": {"text": rule.finds},
        "fullDescription": {"text": f"{rule.finds} {rule.why}"},
        "help": {
            "text": f"{rule.why} {rule.mend}",
            "markdown": f"{rule.why}\n\n**How to fix it:** {rule.mend}",
        },
        "defaultConfiguration": {"level": _LEVELS[rule.severity]},
        "properties": {"tags": [rule.id.partition(".")[0]]},
    }


def _uri(subject: Subject, finding: Finding) -> str:
    """A file that the repository has: for one that is absent the model's own, for a member its archive."""
    archives = {file["path"]: file["archive"] for file in subject.report["files"]}
    own = [*finding.get("parts", ()), subject.report["entry"], *archives]
    path = finding["file"] if finding["file"] in archives else next(filter(None, own), None)
    while path and archives.get(path):
        path = archives[path]
    return quote(os.fsencode(subject.path(path)), safe="/:@" if subject.scheme else "/")


def _results(subject: Subject) -> Iterator[dict[str, Any]]:
    seen: Counter[str] = Counter()
    for finding in subject.report["findings"]:
        uri = _uri(subject, finding)
        names = [finding["file"], finding["node"], finding["tensor"], inner_graph_of(finding)]
        key = json.dumps([finding["rule"], uri, *names])
        identity = hashlib.sha256(key.encode()).hexdigest()[:16]
        seen[identity] += 1
        place = place_in(subject.report, finding)
        # Not every reader knows suppressions, so the level and the text tell of a waiver too.
        waived = f"({waiver_text(finding)})" if finding["waived"] else None
        text = printable(
            " ".join(filter(None, (waived, finding["message"], finding["hint"], place and f"({place})")))
        )
        location: dict[str, Any] = {
            "physicalLocation": {
                "artifactLocation": {"uri": uri},
                "region": {"startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 1},
            }
        }
        if name := finding["node"] or finding["tensor"]:
            location["logicalLocations"] = [{"name": printable(name)}]
        result = {
            "ruleId": finding["rule"],
            **({"ruleIndex": _RULE_INDEX[finding["rule"]]} if finding["rule"] in RULES else {}),
            "level": "note" if waived else _LEVELS[finding["severity"]],
            # SARIF reads `[text](target)` in a message as a link.
            "message": {"text": text.replace("](", "] (")},
            "locations": [location],
            # GitHub's upload-sarif computes `primaryLocationLineHash`, and warns of any other value there.
            "partialFingerprints": {"weighbridgeFinding/v1": f"{identity}:{seen[identity]}"},
        }
        if properties := {key: value for key in ("cause", "parts") if (value := finding.get(key))}:
            result["properties"] = properties
        if waived:
            result["suppressions"] = [
                {"kind": "external", "status": "accepted", "justification": finding["waiver"]}
            ]
        yield result


def _models(subjects: Sequence[Subject]) -> list[dict[str, Any]]:
    return [
        {
            "entry": subject.path(model["entry"]),
            "format": model["format"],
            "verdict": model["verdict"],
            "architecture": model.get("architecture"),
            "runs_on": model.get("runs_on"),
            "policy": {name: value for name, value in subject.report["policy"].items() if name != "text"},
        }
        for subject in subjects
        for model in split(subject.report).values()
    ]


def render(subjects: Sequence[Subject]) -> str:
    driver = {
        "name": "Weighbridge",
        "semanticVersion": VERSION,
        "rules": [_rule(rule) for rule in RULES.values()],
    }
    results = [result for subject in subjects for result in _results(subject)]
    log = {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [
            {"tool": {"driver": driver}, "results": results, "properties": {"models": _models(subjects)}}
        ],
    }
    return json.dumps(log, indent=2) + "\n"
