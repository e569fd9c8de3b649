"""How fast `weighbridge check` is, and in how much memory."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import GIB, MIB, WEIGHBRIDGE, Command, Row, model, reference, run, side_by_side

_MEMORY = 250 * MIB


def _check(path: Path) -> Command:
    return [WEIGHBRIDGE, "check", path.parent, "--format", "json"]


def _at_most(work: str, ours: Command, name: str, theirs: Command, limit: float, rounds: int = 5) -> Row:
    cost, other = side_by_side(ours, theirs, rounds=rounds)
    ratio = cost.seconds / other.seconds
    return Row(work, str(cost), f"{name}: {other}", f"{ratio:.2f} times", f"at most {limit}", ratio <= limit)


def hashing() -> Iterator[Row]:
    for kind, name, limit in (
        ("ncnn", "ncnn", 1.35),
        ("safetensors", "safetensors", 1.35),
        ("pytorch", "PyTorch zip", 1.6),
    ):
        with model(kind, 2 * GIB) as path:
            yield _at_most(
                f"`check`, 2 GiB float32 {name}", _check(path), "SHA-256", reference("sha256", path), limit
            )


def loading() -> Iterator[Row]:
    for kind, size, work, program, name, gain in (
        ("onnx", GIB, "1 GiB ONNX", "onnx", "`onnx.load`, checker and NumPy", 4),
        ("float16", 512 * MIB, "512 MiB float16 safetensors", "safetensors", "`load_file` and NumPy", 5),
    ):
        with model(kind, size) as path:
            cost, other = side_by_side(_check(path), reference(program, path), rounds=3)
        ratio = other.seconds / cost.seconds
        result = f"{ratio:.1f} times faster"
        yield Row(
            f"`check`, {work}", str(cost), f"{name}: {other}", result, f"at least {gain}", ratio >= gain
        )


def memory() -> Iterator[Row]:
    for kind, layout in (("safetensors", "16 MiB tensors"), ("one-tensor", "one tensor")):
        costs = []
        for size in (10 * GIB, GIB):
            with model(kind, size) as path:
                costs.append(run(_check(path)))
        large, small = costs
        growth = large.peak_bytes / small.peak_bytes
        met = large.peak_bytes < _MEMORY and growth < 1.2
        result = f"{growth:.2f} times the memory"
        yield Row(
            f"`check`, 10 GiB in {layout}", str(large), f"1 GiB: {small}", result, "under 250 MiB, flat", met
        )


def graphs() -> Iterator[Row]:
    with model("onnx-nodes", 100_000) as large, model("onnx-nodes", 10_000) as small:
        yield _at_most("`check`, ONNX of 100,000 nodes", _check(large), "10,000 nodes", _check(small), 13, 3)


def startup() -> Iterator[Row]:
    with model("small-ncnn", 0) as path:
        numpy = [sys.executable, "-c", "import numpy"]
        yield _at_most("`check`, a small ncnn model", _check(path), "`import numpy`", numpy, 4, 21)


def peers() -> Iterator[Row]:
    """Other tools that read an ONNX file and judge it, where they are on PATH."""
    os.environ["PROMPTFOO_DISABLE_TELEMETRY"] = "1"
    with model("onnx", GIB) as path:
        for command in (["polygraphy", "check", "lint"], ["modelaudit", "scan", "--no-cache"]):
            if not shutil.which(command[0]):
                print(f"{command[0]} is not on PATH, so it is left out.", file=sys.stderr)
                continue
            (cost,), other = side_by_side(_check(path), rounds=1), run([*command, path], must_succeed=False)
            result = f"{other.seconds / cost.seconds:.1f} times faster"
            result += f" (it exits with {other.status})" if other.status else ""
            yield Row("`check`, 1 GiB ONNX", str(cost), f"`{' '.join(command)}`: {other}", result)
