"""Lets the tests' builders write large files: they get a mark for each layer, and the layer replaces it."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from parsers.containers.cursor import Cursor
from parsers.containers.protobuf import DELIMITED, field_at, varint
from parsers.upload import File

MARK = b"a layer goes here..."
MARK_VALUES = np.frombuffer(MARK, "<f4")


def between(parts: list[bytes], layers: Iterable[bytes]) -> Iterator[bytes]:
    """The parts, with a layer between each two."""
    yield parts[0]
    for layer, part in zip(layers, parts[1:], strict=True):
        yield from (layer, part)


def split_protobuf(data: bytes, layer_bytes: int) -> list[bytes]:
    """The parts around the fields that hold MARK, with the lengths that they need around layers."""
    if data == MARK:
        return [b"", b""]
    cursor, parts, offset = Cursor.over(data, File("", Path(), 0)), [b""], 0
    while offset < len(data):
        number, _, start, stop = field_at(cursor, offset, len(data))
        if MARK in data[start:stop]:
            inner = split_protobuf(data[start:stop], layer_bytes)
            length = sum(map(len, inner)) + (len(inner) - 1) * layer_bytes
            parts[-1] += varint(number << 3 | DELIMITED) + varint(length) + inner[0]
            parts += inner[1:]
        else:
            parts[-1] += data[offset:stop]
        offset = stop
    return parts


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


def save(path: Path, *contents: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        for content in contents:
            stream.writelines(content)
