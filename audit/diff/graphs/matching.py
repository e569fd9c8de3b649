"""Finds each vertex's counterpart in the other model, from the surest evidence to the least sure.

Names come late, since exporters renumber them. Each step takes time in proportion to the edges.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import count, islice
from operator import attrgetter

from audit.diff.graphs.flat import Output, Vertex

_Key = Callable[[Vertex], Hashable]
"""None leaves the vertex out."""
_LABEL, _KIND = attrgetter("label"), attrgetter("kind")
_WIDEST_GAP = 4
_BREADTH = 8


def _number(sides: Iterable[Sequence[Vertex]], label_of: _Key) -> None:
    """Equal descriptions get equal numbers, so that no two can collide as hashes do."""
    numbers: dict[Hashable, int] = defaultdict(count().__next__)
    for vertices in sides:
        for vertex in vertices:
            vertex.label = vertex.forward = vertex.backward = numbers[label_of(vertex)]
        for vertex in vertices:
            description: list[Hashable] = [vertex.label]
            for position, slot, source in vertex.sources:
                description += position, slot, source.forward
            vertex.forward = numbers[tuple(description)]
        for vertex in reversed(vertices):
            readers = [(position, slot, reader.backward) for position, slot, reader in vertex.readers]
            readers.sort()
            vertex.backward = numbers[vertex.label, *readers]


def _groups(vertices: Iterable[Vertex], key: _Key) -> dict[Hashable, list[Vertex]]:
    groups: dict[Hashable, list[Vertex]] = defaultdict(list)
    for vertex in vertices:
        if vertex.partner is None and (found := key(vertex)) is not None:
            groups[found].append(vertex)
    return groups


def _join(old: Vertex, new: Vertex) -> bool:
    if old.partner or new.partner:
        return False
    old.partner, new.partner = new, old
    return True


def _anchor(old: Sequence[Vertex], new: Sequence[Vertex], key: _Key, *, in_order: bool = False) -> None:
    """Pairs those that are alone with their key on each side, or if `in_order`, all that have one key."""
    theirs = _groups(new, key)
    for found, ours in _groups(old, key).items():
        if found in theirs and (in_order or len(ours) == len(theirs[found]) == 1):
            for pair in zip(ours, theirs[found], strict=False):
                _join(*pair)


def _grow(paired: Iterable[Vertex], key: _Key) -> None:
    """Pairs the neighbours of pairs, and theirs, while they are in the same place and have the same key."""
    frontier = deque(paired)
    while frontier:
        old = frontier.popleft()
        if (new := old.partner) is None:
            continue
        for _, slot, source in old.sources:
            other = None if source.partner else new.inputs.get(slot)
            alike = isinstance(other, Output) and key(source) == key(other.vertex) and other.vertex
            if alike and _join(source, alike):
                frontier.append(source)
        waiting: dict[Hashable, deque[Vertex]] = {}
        for position, slot, reader in new.readers:
            if reader.partner is None:
                waiting.setdefault((position, slot, key(reader)), deque()).append(reader)
        for position, slot, reader in old.readers if waiting else ():
            candidates = waiting.get((position, slot, key(reader)))
            while candidates and reader.partner is None:
                if _join(reader, candidates.popleft()):
                    frontier.append(reader)


def _grow_all(vertices: Sequence[Vertex], key: _Key) -> None:
    """From every pair that has a neighbour without a partner."""
    lone = (vertex for vertex in vertices if vertex.partner is None)
    border = {other for vertex in lone for _, _, other in (*vertex.sources, *vertex.readers)}
    _grow(filter(border.__contains__, vertices), key)


def _across_gap(vertex: Vertex, gap: int) -> Vertex | None:
    """Its like in the other graph, if `gap` nodes were added or removed between it and the last pair."""
    ancestor = vertex
    while ancestor.partner is None:
        if not ancestor.sources or gap < 0:
            return None
        ancestor, gap = ancestor.sources[0][2], gap - 1
    level = [ancestor.partner]
    for _ in range(gap + 2):
        readers = (reader for found in level for _, _, reader in found.readers[:_BREADTH])
        level = list(islice((reader for reader in readers if reader.partner is None), _BREADTH))
    return next((found for found in level if found.label == vertex.label), None)


def _surroundings(vertex: Vertex) -> Hashable:
    sources = tuple(source.label for _, _, source in vertex.sources)
    return vertex.label, sources, tuple(sorted(reader.label for _, _, reader in vertex.readers))


def _place(vertex: Vertex) -> Hashable:
    """Equal for two nodes between the same paired neighbours."""
    sides = [source for _, _, source in vertex.sources], [reader for _, _, reader in vertex.readers]
    if not vertex.node or not any(sides) or not all(other.partner for side in sides for other in side):
        return None
    return vertex.scope, *(frozenset(frozenset((other, other.partner)) for other in side) for side in sides)


def match(
    old: Sequence[Vertex], new: Sequence[Vertex], label_of: _Key, has_weight: Callable[[Vertex], bool]
) -> None:
    """Sets `partner`. `has_weight` says whether a vertex reads a weight that both models have."""
    _number((old, new), label_of)
    _anchor(old, new, lambda v: None if v.node else v.kind)
    _anchor(old, new, attrgetter("forward", "backward"), in_order=True)
    every = old
    old, new = ([vertex for vertex in side if vertex.partner is None] for side in (old, new))
    _anchor(old, new, lambda v: v.label if has_weight(v) else None)
    _anchor(old, new, attrgetter("forward"))
    _anchor(old, new, attrgetter("backward"))
    for key in (attrgetter("label", "name"), _LABEL):
        _grow_all(every, key)
    for gap in range(1, _WIDEST_GAP + 1):
        for vertex in old:
            if vertex.partner is None and (found := _across_gap(vertex, gap)) and _join(vertex, found):
                _grow([vertex], _LABEL)
    # What is left is cut off from every pair by edits on all sides.
    _anchor(old, new, lambda v: (v.name, _surroundings(v)))
    _grow_all(every, _LABEL)
    islands = _groups(reversed(new), _surroundings)
    for vertex in old:
        candidates = None if vertex.partner else islands.get(_surroundings(vertex))
        while candidates and vertex.partner is None:
            if _join(vertex, candidates.pop()):
                _grow([vertex], _LABEL)
    _grow_all(every, _KIND)
    _anchor(old, new, attrgetter("kind", "name"))
    _grow_all(every, _KIND)
    # The operator itself has changed.
    _anchor(old, new, _place)
    _anchor(old, new, lambda v: (v.scope, v.name) if v.node else None)
