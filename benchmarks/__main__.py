"""Runs the named benchmarks, or all, and prints a Markdown table. Exits 1 if a target is missed."""

from __future__ import annotations

import argparse
import importlib
import os
import platform
from collections.abc import Iterator

from benchmarks.measuring import Row

BENCHMARKS = {
    "hashing": "checking",
    "cores": "checking",
    "blocks": "blocks",
    "loading": "checking",
    "memory": "memory",
    "graphs": "graphs",
    "startup": "graphs",
    "peers": "checking",
    "diff-values": "diffs",
    "diff-graphs": "diffs",
    "diff-figures": "diffs",
    "small-upload": "uploads",
    "large-upload": "uploads",
    "lists": "lists",
    "pages": "pages",
    "throughput": "uploads",
}
"""The module that holds each one's function. Children inherit our peak memory, so the service's come last."""


def _rows(name: str) -> Iterator[Row]:
    module = importlib.import_module(f"benchmarks.{BENCHMARKS[name]}")
    yield from getattr(module, name.replace("-", "_"))()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| Work | Weighbridge | Reference | Result | Target |\n|---|---|---|---|---|")
    missed = False
    for row in (row for name in BENCHMARKS if name in names for row in _rows(name)):
        target = row.target + (" (missed)" if row.met is False else "")
        print(f"| {row.work} | {row.measured} | {row.reference} | {row.result} | {target} |", flush=True)
        missed |= row.met is False
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
