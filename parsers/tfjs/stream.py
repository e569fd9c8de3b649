"""The shards of one group, joined into one run of bytes."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from parsers.upload import Extent

_WINDOW_BYTES = 2**16


class Stream:
    def __init__(self, parts: Sequence[Extent]) -> None:
        self._parts = parts
        self._starts = [0, *accumulate(part.length for part in parts)]
        self.size = self._starts[-1]
        self._window = (0, b"")

    def extents(self, offset: int, length: int) -> tuple[Extent, ...]:
        """Where the bytes lie, as far as the stream reaches."""
        end = min(offset + length, self.size)
        found = []
        index = bisect_right(self._starts, offset) - 1
        while offset < end:
            part, inside = self._parts[index], offset - self._starts[index]
            if taken := min(part.length - inside, end - offset):
                found.append(Extent(part.local, part.offset + inside, taken))
            offset += taken
            index += 1
        return tuple(found)

    def read(self, offset: int, length: int) -> bytes:
        start, held = self._window
        if not start <= offset <= offset + length <= start + len(held):
            start, held = offset, b"".join(map(_read, self.extents(offset, max(length, _WINDOW_BYTES))))
            self._window = (start, held)
        return held[offset - start : offset - start + length]

    def chunks(self) -> Iterator[bytes]:
        return (self.read(offset, _WINDOW_BYTES) for offset in range(0, self.size, _WINDOW_BYTES))

    def strings(self, offset: int, count: int) -> Iterator[tuple[int, int]]:
        """The offset and length of each string of a tensor, for as long as they are whole."""
        for _ in range(count):
            length = int.from_bytes(self.read(offset, 4), "little")
            if offset + 4 + length > self.size:
                return
            yield offset + 4, length
            offset += 4 + length


def _read(extent: Extent) -> bytes:
    with extent.local.open("rb") as stream:
        stream.seek(extent.offset)
        return stream.read(extent.length)
