"""Finds and sorts the tensors of an analysis."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Double, cast, func, select
from sqlalchemy.orm import QueryableAttribute, Session

from audit.report import TensorEntry
from store.database.tables import Tensor
from store.results.tensor_rows import tensors_in

ORDERS: dict[str, ColumnElement[Any] | QueryableAttribute[Any]] = {
    "position": Tensor.position,
    "name": Tensor.name,
    "dtype": Tensor.dtype,
    "count": Tensor.count,
    "bytes": Tensor.bytes,
    "min": Tensor.min,
    "max": Tensor.max,
    "mean": Tensor.mean,
    "std": Tensor.std,
    "zeros": cast(Tensor.zeros, Double) / func.nullif(Tensor.count, 0),
}


def search_tensors(
    session: Session,
    analysis_id: int,
    text: str,
    dtype: str,
    order: str,
    *,
    descending: bool,
    rows: slice,
    part: int | None = None,
) -> tuple[list[tuple[int, TensorEntry]], int]:
    """The tensors in `rows` with their stored positions, and how many match in all."""
    query = select(Tensor.position, Tensor.document).where(tensors_in(analysis_id, part))
    if text:
        query = query.where(Tensor.name.icontains(text, autoescape=True))
    if dtype:
        query = query.where(Tensor.dtype == dtype)
    key = ORDERS[order].desc() if descending else ORDERS[order].asc()
    # A link to one tensor must show it, however many longer names contain its name.
    exact = [(Tensor.name == text).desc()] if text else []
    ordered = query.order_by(*exact, key.nulls_last(), Tensor.position)
    found = session.execute(ordered.slice(rows.start, rows.stop))
    tensors = [(position, tensor) for position, tensor in found]
    return tensors, session.scalars(query.with_only_columns(func.count(Tensor.position))).one()


def dtypes_of(session: Session, analysis_id: int, part: int | None = None) -> Sequence[str]:
    query = select(Tensor.dtype).where(tensors_in(analysis_id, part)).distinct()
    return session.scalars(query.order_by(Tensor.dtype)).all()


def tensors_named(
    session: Session, analysis_id: int, part: int, names: Sequence[str]
) -> dict[str, TensorEntry]:
    query = select(Tensor.document).where(tensors_in(analysis_id, part), Tensor.name.in_(names))
    return {tensor["name"]: tensor for tensor in session.scalars(query)}
