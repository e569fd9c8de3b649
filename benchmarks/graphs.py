"""How fast `weighbridge check` starts, and how fast it is on a large graph."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from benchmarks.measuring import Row, at_most, check, model


def graphs() -> Iterator[Row]:
    with model("onnx_nodes", 100_000) as large, model("onnx_nodes", 10_000) as small:
        yield at_most("`check`, ONNX of 100,000 nodes", check(large), "10,000 nodes", check(small), 13, 3)


def startup() -> Iterator[Row]:
    with model("demo", 0, name="signs-mobile") as path:
        numpy = [sys.executable, "-c", "import numpy"]
        yield at_most("`check`, a small ncnn model", check(path), "`import numpy`", numpy, 4, 21)
