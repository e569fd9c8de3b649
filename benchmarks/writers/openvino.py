"""An OpenVINO model of matrix products."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from benchmarks.writers.splicing import save
from benchmarks.writers.values import LAYER_BYTES, WIDTH, layers
from tests.parsers.openvino.builders import Net


def write(size: int, folder: Path) -> None:
    net = Net()
    value = net.input(1, WIDTH)
    for n in range(size // LAYER_BYTES):
        place = {"shape": (WIDTH, WIDTH), "offset": n * LAYER_BYTES, "size": LAYER_BYTES}
        weight = net.constant(np.empty(0, np.float32), f"w{n}", **place)
        value = net.add("MatMul", value, weight, name=f"fc{n}", transpose_a="false", transpose_b="true")
    net.save(folder, value)
    save(folder / "model.bin", layers(size))
