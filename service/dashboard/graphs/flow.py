"""What all drawings of one graph share: its arrows, the order of its nodes, and their groups."""

import heapq
from array import array
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from service.dashboard.graphs.columns import int_array
from service.dashboard.graphs.folding import Group, bytes_of, fold
from service.dashboard.graphs.index import GraphIndex, Scope
from service.dashboard.graphs.scopes import nodes_within

NO_VALUE = -1
_FLOW_BYTES, _OUTSIDE_BYTES = 1000, 100


@dataclass(frozen=True, slots=True)
class Flow:
    """It speaks of positions in the scope. Values from outside are numbered on from the last."""

    arrows: NDArray[np.intc]
    """A row for each: its source, its target, and its place in the index's `reads.keys`.

    That is NO_VALUE where the source only has to run first.
    """
    outside: Sequence[tuple[int, int]]
    """For each value from outside, the first node that reads it, and which of its inputs it is."""
    ranks: NDArray[np.intc]
    is_hidden: NDArray[np.bool_]
    """For each node, whether it is a constant that is left out."""
    top: Sequence[Group | int]

    @property
    def nbytes(self) -> int:
        arrays = self.arrows.nbytes + self.ranks.nbytes + self.is_hidden.nbytes
        return _FLOW_BYTES + arrays + _OUTSIDE_BYTES * len(self.outside) + bytes_of(self.top)


def flow_of(index: GraphIndex, scope: Scope, kept: Set[int]) -> Flow:
    """Constants are left out, as they only hold a value for their readers, but for the items in `kept`."""
    outside: list[tuple[int, int]] = []
    arrows = np.fromiter((n for arrow in _arrows(index, scope, outside) for n in arrow), np.intc).reshape(
        -1, 3
    )
    sources, targets, count = arrows[:, 0], arrows[:, 1], len(scope.items) + len(outside)
    ranks = _ranks(count, sources, targets)

    is_hidden = np.zeros(count, np.bool_)
    is_hidden[sources] = True
    is_hidden[targets] = is_hidden[sources[targets >= scope.node_count]] = False
    is_hidden = is_hidden[: scope.node_count]
    inputs = {key for item in scope.inputs for key in index.writes.of(item)}
    for position in np.flatnonzero(is_hidden).tolist():
        item = scope.items[position]
        is_constant = index.is_constant(item) and inputs.isdisjoint(index.writes.of(item))
        is_hidden[position] = is_constant and item not in kept

    top = fold(list(index.names_of(scope.nodes)), int_array(np.flatnonzero(~is_hidden)))
    return Flow(arrows, outside, ranks, is_hidden, top)


def _arrows(
    index: GraphIndex, scope: Scope, outside: list[tuple[int, int]]
) -> Iterator[tuple[int, int, int]]:
    """It adds to `outside` as it goes."""
    reads, writes, items = index.reads, index.writes, scope.items
    makers = {key: n for n in reversed(range(len(items))) for key in writes.of(items[n])}
    awaited = {key for item in items for key in index.after.of(item)}
    named = {key: n for n, item in enumerate(items) for key in index.names.of(item) if key in awaited}
    for position, item in enumerate(scope.nodes):
        for n, place in enumerate(reads.places(item)):
            if (key := reads.keys[place]) not in makers:
                makers[key] = len(items) + len(outside)
                outside.append((item, n))
            yield makers[key], position, place
        if item in index.inner:
            own = {key for inner in range(index.first_within(item), item) for key in writes.of(inner)}
            for place in (place for inner in nodes_within(index, item) for place in reads.places(inner)):
                if (key := reads.keys[place]) in makers and key not in own:
                    yield makers[key], position, place
        for key in index.after.of(item):
            if key in named:
                yield named[key], position, NO_VALUE
        # Where a name is written twice, later nodes read the later value.
        for key in writes.of(item):
            makers[key] = position
    for item in scope.outputs:
        (place,) = reads.places(item)
        if (key := reads.keys[place]) in makers:
            yield makers[key], index.positions[item], place


def _ranks(count: int, sources: NDArray[np.intc], targets: NDArray[np.intc]) -> NDArray[np.intc]:
    """A topological order close to the stored one. A cycle is entered at its first node."""
    order = np.argsort(sources, kind="stable")
    onward, starts = (
        int_array(targets[order]),
        int_array(np.searchsorted(sources[order], np.arange(count + 1))),
    )
    waiting = np.bincount(targets, minlength=count).tolist()
    ready = [n for n in range(count) if not waiting[n]]
    ranks = array("i", [-1]) * count
    unranked = (n for n in range(count) if ranks[n] < 0)
    for rank in range(count):
        current = heapq.heappop(ready) if ready else next(unranked)
        ranks[current] = rank
        for target in onward[starts[current] : starts[current + 1]]:
            waiting[target] -= 1
            if not waiting[target] and ranks[target] < 0:
                heapq.heappush(ready, target)
    return np.asarray(ranks)
