"""Containers that keep something for each item of a graph, with no Python object for each."""

from __future__ import annotations

import zlib
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

_BLOCK = 64
_Value = TypeVar("_Value")


class Records(Generic[_Value]):
    """A list of JSON values, compressed in small blocks. It can be read once it is closed."""

    def __init__(self) -> None:
        self._blocks: list[bytes] = []
        self._pending: list[_Value] = []

    def append(self, value: _Value) -> None:
        self._pending.append(value)
        if len(self._pending) == _BLOCK:
            self.close()

    def close(self) -> None:
        self._blocks.append(zlib.compress(msgspec.json.encode(self._pending), 1))
        self._pending = []

    def __iter__(self) -> Iterator[_Value]:
        for block in self._blocks:
            yield from msgspec.json.decode(zlib.decompress(block))

    def __getitem__(self, item: int) -> _Value:
        return next(self.of([item]))

    def of(self, items: Iterable[int]) -> Iterator[_Value]:
        """Quickest for items in ascending order."""
        for block, within in groupby(items, lambda item: item // _BLOCK):
            texts = msgspec.json.decode(zlib.decompress(self._blocks[block]), type=list[msgspec.Raw])
            yield from (msgspec.json.decode(texts[item % _BLOCK]) for item in within)

    @property
    def nbytes(self) -> int:
        return sum(map(len, self._blocks))


def key_of(name: str) -> int:
    """64 bits that stand for the name. Python salts them in each process, so no file can make two equal.

    The hash of the string itself would not do: it is that of its bytes in memory, in whichever width.
    """
    return hash(name.encode("utf-8", "surrogatepass"))


class Names:
    """The keys of some names for each item, and the items of each name. It can be read once it is closed."""

    def __init__(self) -> None:
        self.keys = array("q")
        self._starts = array("i", [0])

    def append(self, names: Iterable[str]) -> None:
        self.keys.extend(map(key_of, names))
        self._starts.append(len(self.keys))

    def close(self) -> None:
        keys = np.asarray(self.keys)
        order = np.argsort(keys, kind="stable")
        self._sorted_keys = array("q", keys[order].tobytes())
        self._sorted_items = memoryview(int_array(np.searchsorted(self._starts, order, side="right") - 1))
        """A slice of it copies nothing, though a name may be that of every item."""

    def places(self, item: int) -> range:
        """Of the item's names in `keys`."""
        return range(self._starts[item], self._starts[item + 1])

    def of(self, item: int) -> Sequence[int]:
        return self.keys[self._starts[item] : self._starts[item + 1]]

    def holders(self, key: int, among: range | None = None) -> Sequence[int]:
        """The items that have the name, in ascending order, as often as they have it."""
        start = bisect_left(self._sorted_keys, key)
        stop = bisect_right(self._sorted_keys, key, start)
        if among is not None:
            start, stop = (bisect_left(self._sorted_items, n, start, stop) for n in (among.start, among.stop))
        return self._sorted_items[start:stop]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self.holders(key_of(name)))

    @property
    def nbytes(self) -> int:
        return nbytes_of(self.keys, self._starts, self._sorted_keys, self._sorted_items)


def int_array(numbers: np.ndarray[Any, Any]) -> array[int]:
    """Python reads single numbers from this several times as fast as from NumPy."""
    return array("i", numbers.astype(np.intc).tobytes())


def nbytes_of(*arrays: Sequence[int]) -> int:
    return sum(np.asarray(each).nbytes for each in arrays)
