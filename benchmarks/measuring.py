"""Times whole processes side by side, and makes the models that they work on."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

MIB, GIB = 2**20, 2**30
WEIGHBRIDGE = Path(sys.executable).with_name("weighbridge")
Command = Sequence[str | Path]


@dataclass(frozen=True, slots=True)
class Cost:
    seconds: float
    peak_bytes: int
    cpu_seconds: float
    status: int = 0

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.peak_bytes / MIB:,.0f} MiB"


@dataclass(frozen=True, slots=True)
class Row:
    """A line of the results. `met` is None where there is no target."""

    work: str
    measured: str
    reference: str
    result: str
    target: str = ""
    met: bool | None = None


def run(command: Command, must_succeed: bool = True) -> Cost:
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode and must_succeed:
            output.seek(0)
            raise RuntimeError(f"{command} exited with {process.returncode}: {output.read(2000).decode()}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(seconds, peak, usage.ru_utime + usage.ru_stime, process.returncode)


def side_by_side(*commands: Command, rounds: int = 5) -> list[Cost]:
    """Medians of alternating runs, after one of each that warms the page cache."""
    costs = [[run(command) for command in commands] for _ in range(rounds + 1)][1:]
    return [
        Cost(
            statistics.median(cost.seconds for cost in runs),
            max(cost.peak_bytes for cost in runs),
            statistics.median(cost.cpu_seconds for cost in runs),
        )
        for runs in zip(*costs, strict=True)
    ]


def medians(pairs: list[tuple[float, float]]) -> list[float]:
    return [statistics.median(times) for times in zip(*pairs, strict=True)]


def at_most(
    work: str, ours: Command, name: str, theirs: Command, limit: float | None, rounds: int = 5
) -> Row:
    """Our time over that of the reference, which has this name. Without a limit it is only recorded."""
    cost, other = side_by_side(ours, theirs, rounds=rounds)
    ratio = cost.seconds / other.seconds
    target, met = (f"at most {limit}", ratio <= limit) if limit else ("", None)
    ours_text = f"{cost}, {cost.cpu_seconds / cost.seconds:.1f} cores"
    return Row(work, ours_text, f"{name}: {other}", f"{ratio:.2f} times", target, met)


def check(path: Path) -> Command:
    """The audit of the folder that holds this file."""
    return [WEIGHBRIDGE, "check", path.parent, "--format", "json"]


def reference(name: str, *paths: Path) -> Command:
    return [sys.executable, "-P", Path(__file__).with_name("references.py"), name, *paths]


@contextmanager
def model(writer: str, size: int, sync: bool = True, **options: object) -> Iterator[Path]:
    """The largest entry in the folder of a new model, made by that module of `benchmarks.writers`.

    Another process writes it, as children inherit our peak memory. `sync` keeps its writing out of timings.
    """
    with tempfile.TemporaryDirectory(prefix="weighbridge-bench-") as folder:
        arguments = [writer, str(size), folder, json.dumps(options)]
        subprocess.run([sys.executable, "-m", "benchmarks.writers", *arguments], check=True)
        if sync:
            os.sync()
        yield max(Path(folder).iterdir(), key=lambda path: path.stat().st_size)
