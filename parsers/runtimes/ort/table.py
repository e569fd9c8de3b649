"""Reads releases.txt, which `make ort-profiles` writes. Only the lines that are asked for are parsed.

After its heading, each line is one fact and the releases in which it holds, such as
`ai.onnx Trilu kernel 14- T=float32|float64|int64 @ 1.16.0-1.18.1`. A span with no end reaches the newest
release, so adding a release changes only the lines of what is new in it.
"""

from __future__ import annotations

from bisect import bisect_left
from functools import cache, lru_cache
from pathlib import Path

TABLE = Path(__file__).with_name("releases.txt")
HEADING = "# onnxruntime "
STANDARD = "ai.onnx"
"""The name of the default domain, which files leave empty."""


@cache
def _lines() -> tuple[tuple[str, ...], list[str]]:
    heading, *lines = TABLE.read_text(encoding="utf-8").splitlines()
    return tuple(heading.removeprefix(HEADING).split()), lines


def releases() -> tuple[str, ...]:
    """Oldest first."""
    return _lines()[0]


@cache
def _spanned(spans: str) -> frozenset[str]:
    known = releases()
    ends = (span.split("-") for span in spans.split())
    return frozenset(
        release
        for first, last in ends
        for release in known[known.index(first) : known.index(last or known[-1]) + 1]
    )


@lru_cache(maxsize=4096)
def facts(prefix: str) -> tuple[tuple[str, frozenset[str]], ...]:
    """The rest of each fact that starts with the prefix, and the releases in which it holds."""
    lines = _lines()[1]
    found = lines[bisect_left(lines, prefix) : bisect_left(lines, prefix + "\x7f")]
    parts = (line.removeprefix(prefix).rpartition(" @ ") for line in found)
    return tuple((fact, _spanned(spans)) for fact, _, spans in parts)


@lru_cache(maxsize=256)
def _numbers(prefix: str) -> dict[str, int]:
    return {release: int(number) for number, holding in facts(prefix) for release in holding}


def max_ir_version(release: str) -> int:
    return _numbers("limit ir ")[release]


def max_opset(domain: str, release: str) -> int | None:
    """None for a domain that the release does not know, and so does not limit."""
    return None if " " in domain else _numbers(f"limit opset {domain or STANDARD} ").get(release)


def domains() -> set[str]:
    """Those that any release limits. The default one is empty, as in a file."""
    return {"" if (name := fact.split()[0]) == STANDARD else name for fact, _ in facts("limit opset ")}
