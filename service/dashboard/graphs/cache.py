"""Keeps the graphs that were viewed last in this process, so that a click does not read one again."""

import threading
from collections.abc import Hashable

from cachetools import LRUCache, cached

from service.dashboard.graphs.flow import Flow, flow_of
from service.dashboard.graphs.index import GraphIndex, Scope
from service.state import reading
from store.database.inflating import inflated_pieces
from store.database.tables import GraphKind
from store.results.graphs import GraphKey, compressed_graph, find_graph

_INDEX_BYTES = 40 * 2**20
_FLOW_BYTES = 20 * 2**20


def _within(limit: int) -> LRUCache[Hashable, GraphIndex | Flow]:
    """What is larger than the limit is kept too, and viewing a small graph does not push it out."""
    return LRUCache(limit, lambda value: min(value.nbytes, limit * 3 // 4))


def graph_index(analysis_id: int, view: GraphKind, part: int) -> GraphIndex | None:
    """Not for use inside a transaction: the first call for a large graph takes seconds.

    Each call asks the database, so the cache gives nothing that was deleted or that the caller may not see.
    """
    with reading() as session:
        key = find_graph(session, analysis_id, view, part)
    return None if key is None else _index(key)


@cached(_within(_INDEX_BYTES), condition=threading.Condition())
def _index(key: GraphKey) -> GraphIndex:
    with reading() as session:
        compressed = compressed_graph(session, key.analysis_id, key.view, key.part)
    return GraphIndex(inflated_pieces(compressed))


@cached(
    _within(_FLOW_BYTES),
    key=lambda index, scope, kept: (index.key, scope.number, kept),
    condition=threading.Condition(),
)
def cached_flow(index: GraphIndex, scope: Scope, kept: frozenset[int]) -> Flow:
    return flow_of(index, scope, kept)
