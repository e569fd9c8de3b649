"""Reads the serialised value into records, on a stack of its own: graph files nest thousands deep."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from parsers.containers.cursor import Truncated
from parsers.limits import MAX_RANK, MAX_STRUCTURE_BYTES, require_within
from parsers.problems import Malformed
from parsers.torch7.streams import Binary, Text
from parsers.torch7.values import BooleanKey, Function, Instance, Lua, Storage, Table, View
from parsers.upload import Extent, File, Upload

_NIL, _NUMBER, _STRING, _TABLE, _OBJECT, _BOOLEAN, _OLDEST_FUNCTION, _, _FUNCTION = range(9)

MAX_VALUES = MAX_STRUCTURE_BYTES // 64
"""Keys and values in one file, tensor elements aside."""

_ELEMENTS = {
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
}
_ARRAYS = {
    f"torch.{device}{element}{kind}": (dtype, kind)
    for device, elements in (("", _ELEMENTS), ("Cuda", {**_ELEMENTS, "": "float32"}), ("Cl", {"": "float32"}))
    for element, dtype in elements.items()
    for kind in ("Tensor", "Storage")
}
_CLASS_NAME = re.compile(r"[^\x00-\x1f\x7f\\]{1,256}")
_VERSION = re.compile(r"V (\d{1,9})(?:\.\d*)?")
_EVIDENCE = re.compile(rb"\x03\0{0,3}V \d|\n3\r?\nV \d|torch\.[A-Za-z]+(?:Tensor|Storage)|\x1bL(?:J|ua)")
_SUFFIXES = (".t7", ".t7b", ".t7a", ".th7", ".net")

_Body = Iterator[None]
"""Reads the inside of a value. It yields wherever the body of an inner value must be read first."""


class Document:
    """One reading of a file. A value joins its parent before its body is read, so an error loses nothing."""

    def __init__(self, stream: Binary | Text) -> None:
        self.stream = stream
        self.root: Lua = None
        self.indexed: dict[int, Lua] = {}
        self.functions: list[Function] = []
        self.error: Malformed | None = None
        self.open_storage: Storage | None = None
        self.names = 0
        """Class names and field names read: the sign that a reading is still in step with the file."""
        self._values = 0
        self._bodies: list[_Body] = []
        try:
            self.root = self._value()
            while self._bodies:
                if next(self._bodies[-1], True):
                    self._bodies.pop()
        except Malformed as error:
            self.error = error
        self.end = stream.offset
        self.clean = self.error is None and stream.at_end()

    def _text(self) -> str:
        return self.stream.chars(self._count("the length of a string")).decode(errors="backslashreplace")

    def _count(self, what: str, long: bool = False) -> int:
        start = self.stream.offset
        count = self.stream.longs(1)[0] if long else self.stream.integer()
        if count < 0:
            raise Malformed(f"{what} is {count:,}", start)
        return count

    def _value(self, key: Lua = None) -> Lua:
        self._values += 1
        require_within(self._values, MAX_VALUES, "Lua values")
        start = self.stream.offset
        tag = self.stream.integer()
        if tag == _STRING:
            return self._text()
        if tag == _NUMBER:
            number = self.stream.double()
            return int(number) if number.is_integer() and abs(number) <= 2**53 else number
        if tag == _NIL:
            return None
        if tag == _BOOLEAN:
            return self.stream.integer() == 1
        if tag == _OLDEST_FUNCTION:
            return self._function(key)
        if not _TABLE <= tag <= _FUNCTION:
            raise Malformed(f"a value has the type tag {tag:,}, and the tags go from 0 to 8", start)
        index = self.stream.integer()
        if index not in self.indexed:
            if tag == _TABLE:
                self.indexed[index] = table = Table()
                self._bodies.append(self._pairs(table, self._count("the size of a table")))
            else:
                self.indexed[index] = self._object(start) if tag == _OBJECT else self._function(key)
        return self.indexed[index]

    def _pairs(self, table: Table, count: int) -> _Body:
        depth = len(self._bodies)
        for _ in range(count):
            start = self.stream.offset
            key = self._value()
            if key is None or key != key:
                raise Malformed(f"a table has the key {'nil' if key is None else 'NaN'}", start)
            self.names += isinstance(key, str) and key.isidentifier()
            if len(self._bodies) > depth:
                yield
            table.pairs[BooleanKey(key) if isinstance(key, bool) else key] = self._value(key)
            if len(self._bodies) > depth:
                yield

    def _function(self, key: Lua) -> Function:
        length = self._count("the length of a function")
        start = self.stream.offset
        dialect = "LuaJIT" if self.stream.chars(length).startswith(b"\x1bLJ") else "Lua"
        self.functions.append(Function(start, length, dialect, key if isinstance(key, str) else None))
        self._bodies.append(self._upvalues())
        return self.functions[-1]

    def _upvalues(self) -> _Body:
        self._value()
        yield

    def _object(self, start: int) -> Lua:
        name = self._text()
        if version := _VERSION.fullmatch(name):
            name = self._text()
        if not _CLASS_NAME.fullmatch(name):
            raise Malformed(f"an object has the class name {name[:24]!a}", start)
        self.names += 1
        if name not in _ARRAYS:
            instance = Instance(name, start)
            self._bodies.append(self._instance(instance, int(version[1]) if version else 0))
            return instance
        dtype, kind = _ARRAYS[name]
        dtype = self.stream.long_type if dtype == "int64" else dtype
        array = View(dtype, start) if kind == "Tensor" else Storage(dtype)
        self._bodies.append(self._view(array) if isinstance(array, View) else self._storage(array))
        return array

    def _storage(self, storage: Storage) -> _Body:
        storage.count = self._count("the size of a storage", long=True)
        storage.offset = self.stream.offset
        self.open_storage = storage
        self.stream.elements(storage)
        storage.complete, self.open_storage = True, None
        yield

    def _view(self, view: View) -> _Body:
        rank = self._count("the rank of a tensor")
        if rank > MAX_RANK:
            raise Malformed(f"a tensor has {rank:,} dimensions, and the limit is {MAX_RANK}", view.offset)
        shape, strides = self.stream.longs(rank), self.stream.longs(rank)
        if min(shape, default=0) < 0 or math.prod(shape) >= 2**63:
            raise Malformed(f"a tensor has the impossible sizes {list(shape)}", view.offset)
        view.shape, view.strides, view.first = shape, strides, self.stream.longs(1)[0] - 1
        storage = self._value()
        if not isinstance(storage, Storage | None):
            raise Malformed("a tensor holds another kind of value in place of its storage", view.offset)
        view.storage = storage
        yield
        view.complete = True

    def _instance(self, instance: Instance, version: int) -> _Body:
        name = instance.class_name
        if name == "tds.Hash":
            yield from self._pairs(instance.fields, self._count("the size of a tds.Hash", long=True))
        elif name == "tds.Vec":
            for position in range(self._count("the size of a tds.Vec", long=True)):
                instance.fields.pairs[position + 1] = self._value()
                yield
        else:
            # These two write where they ran before they write their fields.
            if name == "nn.GPU" or (name == "nn.DataParallelTable" and version >= 2):
                self._value()
                yield
            depth = len(self._bodies)
            fields = self._value()
            if isinstance(fields, Table) and len(self._bodies) == depth:
                # A table that was read before becomes the fields of one more object.
                self._values += len(fields.pairs)
            # A class with a writer of its own may store one value of any kind.
            instance.fields = fields if isinstance(fields, Table) else Table({1: fields})
            yield
        instance.complete = True


def _is_text(file: File) -> bool:
    return file.head[0] > _FUNCTION


def read(file: File, upload: Upload) -> Document:
    """The reading that fits best, since a binary file does not say how wide its longs are."""
    if _is_text(file):
        return Document(Text(file, upload.spill))
    wide = Document(Binary(file, 8))
    if wide.clean:
        return wide
    narrow = Document(Binary(file, 4))
    # Bytes passed are no measure of progress: a misread count can leap to the end of the file.
    return narrow if narrow.clean or narrow.names > wide.names else wide


def starts_well(file: File) -> bool:
    """Tells a Torch7 file from a list of small numbers that happens to start like one."""
    if _EVIDENCE.search(file.head) or file.name.lower().endswith(_SUFFIXES):
        return True
    head = replace(file, size=len(file.head), kept_head=file.head)

    def discard(chunks: Iterable[bytes]) -> Extent:
        return Extent(file.local, 0, sum(map(len, chunks)))

    trial = Document(Text(head, discard) if _is_text(file) else Binary(head, 8))
    if trial.names or (trial.clean and file.size == head.size):
        return True
    return isinstance(trial.error, Truncated) and file.size > head.size and trial.end > head.size // 2
