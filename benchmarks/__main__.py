"""Runs the named benchmarks, or all, and prints a Markdown table. Exits 1 if a target is missed."""

from __future__ import annotations

import argparse
import importlib
import os
import platform
from collections.abc import Iterator
from functools import partial

from benchmarks import checking
from benchmarks.measuring import Row


def _serving(name: str) -> Iterator[Row]:
    # Children inherit our peak memory, so the service's libraries load only now, after the other benchmarks.
    yield from getattr(importlib.import_module("benchmarks.serving"), name)()


BENCHMARKS = {
    "hashing": checking.hashing,
    "loading": checking.loading,
    "memory": checking.memory,
    "graphs": checking.graphs,
    "startup": checking.startup,
    "peers": checking.peers,
    "small-upload": partial(_serving, "small_upload"),
    "large-upload": partial(_serving, "large_upload"),
    "lists": partial(_serving, "lists"),
    "throughput": partial(_serving, "throughput"),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| Work | Weighbridge | Reference | Result | Target |\n|---|---|---|---|---|")
    missed = False
    for row in (row for name in BENCHMARKS if name in names for row in BENCHMARKS[name]()):
        target = row.target + (" (missed)" if row.met is False else "")
        print(f"| {row.work} | {row.measured} | {row.reference} | {row.result} | {target} |", flush=True)
        missed |= row.met is False
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
