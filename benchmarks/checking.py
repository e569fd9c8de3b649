"""How fast `weighbridge check` is, and in how much memory."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator

from benchmarks.measuring import GIB, MIB, Row, at_most, check, model, reference, run, side_by_side


def hashing() -> Iterator[Row]:
    for kind, name, limit in (
        ("ncnn", "ncnn", 1.35),
        ("safetensors", "safetensors", 1.35),
        ("pytorch", "PyTorch zip", 1.6),
    ):
        with model(kind, 2 * GIB) as path:
            yield at_most(
                f"`check`, 2 GiB float32 {name}", check(path), "SHA-256", reference("sha256", path), limit
            )


def loading() -> Iterator[Row]:
    for kind, dtype, size, work, name, gain in (
        ("onnx", "float32", GIB, "1 GiB ONNX", "`onnx.load`, checker and NumPy", 4),
        ("safetensors", "float16", 512 * MIB, "512 MiB float16 safetensors", "`load_file` and NumPy", 5),
    ):
        with model(kind, size, **({} if dtype == "float32" else {"dtype": dtype})) as path:
            cost, other = side_by_side(check(path), reference(kind, path), rounds=3)
        ratio = other.seconds / cost.seconds
        result = f"{ratio:.1f} times faster"
        yield Row(
            f"`check`, {work}", str(cost), f"{name}: {other}", result, f"at least {gain}", ratio >= gain
        )


def peers() -> Iterator[Row]:
    """Other tools that read an ONNX file and judge it, where they are on PATH."""
    os.environ["PROMPTFOO_DISABLE_TELEMETRY"] = "1"
    with model("onnx", GIB) as path:
        for command in (["polygraphy", "check", "lint"], ["modelaudit", "scan", "--no-cache"]):
            if not shutil.which(command[0]):
                print(f"{command[0]} is not on PATH, so it is left out.", file=sys.stderr)
                continue
            (cost,), other = side_by_side(check(path), rounds=1), run([*command, path], must_succeed=False)
            result = f"{other.seconds / cost.seconds:.1f} times faster"
            result += f" (it exits with {other.status})" if other.status else ""
            yield Row("`check`, 1 GiB ONNX", str(cost), f"`{' '.join(command)}`: {other}", result)
