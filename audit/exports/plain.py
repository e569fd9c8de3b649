"""Makes a model's own text safe to show."""

from __future__ import annotations

import re

from audit.report import Finding

# Control characters, and those that reorder text or that XML and UTF-8 cannot hold.
_UNPRINTABLE = re.compile(
    "[\0-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def place_of(finding: Finding, format_name: str | None = None) -> str:
    """Where a finding is: `net.bin at byte 48,212, layer conv7`."""
    parts = []
    if finding["file"]:
        parts.append(
            finding["file"] + ("" if finding["offset"] is None else f" at byte {finding['offset']:,}")
        )
    if finding["node"] and finding["rule"] != "policy.denied-op":
        parts.append(f"{'layer' if format_name in ('ncnn', 'torch7') else 'node'} {finding['node']}")
    elif finding["tensor"]:
        parts.append(finding["tensor"])
    return ", ".join(parts)
