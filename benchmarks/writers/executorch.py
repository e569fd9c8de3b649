"""An ExecuTorch program of linear layers, whose weights are in a .ptd file or in its own segment."""

from __future__ import annotations

import struct
from pathlib import Path

import numpy as np

from benchmarks.writers.splicing import save
from benchmarks.writers.values import LAYER_BYTES, WIDTH, layers
from tests.parsers.executorch.builders import Program
from tests.parsers.flatbuffer_writer import flatbuffer

_ORDER = bytes([0, 1])
_HEADER_BYTES = 48
"""Room for either kind of extended header, which keeps the tables aligned."""


def _headed(tables: bytes, size: int) -> bytes:
    """The tables with the extended header behind their identifier, padded to the start of the segments."""
    root, identifier = struct.unpack_from("<I4s", tables)
    end = len(tables) + _HEADER_BYTES
    base = -(-end // 128) * 128
    if identifier == b"FT01":
        header = struct.pack("<4sI4Q", b"FH01", 40, 48, end - 48, base, size)
    else:
        header = struct.pack("<4sI3Q", b"eh00", 32, end, base, size)
    start = struct.pack("<I4s", root + _HEADER_BYTES, identifier) + header.ljust(_HEADER_BYTES, b"\0")
    return (start + tables[8:]).ljust(base, b"\0")


def _data_tables(offsets: range) -> bytes:
    layout = {0: np.int8(6), 1: np.array([WIDTH, WIDTH], np.int32), 2: _ORDER}
    segments = [{0: np.uint64(offset), 1: np.uint64(LAYER_BYTES)} for offset in offsets]
    return flatbuffer({1: segments, 2: [{0: f"w{n}", 1: n, 2: layout} for n in range(len(offsets))]}, b"FT01")


def write(size: int, folder: Path, in_file: bool = False) -> None:
    program, offsets = Program(), range(0, size, LAYER_BYTES)
    value = source = program.tensor(1, WIDTH)
    for n in range(len(offsets)):
        place = {5: n + 1} if in_file else {9: {1: f"w{n}", 2: np.int8(1)}}
        weight, result = program.tensor(WIDTH, WIDTH, fields={3: _ORDER} | place), program.tensor(1, WIDTH)
        program.call("aten::linear", value, weight, program.setting(None), result, result)
        value = result
    if in_file:
        segment = {2: [], 4: [{1: np.uint64(size)}], 5: {1: np.array([0, *offsets], np.uint64)}}
        save(
            folder / "model.pte",
            [_headed(program.written(source, value, fields=segment), size)],
            layers(size),
        )
    else:
        program.save(folder, source, value)
        save(folder / "model.ptd", [_headed(_data_tables(offsets), size)], layers(size))
