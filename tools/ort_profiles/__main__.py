"""Adds to the table the releases of onnxruntime that it lacks, or probes those that are named."""

import argparse
from collections import defaultdict
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path

from parsers.runtimes.ort import table
from tools import wheels
from tools.ort_profiles.facts import facts_of

_OLDEST = "1.16"
"""Earlier wheels do not list their schemas and kernels."""
_FIRST_WITH_NUMPY_2 = (1, 19)


def _installed(release: str, root: Path) -> Path:
    folder = root / release
    if not folder.exists():
        numpy = "numpy" if wheels.numbers(release) >= _FIRST_WITH_NUMPY_2 else "numpy<2"
        wheels.install(folder, f"onnxruntime=={release}", numpy)
    return folder


def recorded() -> dict[str, set[str]]:
    """The facts of each release in the table."""
    facts = defaultdict(set)
    for fact, releases in table.facts(""):
        for release in releases:
            facts[release].add(fact)
    return dict(facts)


def table_text(facts: Mapping[str, set[str]]) -> str:
    releases = sorted(facts, key=wheels.numbers)
    lines = []
    for fact in set().union(*facts.values()):
        runs = [list(run) for holds, run in groupby(releases, lambda r, f=fact: f in facts[r]) if holds]
        spans = (f"{run[0]}-{'' if run[-1] == releases[-1] else run[-1]}" for run in runs)
        lines.append(f"{fact} @ {' '.join(spans)}")
    return "\n".join([table.HEADING + " ".join(releases), *sorted(lines), ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*")
    parser.add_argument("--all", action="store_true", help="probe every release again, as after a new trial")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the releases here, and reuse them")
    arguments = parser.parse_args()
    facts = recorded()
    chosen = arguments.releases or [
        release
        for release in wheels.published("onnxruntime", _OLDEST)
        if arguments.all or release not in facts
    ]
    for release in chosen:
        with wheels.scratch() as scratch:
            facts[release] = facts_of(release, _installed(release, arguments.keep or scratch))
        print(f"onnxruntime {release}: {len(facts[release]):,} facts")
    table.TABLE.write_text(table_text(facts), encoding="utf-8")


if __name__ == "__main__":
    main()
