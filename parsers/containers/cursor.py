"""Reads a file through a small buffer, with each length checked before anything is allocated."""

from __future__ import annotations

import struct
from dataclasses import replace
from typing import Any

from parsers.problems import Malformed
from parsers.upload import File

_BUFFER_BYTES = 2**16


class Truncated(Malformed):
    """The data ends before the value that is being read."""


class Cursor:
    """A position in a file, or in a part of it. Bytes that are skipped are never read."""

    def __init__(self, file: File, start: int = 0, end: int | None = None, order: str = "<") -> None:
        self.file = file
        self.offset = start
        self.end = file.size if end is None else min(end, file.size)
        self.order = order
        """`<` or `>`, as in `struct`."""
        self.place = "its header"
        """What is being read, for messages."""
        self._buffer, self._buffer_start = file.head, 0

    @classmethod
    def over(cls, data: bytes, source: File) -> Cursor:
        """For bytes that were unpacked from a file, and are in memory."""
        return cls(replace(source, size=len(data), kept_head=data))

    @property
    def left(self) -> int:
        return self.end - self.offset

    def error(self, problem: str) -> Malformed:
        """`problem` goes on from the file's name."""
        return Malformed(f"{self.file.path} {problem}, in {self.place}.", self.offset)

    def require(self, length: int) -> None:
        if length < 0:
            raise self.error(f"declares a length of {length:,} at byte {self.offset:,}")
        if length > self.left:
            problem = (
                f"needs {length:,} bytes from byte {self.offset:,}, but has only {max(self.left, 0):,} left"
            )
            raise Truncated(str(self.error(problem)), self.offset)

    def buffered(self, offset: int, length: int) -> tuple[bytes, int]:
        """For inner loops: a buffer with those bytes, as far as the file has them, and their index in it."""
        index = offset - self._buffer_start
        if index < 0 or min(offset + length, self.file.size) > self._buffer_start + len(self._buffer):
            self._buffer, self._buffer_start = self.file.read(offset, max(length, _BUFFER_BYTES)), offset
            index = 0
        return self._buffer, index

    def peek(self, offset: int, length: int) -> bytes:
        """Up to `length` bytes from anywhere in the file. The position stays."""
        if offset < 0 or length <= 0:
            return b""
        buffer, index = self.buffered(offset, length)
        return buffer[index : index + length]

    def skip(self, length: int) -> None:
        self.require(length)
        self.offset += length

    def take(self, length: int, keep: int | None = None) -> bytes:
        """Passes `length` bytes, and gives the first `keep` of them, by default all."""
        self.skip(length)
        return self.peek(self.offset - length, length if keep is None else min(length, keep))

    def numbers(self, code: str, count: int) -> tuple[Any, ...]:
        """`code` is one letter of `struct`."""
        data = self.take(count * struct.calcsize(self.order + code))
        return struct.unpack(f"{self.order}{count}{code}", data)

    def number(self, code: str) -> Any:
        return self.numbers(code, 1)[0]
