"""How fast `weighbridge check` starts, and how fast it is on a large graph."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Row, at_most, check, model

_ROOT = Path(__file__).parents[1]
_RELEASE = "1fae98e"


def _released_command() -> Path:
    """Where the tests of upgrades find it, or under build/. It is installed there if it is absent."""
    folder = Path(os.environ.get("WEIGHBRIDGE_TEST_RELEASES") or _ROOT / "build/releases").resolve()
    subprocess.run([_ROOT / ".ci/releases", folder], check=True, stdout=sys.stderr)
    return folder / _RELEASE / "bin/weighbridge"


def graphs() -> Iterator[Row]:
    work = "`check`, ONNX of 100,000 nodes"
    with model("onnx_nodes", 100_000) as large, model("onnx_nodes", 10_000) as small:
        released = [_released_command(), *check(large)[1:]]
        yield at_most(work, check(large), f"the same at {_RELEASE}", released, 0.5, 3)
        yield at_most(work, check(large), "10,000 nodes", check(small), 13, 3)


def startup() -> Iterator[Row]:
    numpy = [sys.executable, "-c", "import numpy"]
    with model("onnx_nodes", 40) as onnx, model("demo", 0, name="signs-mobile") as ncnn:
        for name, path in (("ONNX", onnx), ("ncnn", ncnn)):
            yield at_most(f"`check`, a small {name} model", check(path), "`import numpy`", numpy, 3, 21)
