"""A table of what holds in which releases of a runtime. Only the lines that are asked for are parsed.

The heading names a package and its releases. Each other line is one fact and the releases in which it holds,
such as `layer RMSNorm @ 1.0.20240820-`. A span with no end reaches the newest release, so adding a release
changes only the lines of what is new in it. tools/fact_tables.py writes such tables.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path

from parsers.runtimes import Refusal


class FactTable:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.facts = lru_cache(maxsize=4096)(self._facts)
        """The rest of each fact that starts with a prefix, and the releases in which it holds."""
        self._spanned = lru_cache(maxsize=None)(self._releases_in)

    @cached_property
    def _lines(self) -> list[str]:
        return self.path.read_text(encoding="utf-8").splitlines()

    @cached_property
    def package(self) -> str:
        return self._lines[0].split()[1]

    @cached_property
    def releases(self) -> tuple[str, ...]:
        """Oldest first."""
        return tuple(self._lines[0].split()[2:])

    def holding(self, fact: str) -> frozenset[str]:
        """The releases in which the fact holds."""
        return dict(self.facts(fact)).get("", frozenset())

    def _releases_in(self, spans: str) -> frozenset[str]:
        known, ends = self.releases, (span.split("-") for span in spans.split())
        runs = (known[known.index(first) : known.index(last or known[-1]) + 1] for first, last in ends)
        return frozenset().union(*runs)

    def _facts(self, prefix: str) -> tuple[tuple[str, frozenset[str]], ...]:
        lines = self._lines
        found = lines[bisect_left(lines, prefix, 1) : bisect_left(lines, prefix + "\x7f", 1)]
        parts = (line.rpartition(" @ ") for line in found)
        return tuple(
            (fact.removeprefix(prefix), self._spanned(spans))
            for fact, _, spans in parts
            if fact.startswith(prefix)
        )


def failures(table: FactTable, trial: str, refusal: Refusal) -> Iterator[tuple[str, Refusal]]:
    """The releases that failed a trial. Its facts end in `refused`, or in `silent` if the model loaded."""
    for how in ("refused", "silent"):
        failure = refusal._replace(silent=how == "silent")
        yield from ((release, failure) for release in table.holding(f"{trial} {how}"))
