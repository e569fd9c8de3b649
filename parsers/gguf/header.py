"""Reads the metadata and the tensor table of one GGUF file."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from parsers.containers.cursor import Cursor
from parsers.gguf.recognition import MAGIC
from parsers.limits import MAX_DEPTH, MAX_RANK, MAX_STRUCTURE_BYTES, MAX_TENSORS, require_within
from parsers.problems import Malformed
from parsers.upload import File

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_UINT32, _STRING, _ARRAY = 4, 8, 9
_TYPE_NAMES = (
    *("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32"),
    *("bool", "string", "array", "uint64", "int64", "float64"),
)
_MAX_ENTRIES = 100_000
"""Metadata entries, and arrays in one array."""
_NAME_BYTES = 1024
_LISTED_ITEMS = 8
"""A longer array is kept only as its length."""


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    shape: tuple[int, ...]
    """Outermost first, the reverse of the stored order."""
    code: int
    offset: int
    """From the start of the data."""
    record: int
    """Where the entry itself is."""


@dataclass(frozen=True, slots=True)
class Field:
    """The type and place of a metadata value."""

    kind: str
    """Such as `uint32` or `string`. For an array, that of its items."""
    length: int | None
    """The number of items, if it is an array."""
    start: int
    """Where the value or the first item is."""
    end: int

    def __str__(self) -> str:
        return self.kind if self.length is None else f"{self.kind}[{self.length:,}]"


@dataclass(slots=True)
class Header:
    file: File
    version: int
    big_endian: bool
    metadata: dict[str, int | str] = field(default_factory=dict)
    """All but integers are kept as a report shows them."""
    fields: dict[str, Field] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    alignment: int = 32
    end: int = 0
    error: Malformed | None = None
    """What stopped the reading. All before it is kept."""

    def integer(self, key: str) -> int | None:
        value = self.metadata.get(key)
        return value if type(value) is int else None

    def integers(self, place: Field) -> tuple[int, ...]:
        """The items of an array of int32 or uint32."""
        code = _NUMBERS[_TYPE_NAMES.index(place.kind)]
        return Cursor(self.file, place.start, order=self.order).numbers(code, place.length or 0)

    def texts(self, place: Field) -> Iterator[bytes]:
        """A string, or the items of an array of strings, whole."""
        prefix = struct.Struct(self.order + self.size_code)
        data, at = self.file.read(place.start, place.end - place.start), 0
        while at < len(data):
            start = at + prefix.size
            at = start + prefix.unpack_from(data, at)[0]
            yield data[start:at]

    @property
    def order(self) -> str:
        return ">" if self.big_endian else "<"

    @property
    def size_code(self) -> str:
        return "I" if self.version == 1 else "Q"


class _Cursor(Cursor):
    size_code = "Q"
    """The struct code of counts and lengths."""

    def require(self, length: int) -> None:
        super().require(length)
        require_within(self.offset + length, MAX_STRUCTURE_BYTES, f"bytes in the header of {self.file.path}")

    def size(self) -> int:
        return int(self.number(self.size_code))

    def text(self) -> str:
        return self.take(self.size(), keep=_NAME_BYTES).decode(errors="backslashreplace")

    def skip_texts(self, count: int) -> None:
        """The inner loop is all that a vocabulary costs, so it touches only local names."""
        prefix = struct.Struct(self.order + self.size_code)
        width, unpack = prefix.size, prefix.unpack_from
        self.require(count * width)
        while count:
            self.require(width)
            buffer, first = self.buffered(self.offset, width)
            at, last, length = first, len(buffer) - width, 0
            while count and at <= last:
                (length,) = unpack(buffer, at)
                at += width + length
                count -= 1
            # Only the last string can reach past the buffer, and so past the file.
            self.offset += at - length - first
            self.skip(length)


def read_header(file: File) -> Header:
    """Raises Malformed only for a file that is not GGUF, or of an unknown version."""
    if not file.head.startswith(MAGIC):
        raise Malformed(f"{file.path} does not start with GGUF.", 0)
    cursor = _Cursor(file, len(MAGIC))
    stored = cursor.take(4)
    big_endian = stored[:3] == b"\0\0\0" and stored[3] != 0
    version = int.from_bytes(stored, "big" if big_endian else "little")
    if not 1 <= version <= 3:
        raise Malformed(f"{file.path} is GGUF version {version:,}; only versions 1 to 3 exist.", 4)
    header = Header(file, version, big_endian)
    cursor.order, cursor.size_code = header.order, header.size_code
    try:
        tensor_count, metadata_count = cursor.size(), cursor.size()
        _read_metadata(cursor, metadata_count, header)
        _read_entries(cursor, tensor_count, header)
    except Malformed as error:
        header.error = error
    header.end = cursor.offset
    return header


def _read_metadata(cursor: _Cursor, count: int, header: Header) -> None:
    for index in range(count):
        require_within(index + 1, _MAX_ENTRIES, "metadata entries")
        cursor.place = f"metadata entry {index + 1:,} of {count:,}"
        key = cursor.text()
        cursor.place += f" ({key[:80]!r})"
        if key in header.metadata:
            raise cursor.error("repeats a key")
        code = cursor.number("I")
        item, length = (cursor.number("I"), cursor.size()) if code == _ARRAY else (code, None)
        start = cursor.offset
        value = _value(cursor, code, 0) if length is None else _array(cursor, item, length, 1)
        header.metadata[key] = value
        header.fields[key] = Field(_TYPE_NAMES[item], length, start, cursor.offset)
        if key == "general.alignment":
            if code != _UINT32 or not isinstance(value, int) or value.bit_count() != 1:
                raise cursor.error(f"has the alignment {value!r}, which must be a uint32 and a power of two")
            header.alignment = value


def _value(cursor: _Cursor, code: int, depth: int) -> int | str:
    if code == _STRING:
        return cursor.text()
    if code == _ARRAY:
        return _array(cursor, cursor.number("I"), cursor.size(), depth + 1)
    if code not in _NUMBERS:
        raise cursor.error(f"has the value type {code:,}, but only types 0 to 12 exist")
    number: float = cursor.number(_NUMBERS[code])
    return number if isinstance(number, int) else f"{number:.7g}"


def _array(cursor: _Cursor, code: int, count: int, depth: int) -> str:
    require_within(depth, MAX_DEPTH, "arrays inside one another")
    if code == _ARRAY:
        cursor.require(count * 8)
        require_within(count, _MAX_ENTRIES, "arrays in one array")
        for _ in range(count):
            _value(cursor, _ARRAY, depth)
    elif code != _STRING and code not in _NUMBERS:
        raise cursor.error(f"has an array of type {code:,}, but only types 0 to 12 exist")
    elif count <= _LISTED_ITEMS:
        return ", ".join(str(_value(cursor, code, depth)) for _ in range(count))
    elif code == _STRING:
        cursor.skip_texts(count)
    else:
        cursor.skip(count * struct.calcsize("<" + _NUMBERS[code]))
    return f"{count:,} items"


def _read_entries(cursor: _Cursor, count: int, header: Header) -> None:
    for index in range(count):
        require_within(index + 1, MAX_TENSORS, "tensors")
        record = cursor.offset
        cursor.place = f"tensor entry {index + 1:,} of {count:,}"
        name = cursor.text()
        cursor.place += f" ({name[:80]!r})"
        rank = cursor.number("I")
        if rank > MAX_RANK:
            raise cursor.error(f"has a tensor of {rank:,} dimensions")
        shape = cursor.numbers(cursor.size_code, rank)[::-1]
        code, offset = cursor.number("I"), cursor.number("Q")
        if math.prod(max(size, 1) for size in shape) >= 2**58 or offset >= 2**62:
            raise cursor.error(f"has the shape {list(shape)} at offset {offset:,}, which no file can hold")
        # Past the true end of the table, padding reads as entries with no name.
        if not name:
            raise cursor.error("has a tensor with no name")
        header.entries.append(Entry(name, shape, code, offset, record))
