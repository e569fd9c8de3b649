"""Many rows for one transaction, with as little work as can be left for the time that it is open."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import JSON, ColumnElement, Select, Text, bindparam, cast, column, func, select, table
from sqlalchemy.orm import QueryableAttribute, Session

from store.database.tables import Base

_Row = TypeVar("_Row")
_BATCH = 1000
"""Rows in one statement. The database sees an idle transaction while their values are converted."""


@dataclass(frozen=True, slots=True)
class PackedRows:
    table: type[Base]
    rows: Iterable[dict[str, object]]
    """JSON columns hold their text. A transaction that is tried again goes through them again."""


def pack_rows(target: type[Base], rows: Iterable[Mapping[str, object]]) -> PackedRows:
    """All rows must have the same keys."""
    documents = [each.name for each in target.__table__.columns if isinstance(each.type, JSON)]
    encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
    return PackedRows(target, [{**row, **{name: encode(row[name]) for name in documents}} for row in rows])


def insert_rows(session: Session, packed: PackedRows, **shared: int) -> None:
    """`shared` holds the values that are known only in the transaction, and are the same in every row."""
    columns = (
        column(each.name, None if isinstance(each.type, JSON) else each.type)
        for each in packed.table.__table__.columns
    )
    statement = table(packed.table.__tablename__, *columns).insert().values(shared)
    for batch in batches(packed.rows):
        session.execute(statement, batch)


def among(key: ColumnElement[int] | QueryableAttribute[int], ids: Iterable[int]) -> ColumnElement[bool]:
    """For more ids than a statement can have parameters."""
    return key.in_(bindparam(None, sorted(ids), key.type, literal_execute=True))


def ids_by_label(session: Session, rows: Select[int, Any]) -> defaultdict[Any, set[int]]:
    """From a query of ids and their labels. The ids come as one text, since thousands of rows are slow."""
    key, label = rows.subquery().c
    query = select(label, func.aggregate_strings(cast(key, Text), ",")).group_by(label)
    return defaultdict(set, {name: set(map(int, ids.split(","))) for name, ids in session.execute(query)})


def batches(rows: Iterable[_Row]) -> Iterator[Sequence[_Row]]:
    rest = iter(rows)
    while batch := list(islice(rest, _BATCH)):
        yield batch
