"""Reads an audit's tensors as far as a diff needs them."""

from collections.abc import Collection, Iterator
from typing import Any, TypedDict

import msgspec
from sqlalchemy import select
from sqlalchemy.orm import Session

from audit.report import TensorEntry
from store.database.bulk import batches
from store.database.tables import Tensor
from store.results.tensor_rows import StoredTensors

_FIELDS = dict.fromkeys(TensorEntry.__annotations__.keys() - {"histogram"}, Any)
_ENTRY = TypedDict("_ENTRY", _FIELDS, total=False)  # type: ignore[misc]
_DECODER: msgspec.json.Decoder[Any] = msgspec.json.Decoder(list[_ENTRY])


class ComparedTensors(StoredTensors):
    """Without their histograms, which are most of the text."""

    def batches(self) -> Iterator[list[TensorEntry]]:
        return (_DECODER.decode(f"[{','.join(texts)}]") for texts in self.texts())

    def __iter__(self) -> Iterator[TensorEntry]:
        for batch in self.batches():
            yield from batch


def existing_names(session: Session, analysis_id: int, names: Collection[str]) -> set[str]:
    """Those that a tensor of any part has."""
    query = select(Tensor.name).filter_by(analysis_id=analysis_id)
    return {
        name for some in batches(list(names)) for name in session.scalars(query.where(Tensor.name.in_(some)))
    }
