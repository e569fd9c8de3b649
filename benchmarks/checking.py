"""How fast `weighbridge check` is, and in how much memory."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator

from benchmarks.measuring import GIB, MIB, Row, at_most, check, model, reference, run, side_by_side

_TYPES = ("float32", "bfloat16", "float16", "float8_e4m3fn", "int8")
_HASHED = (
    ("safetensors", "safetensors", _TYPES, 1.35),
    ("tflite", "TFLite", _TYPES, 1.35),
    ("keras", "Keras, with CRCs", ("float32", "bfloat16", "float16", "int8"), 1.6),
    ("torch_export", ".pt2, with CRCs", _TYPES, 1.6),
    ("pytorch", "PyTorch zip, with CRCs", (None,), 1.6),
    ("ncnn", "ncnn", (None,), 1.35),
)


def hashing() -> Iterator[Row]:
    for writer, title, dtypes, limit in _HASHED:
        for dtype in dtypes:
            with model(writer, 2 * GIB, **({"dtype": dtype} if dtype else {})) as path:
                work = f"`check`, 2 GiB {dtype or 'float32'} {title}"
                yield at_most(work, check(path), "SHA-256", reference("sha256", path), limit, 3)


def cores() -> Iterator[Row]:
    if not shutil.which("taskset"):
        print("taskset is not on PATH, so the gain from cores is left out.", file=sys.stderr)
        return
    for dtype in ("float32", "bfloat16"):
        with model("safetensors", 60 * 32 * MIB, dtype=dtype, shards=60) as path:
            alone = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *check(path)]
            yield at_most(f"`check`, 60 shards of {dtype}", check(path), "on one core", alone, None, 3)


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
