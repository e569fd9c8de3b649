"""A PyTorch checkpoint: a zip, or the stream that torch wrote before 1.6."""

from __future__ import annotations

import struct
import zipfile
from pathlib import Path

from benchmarks.writers.splicing import save
from benchmarks.writers.values import ELEMENTS, LAYER_BYTES, WIDTH, layers
from tests.parsers.pytorch.builders import MAGIC, Raw, dumps, storage, tensor


def weight(n: int, *view: None) -> Raw:
    return tensor(storage(str(n), ELEMENTS, *view), (WIDTH, WIDTH))


def write_zip(size: int, folder: Path, records: dict[str, bytes | str]) -> None:
    with zipfile.ZipFile(folder / "model.pt", "w") as archive:
        for n, layer in enumerate(layers(size)):
            archive.writestr(f"model/data/{n}", layer)
        for name, data in records.items():
            archive.writestr(f"model/{name}", data)


def write(size: int, folder: Path, zipped: bool = True) -> None:
    numbers = range(size // LAYER_BYTES)
    state = {f"fc{n}.weight": weight(n) if zipped else weight(n, None) for n in numbers}
    if zipped:
        write_zip(size, folder, {"data.pkl": dumps(state), "version": "3\n"})
    else:
        pickles = map(dumps, (MAGIC, 1001, {"little_endian": True}, state, [*map(str, numbers)]))
        save(folder / "model.pt", pickles, (struct.pack("<q", ELEMENTS) + layer for layer in layers(size)))
