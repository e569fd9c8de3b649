"""Lists of a diff that are made as they are read, since 100,000 rows would take over 100 MiB."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from audit.diff.result import Diff
from audit.diff.weights import TensorChange

_Item = TypeVar("_Item")


@dataclass(frozen=True, slots=True)
class Streamed(Generic[_Item]):
    """It has a length and can be iterated again and again, but not indexed."""

    items: Callable[[], Iterable[_Item]]
    length: int
    tally: Counter[str] | None = None
    """For rows of tensors, as `tally` gives it."""

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[_Item]:
        return iter(self.items())

    def as_field(self) -> list[_Item]:
        return cast(list[_Item], self)


def tally(rows: Iterable[TensorChange]) -> Counter[str]:
    """How many rows have each status, and how many are `renamed` and `unreadable`."""
    if isinstance(rows, Streamed) and rows.tally is not None:
        return rows.tally
    found: Counter[str] = Counter()
    kinds = Counter((row["status"], row["renamed"], row["unreadable"]) for row in rows)
    for (status, renamed, unreadable), count in kinds.items():
        found.update({status: count, "renamed": renamed * count, "unreadable": unreadable * count})
    return found


def in_memory(diff: Diff) -> Diff:
    """With plain lists."""
    return {**diff, "tensors": list(diff["tensors"]), "layers": list(diff["layers"])}
