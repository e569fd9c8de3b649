"""Times whole processes side by side, and makes the models that they work on."""

from __future__ import annotations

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
    return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), process.returncode)


def side_by_side(*commands: Command, rounds: int = 5) -> list[Cost]:
    """Medians of alternating runs, after one of each that warms the page cache."""
    costs = [[run(command) for command in commands] for _ in range(rounds + 1)][1:]
    return [
        Cost(statistics.median(cost.seconds for cost in runs), max(cost.peak_bytes for cost in runs))
        for runs in zip(*costs, strict=True)
    ]


def reference(name: str, path: Path) -> Command:
    return [sys.executable, "-P", Path(__file__).with_name("references.py"), name, path]


@contextmanager
def model(kind: str, size: int) -> Iterator[Path]:
    """The largest file of a new model. Another process writes it, as children inherit our peak memory."""
    with tempfile.TemporaryDirectory(prefix="weighbridge-bench-") as folder:
        subprocess.run([sys.executable, "-m", "benchmarks.files", kind, str(size), folder], check=True)
        os.sync()
        yield max(Path(folder).iterdir(), key=lambda path: path.stat().st_size)
