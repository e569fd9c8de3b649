"""The command that adds to a runtime's table of facts the releases that it lacks, or probes some again."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping
from itertools import groupby
from pathlib import Path

from parsers.runtimes.facts import FactTable
from tools import wheels


def recorded(table: FactTable) -> dict[str, set[str]]:
    """The facts of each release."""
    return {
        release: {fact for fact, holding in table.facts("") if release in holding}
        for release in table.releases
    }


def table_text(package: str, facts: Mapping[str, set[str]]) -> str:
    releases = sorted(facts, key=wheels.numbers)
    lines = []
    for fact in set().union(*facts.values()):
        runs = [list(run) for holds, run in groupby(releases, lambda r, f=fact: f in facts[r]) if holds]
        spans = (f"{run[0]}-{'' if run[-1] == releases[-1] else run[-1]}" for run in runs)
        lines.append(f"{fact} @ {' '.join(spans)}")
    return "\n".join([" ".join(["#", package, *releases]), *sorted(lines), ""])


def update(
    table: FactTable,
    published: Callable[[], list[str]],
    install: Callable[[str, Path], None],
    facts_of: Callable[[str, Path], set[str]],
) -> None:
    """Both functions are given a release and its folder. The table is saved after each release."""
    parser = argparse.ArgumentParser(description=f"Probes the releases of {table.package} that are new.")
    parser.add_argument("releases", nargs="*", help="probe these instead")
    parser.add_argument("--all", action="store_true", help="probe every release again, as after a new trial")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the releases here, and reuse them")
    arguments = parser.parse_args()
    facts = recorded(table)
    for release in arguments.releases or [each for each in published() if arguments.all or each not in facts]:
        with wheels.scratch() as scratch:
            folder = (arguments.keep or scratch).resolve() / f"{table.package}-{release}"
            if not folder.exists():
                install(release, folder)
            facts[release] = facts_of(release, folder)
        print(f"{table.package} {release}: {len(facts[release]):,} facts", flush=True)
        table.path.write_text(table_text(table.package, facts), encoding="utf-8")
