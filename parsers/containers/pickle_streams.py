"""Reads pickles of any size from a file, plain or compressed, without holding their arrays in memory."""

from __future__ import annotations

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedIOBase, BufferedReader, RawIOBase
from typing import TYPE_CHECKING, cast

from parsers.containers.pickles import opcode_table, read_line
from parsers.limits import MAX_STRUCTURE_BYTES, require_within
from parsers.upload import File, Upload

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

KEPT_BYTES = 4096
"""Of a longer string or run of bytes. No name that is allowed is as long."""
_CHUNK = 2**20
_ZFILE_HEADER = re.compile(rb"ZF0x[0-9a-f]+ +")
"""joblib before 0.10 wrote this before a zlib stream."""


class _Inflated(RawIOBase):
    """The standard library has no file class for a bare zlib stream."""

    def __init__(self, packed: RawIOBase) -> None:
        self._packed = packed
        self._inflater = zlib.decompressobj()

    def read(self, size: int = _CHUNK, /) -> bytes:
        while not self._inflater.eof:
            chunk = self._inflater.unconsumed_tail or self._packed.read(2**16)
            if data := self._inflater.decompress(chunk, size):
                return data
            if not chunk:
                raise EOFError
        return b""


def _lzma(packed: RawIOBase) -> BufferedIOBase:
    return lzma.LZMAFile(BufferedReader(packed))


def _lz4(packed: RawIOBase) -> BufferedIOBase:
    import lz4.frame

    return cast(BufferedIOBase, lz4.frame.open(packed))


# Every compression of joblib, and those of pandas but for zip and Zstandard.
_COMPRESSIONS: dict[bytes, Callable[[RawIOBase], BufferedIOBase | RawIOBase]] = {
    rb"\x78[\x01\x5e\x9c\xda]|" + _ZFILE_HEADER.pattern: _Inflated,
    rb"\x1f\x8b\x08": lambda packed: gzip.GzipFile(fileobj=packed),
    rb"BZh[1-9]": bz2.BZ2File,
    rb"\xfd7zXZ\x00|\x5d\x00": _lzma,
    rb"\x04\x22\x4d\x18": _lz4,
}
COMPRESSED = re.compile(b"|".join(_COMPRESSIONS))


class _Unpacked(RawIOBase):
    """Counts what is unpacked against the upload's limit, and ends where the data is damaged."""

    def __init__(self, stream: BufferedIOBase | RawIOBase, file: File, upload: Upload) -> None:
        self.damaged = False
        self._read = stream.read1 if isinstance(stream, BufferedIOBase) else stream.read
        self._count = partial(upload.count_unpacked, file)
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        view = memoryview(buffer)
        try:
            data = b"" if self.damaged else self._read(len(view)) or b""
        # gzip and bz2 report bad data as OSError with no error number, and lz4 as RuntimeError.
        except (EOFError, zlib.error, lzma.LZMAError, RuntimeError, OSError) as error:
            if isinstance(error, OSError) and error.errno is not None:
                raise
            self.damaged, data = True, b""
        self._count(len(data))
        self._position += len(data)
        view[: len(data)] = data
        return len(data)


class Stream(BufferedReader):
    """The content of a file. `size` is None if it is compressed."""

    def __init__(self, raw: RawIOBase, size: int | None) -> None:
        super().__init__(raw)
        self.size = size
        self._held = 0

    @property
    def damaged(self) -> bool:
        """The compressed data is truncated, or fails its checksum."""
        return isinstance(self.raw, _Unpacked) and self.raw.damaged

    def _hold(self, data: bytes) -> bytes:
        self._held += len(data)
        require_within(self._held, MAX_STRUCTURE_BYTES, "bytes of text in a pickle")
        return data

    def readline(self, size: int | None = -1, /) -> bytes:
        return self._hold(super().readline(MAX_STRUCTURE_BYTES + 1))

    def skip(self, length: int) -> None:
        """Raises ValueError if there are fewer bytes."""
        left = length
        if self.size is not None:
            step = min(left, self.size - self.tell())
            self.seek(step, 1)
            left -= step
        while left and (chunk := self.read(min(left, _CHUNK))):
            left -= len(chunk)
        if left:
            raise ValueError(f"a value needs {length:,} bytes, and {length - left:,} are left")

    def counted(self, width: int) -> bytes:
        """The start of a value that comes after its length."""
        prefix = self.read(width)
        self.skip(width - len(prefix))
        length = int.from_bytes(prefix, "little")
        kept = self.read(min(length, KEPT_BYTES))
        self.skip(length - len(kept))
        return self._hold(kept)


@contextmanager
def open_stream(file: File, upload: Upload) -> Iterator[Stream]:
    with file.open_raw() as packed:
        opener = next((o for magic, o in _COMPRESSIONS.items() if re.match(magic, file.head)), None)
        if header := _ZFILE_HEADER.match(file.head):
            packed.seek(header.end())
        yield Stream(_Unpacked(opener(packed), file, upload), None) if opener else Stream(packed, file.size)


def _number(stream: Stream) -> int:
    """Python's unpicklers take more spellings than pickletools does, and none may end the inspection.

    Only sizes and flags matter here, so any other number is read as -1.
    """
    text = read_line(stream).removesuffix(b"L")
    return int(text) if text.isdigit() and len(text) < 20 else -1


def _memo_index(stream: Stream) -> int:
    """Large numbers could be chosen to collide in a dictionary."""
    index = int(read_line(stream))
    return index if 0 <= index < 2**32 else hash(str(index))


STREAM_OPCODES = opcode_table(
    {
        "GET": _memo_index,
        "PUT": _memo_index,
        "INT": _number,
        "LONG": _number,
        "FLOAT": lambda stream: float(_number(stream)),
        "BINBYTES": lambda stream: stream.counted(4),
        "BINBYTES8": lambda stream: stream.counted(8),
        "BYTEARRAY8": lambda stream: stream.counted(8),
        "BINSTRING": lambda stream: stream.counted(4).decode("latin-1"),
        "BINUNICODE": lambda stream: stream.counted(4).decode(errors="replace"),
        "BINUNICODE8": lambda stream: stream.counted(8).decode(errors="replace"),
        "LONG4": lambda stream: int.from_bytes(stream.counted(4), "little", signed=True),
    }
)
