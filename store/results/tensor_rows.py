"""Writes and reads the tensors of an analysis a batch at a time, since there may be 100,000 of them."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Text, and_, cast, func, select, true
from sqlalchemy.orm import Session

from audit.report import TensorEntry
from audit.slim_tensors import slim_tensors
from store.database.tables import StoredAnalysis, Tensor
from store.errors import NotFound

_DELETED = "The audit was deleted while its tensors were being read."
BATCH = 1000
COLUMNS = (
    "name",
    "dtype",
    "count",
    "bytes",
    "min",
    "max",
    "mean",
    "std",
    "zeros",
    "nan",
    "inf",
    "fingerprint",
)
"""The fields of an entry that are columns too."""

Reading = Callable[[], AbstractContextManager[Session]]


@dataclass(frozen=True, slots=True)
class NewRows:
    """The rows to insert, made as they are asked for."""

    texts: Sequence[str]
    entries: Sequence[Mapping[str, object]]
    """They need only `COLUMNS` and `part`."""
    part_numbers: Mapping[object, int]

    def __iter__(self) -> Iterator[dict[str, object]]:
        for position, (text, entry) in enumerate(zip(self.texts, self.entries, strict=True)):
            row = {name: entry[name] for name in COLUMNS}
            row.update(position=position, part=self.part_numbers.get(entry.get("part"), 0), document=text)
            yield row


def tensors_in(analysis_id: int, part: int | None) -> ColumnElement[bool]:
    """Of one part, or with None of all."""
    return and_(Tensor.analysis_id == analysis_id, true() if part is None else Tensor.part == part)


class StoredTensors:
    """Those of one part, or with None of all, in the report's order. Each pass reads them anew.

    Each batch has a transaction of its own from `reading`, which ends before the batch is handed on.
    """

    def __init__(self, reading: Reading, analysis_id: int, part: int | None = None) -> None:
        self._reading, self._analysis_id = reading, analysis_id
        # The tensors of a part have consecutive positions.
        ends = select(func.min(Tensor.position), func.max(Tensor.position))
        with reading() as session:
            first, last = session.execute(ends.where(tensors_in(analysis_id, part))).one()
            if first is None and not session.scalar(select(StoredAnalysis.id).filter_by(id=analysis_id)):
                raise NotFound(_DELETED)
        self._positions = range(0) if first is None else range(first, last + 1)

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[TensorEntry]:
        # One at a time: a parsed batch lives long enough to set off full garbage collections.
        for texts in self.texts():
            yield from map(json.loads, texts)

    def texts(self) -> Iterator[Sequence[str]]:
        """Batches of entries as they are stored: compact JSON in ASCII."""
        query = select(cast(Tensor.document, Text)).where(Tensor.analysis_id == self._analysis_id)
        for start in range(0, len(self), BATCH):
            positions = self._positions[start : start + BATCH]
            batch = query.where(Tensor.position.between(positions[0], positions[-1]))
            with self._reading() as session:
                texts = session.scalars(batch.order_by(Tensor.position)).all()
            if len(texts) != len(positions):
                raise NotFound(_DELETED)
            yield texts


def all_tensors(session: Session, analysis_id: int, part: int | None = None) -> StoredTensors:
    """To be read before this session's transaction ends."""
    return StoredTensors(lambda: nullcontext(session), analysis_id, part)


def tensor_fields(
    session: Session, analysis_id: int, fields: Iterable[str], part: int | None = None
) -> list[TensorEntry]:
    """With only these fields, as `slim_tensors` gives them."""
    return slim_tensors(all_tensors(session, analysis_id, part), fields)


def one_of_each_dtype(session: Session, analysis_id: int) -> list[TensorEntry]:
    """In each part, the first tensor of each element type."""
    own = Tensor.analysis_id == analysis_id
    firsts = select(func.min(Tensor.position)).where(own).group_by(Tensor.part, Tensor.dtype)
    query = select(Tensor.document).where(own, Tensor.position.in_(firsts.correlate(None)))
    return list(session.scalars(query.order_by(Tensor.position)))
