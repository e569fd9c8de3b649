"""A Core ML package with a weight.bin, or a neural network in one .mlmodel."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from benchmarks.writers.splicing import MARK_VALUES, between, save, split_protobuf
from benchmarks.writers.values import LAYER_BYTES, WIDTH, layers
from tests.parsers.coreml import builders as coreml

_ROW = (1, WIDTH)
_RECORD = struct.Struct("<IIQQ40x")


def _record_offset(n: int) -> int:
    return 64 + n * (_RECORD.size + LAYER_BYTES)


def _program(steps: list[tuple[str, str]]) -> dict:
    operations = []
    for n, (source, result) in enumerate(steps):
        weight = coreml.blob((WIDTH, WIDTH))
        weight["blobFileValue"]["offset"] = _record_offset(n)
        operations.append(coreml.const(f"w{n}", weight))
        operations.append(coreml.operation("linear", result, _ROW, x=source, weight=f"w{n}"))
    return coreml.program(operations, _ROW)


def _blobs(size: int) -> Iterator[bytes]:
    yield struct.pack("<II56x", size // LAYER_BYTES, 2)
    for n, layer in enumerate(layers(size)):
        yield from (_RECORD.pack(0xDEADBEEF, 2, LAYER_BYTES, _record_offset(n) + _RECORD.size), layer)


def write(size: int, folder: Path, in_file: bool = False) -> None:
    steps = list(pairwise(["x", *(f"fc{n}" for n in range(size // LAYER_BYTES - 1)), "y"]))
    if in_file:
        settings = {"inputChannels": WIDTH, "outputChannels": WIDTH, "weights": {"floatValue": MARK_VALUES}}
        network = coreml.network(
            [coreml.layer("innerProduct", *step, **settings) for step in steps], {"x": _ROW}
        )
        parts = split_protobuf(coreml.encoded(network), LAYER_BYTES)
        save(folder / "Model.mlmodel", between(parts, layers(size)))
    else:
        coreml.copy_sample("program", folder)
        save(folder / coreml.MODEL, [coreml.encoded(_program(steps))])
        save(folder / coreml.WEIGHTS, _blobs(size))
