"""Lets the tests' builders write large files: they get a mark for each layer, and the layer replaces it."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator

import numpy as np

MARK = b"a layer goes here..."


def in_flatbuffer(data: bytes, layers: Iterable[bytes]) -> Iterator[bytes]:
    """Each vector that holds MARK is pointed at a layer behind the tables, whose values start aligned."""
    data += bytes((12 - len(data)) % 16)
    words, layers = np.frombuffer(data, "<u4").copy(), iter(layers)
    targets = 4 * np.arange(words.size) + words
    marked = [at for at, target in enumerate(targets.tolist()) if data.startswith(MARK, target + 4)]
    layer = next(layers)
    for number, at in enumerate(reversed(marked)):
        words[at] = len(data) + number * (len(layer) + 16) - 4 * at
    yield words.tobytes()
    while layer:
        yield from (struct.pack("<I", len(layer)), layer, bytes(12))
        layer = next(layers, b"")
