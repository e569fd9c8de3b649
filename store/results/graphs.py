"""Finds the stored graphs of an analysis."""

import json
import zlib
from dataclasses import dataclass
from datetime import datetime
from typing import cast

from sqlalchemy import select
from sqlalchemy.orm import Session

from audit.report import GraphView
from store.database.tables import Graph, GraphKind, StoredAnalysis
from store.errors import NotFound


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


def _document(session: Session, analysis_id: int, view: GraphKind, part: int) -> bytes | None:
    return session.scalar(select(Graph.document).filter_by(analysis_id=analysis_id, view=view, part=part))


def load_graph(session: Session, analysis_id: int, view: GraphKind, part: int = 0) -> GraphView | None:
    document = _document(session, analysis_id, view, part)
    return None if document is None else cast(GraphView, json.loads(zlib.decompress(document)))


def compressed_graph(session: Session, analysis_id: int, view: GraphKind, part: int) -> bytes:
    if (document := _document(session, analysis_id, view, part)) is None:
        raise NotFound(f"This audit has no {view} graph.")
    return document
