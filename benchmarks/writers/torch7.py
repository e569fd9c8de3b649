"""A Torch7 model of linear layers."""

from __future__ import annotations

import struct
from pathlib import Path

from benchmarks.writers.splicing import MARK, MARK_VALUES, between, save
from benchmarks.writers.values import ELEMENTS, LAYER_BYTES, WIDTH, layers
from tests.parsers.torch7.builders import Storage, View, layer, sequential, serialise


def write(size: int, folder: Path) -> None:
    weights = [View(Storage(MARK_VALUES), (WIDTH, WIDTH), (WIDTH, 1)) for _ in range(size // LAYER_BYTES)]
    data = serialise(sequential(*(layer("Linear", weight=weight) for weight in weights)))
    data = data.replace(struct.pack("<q", MARK_VALUES.size) + MARK, struct.pack("<q", ELEMENTS) + MARK)
    save(folder / "model.t7", between(data.split(MARK), layers(size)))
