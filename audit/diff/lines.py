"""A diff as one JSON document in many lines, so that it is written and read a batch of rows at a time.

The first line has every field but the two long lists. Each line that starts with `]` opens the next of those.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, cast

import msgspec

from audit.diff.result import Diff
from audit.diff.streamed import Streamed, tally

_LONG = ("layers", "tensors")
_BATCH = 500


def unparsed_rows(text: bytes) -> Diff:
    """From any JSON of a diff. The rows stay text, and are good only for `lines_of`."""
    fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    rows = {name: msgspec.json.decode(fields.pop(name), type=list[msgspec.Raw]) for name in _LONG}
    return cast(Diff, {name: json.loads(bytes(value)) for name, value in fields.items()} | rows)


def lines_of(diff: Diff) -> Iterator[str]:
    fields: dict[str, Any] = dict(diff)
    long = {name: iter(fields.pop(name)) for name in _LONG}
    start = json.dumps(fields, separators=(",", ":"), allow_nan=False)[:-1]
    for name, rows in long.items():
        yield f'{start},"{name}":[\n'
        start, comma = "]", ""
        while batch := list(islice(rows, _BATCH)):
            yield f"{comma}{msgspec.json.encode(batch)[1:-1].decode()}\n"
            comma = ","
    yield "]}\n"


def from_lines(lines: Callable[[], Iterator[str]]) -> Diff:
    """Each pass over a long list reads the lines anew. JSON in a single line is loaded whole."""

    def rows(wanted: int) -> Iterable[Any]:
        current = 0
        for line in islice(lines(), 1, None):
            current += line.startswith("]")
            if current > wanted:
                return
            if current == wanted and not line.startswith("]"):
                yield from msgspec.json.decode(f"[{line.removeprefix(',')}]")

    if not (first := next(lines())).endswith("[\n"):
        return cast(Diff, json.loads(first))
    diff: Diff = json.loads(first + "]}")
    layers, tensors = partial(rows, 0), partial(rows, 1)
    diff["layers"] = Streamed(layers, sum(1 for _ in layers())).as_field()
    diff["tensors"] = Streamed(tensors, sum(diff["counts"].values()), tally(tensors())).as_field()
    return diff
