"""Keeps each analysis once, under the key of all that determines it."""

import hashlib
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from sqlalchemy import select
from sqlalchemy.orm import Session

from audit.parts import is_bundle
from audit.report import Analysis, TensorEntry
from audit.serialised import SerialisedAnalysis
from audit.version import ANALYSER
from store.database.bulk import PackedRows, insert_rows
from store.database.connection import insert
from store.database.paging import Page, Window, fetch_page
from store.database.tables import Graph, GraphKind, StoredAnalysis, Tensor
from store.results.graphs import load_graph
from store.results.tensor_rows import NewRows, all_tensors, tensors_in

_GRAPH_FIELDS: dict[GraphKind, str] = {"stored": "graph", "runtime": "runtime_graph"}


@dataclass(frozen=True, slots=True)
class PackedAnalysis:
    """An analysis as rows. Packing takes time, and so comes before the write transaction."""

    key: str | None
    analyser: str
    document: bytes
    parts: Sequence[PackedRows]


def analysis_key(
    hashes: Mapping[str, str],
    entry: str | None,
    input_shapes: Mapping[str, Sequence[int]],
    installation: Mapping[str, object],
) -> str:
    """`installation` describes the code and the libraries that the sandbox has loaded."""
    return hashlib.sha256(
        json.dumps([ANALYSER, installation, hashes, entry, input_shapes], sort_keys=True).encode()
    ).hexdigest()


def find_analysis(session: Session, key: str) -> int | None:
    return session.scalar(select(StoredAnalysis.id).filter_by(key=key))


def pack_analysis(serialised: SerialisedAnalysis, analysis: Analysis, key: str | None) -> PackedAnalysis:
    """The text is stored as it is. `analysis` is the same, loaded, and gives the columns to search by."""
    views = list(_GRAPH_FIELDS)
    graphs: list[dict[str, object]] = [
        {"part": line // len(views), "view": views[line % len(views)], "document": _compress_text(text)}
        for line, text in enumerate(serialised.graphs)
        if text
    ]
    numbers: dict[object, int] = {part["entry"]: n for n, part in enumerate(analysis.get("parts", ()))}
    parts = [
        PackedRows(Graph, graphs),
        PackedRows(Tensor, NewRows(serialised.tensors, analysis["tensors"], numbers)),
    ]
    return PackedAnalysis(key, analysis["analyser"], _compress_text(serialised.rest), parts)


def save_analysis(session: Session, packed: PackedAnalysis) -> int:
    """Of two workers that analysed the same files at once, the second gets the rows of the first."""
    analysis_id: int | None = session.scalar(
        insert(session, StoredAnalysis)
        .values(key=packed.key, analyser=packed.analyser, document=packed.document)
        .on_conflict_do_nothing()
        .returning(StoredAnalysis.id)
    )
    if analysis_id is None:
        return session.scalars(select(StoredAnalysis.id).filter_by(key=packed.key)).one()
    for rows in packed.parts:
        insert_rows(session, rows, analysis_id=analysis_id)
    return analysis_id


def load_analysis(
    session: Session, analysis_id: int, *, tensors: bool = True, graphs: bool = False
) -> Analysis:
    """Tensors and graphs are the bulk. Those that are not asked for come as an empty list and as None."""
    analysis = decompress(session.scalars(select(StoredAnalysis.document).filter_by(id=analysis_id)).one())
    analysis["tensors"] = list(all_tensors(session, analysis_id)) if tensors else []
    for view, name in _GRAPH_FIELDS.items():
        analysis[name] = (
            load_graph(session, analysis_id, view) if graphs and not is_bundle(analysis) else None
        )
    return cast(Analysis, analysis)


def list_tensors(
    session: Session, analysis_id: int, window: Window, part: int | None = None
) -> Page[TensorEntry]:
    query = select(Tensor.document).where(tensors_in(analysis_id, part))
    return fetch_page(session, query, Tensor.position, window, ascending=True)


def _compress_text(text: str) -> bytes:
    return zlib.compress(text.encode(), level=3)


def compress(document: object) -> bytes:
    return _compress_text(json.dumps(document, separators=(",", ":"), allow_nan=False))


def decompress(data: bytes) -> Any:
    return json.loads(zlib.decompress(data))
