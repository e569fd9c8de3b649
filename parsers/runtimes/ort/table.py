"""The table that `make ort-profiles` writes, and the newest versions that each release in it loads."""

from __future__ import annotations

from functools import cache, lru_cache
from pathlib import Path

from parsers.runtimes.facts import FactTable

TABLE = FactTable(Path(__file__).with_name("releases.txt"))
STANDARD = "ai.onnx"
"""The name of the default domain, which files leave empty."""


def releases() -> tuple[str, ...]:
    """Oldest first."""
    return TABLE.releases


@lru_cache(maxsize=256)
def _numbers(prefix: str) -> dict[str, int]:
    return {release: int(number) for number, holding in TABLE.facts(prefix) for release in holding}


def max_ir_version(release: str) -> int:
    return _numbers("limit ir ")[release]


def max_opset(domain: str, release: str) -> int | None:
    """None for a domain that the release does not know, and so does not limit."""
    return None if " " in domain else _numbers(f"limit opset {domain or STANDARD} ").get(release)


@cache
def domains() -> frozenset[str]:
    """Those that any release limits. The default one is empty, as in a file."""
    names = (fact.split()[0] for fact, _ in TABLE.facts("limit opset "))
    return frozenset("" if name == STANDARD else name for name in names)
