"""Reads a stored graph in pieces, since its text can take hundreds of megabytes."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from store.database.tables import Graph, GraphKind, StoredAnalysis
from store.errors import NotFound

_PIECE_BYTES = 2**16


@dataclass(frozen=True, slots=True)
class GraphKey:
    """Equal keys stand for the same text, as a stored graph never changes."""

    analysis_id: int
    view: GraphKind
    part: int
    created_at: datetime
    """A database that was restored from a backup gives out the same ids again."""


def find_graph(session: Session, analysis_id: int, view: GraphKind, part: int) -> GraphKey | None:
    """`part` is a position in a bundle's `parts`, else 0."""
    query = select(StoredAnalysis.created_at).join(Graph)
    created_at = session.scalar(query.filter_by(analysis_id=analysis_id, view=view, part=part))
    return None if created_at is None else GraphKey(analysis_id, view, part, created_at)


def compressed_graph(session: Session, analysis_id: int, view: GraphKind, part: int) -> bytes:
    document = session.scalar(select(Graph.document).filter_by(analysis_id=analysis_id, view=view, part=part))
    if document is None:
        raise NotFound(f"This audit has no {view} graph.")
    return document


def json_pieces(compressed: bytes) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    # What one call leaves of its input is copied, so the input comes in pieces too.
    for start in range(0, len(compressed), _PIECE_BYTES):
        rest = compressed[start : start + _PIECE_BYTES]
        while rest:
            yield inflater.decompress(rest, _PIECE_BYTES)
            rest = inflater.unconsumed_tail
    yield inflater.flush()
