"""Finds each tensor's partner: by name where the values bear that out, else by values, else by name."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from audit.diff.likeness import is_integer
from audit.diff.rows import without_swaps
from audit.diff.values.folding import pair_folded
from audit.diff.values.fusing import pair_parts
from audit.diff.values.llama_cpp import Converter
from audit.diff.values.names import by_key, namesakes
from audit.diff.values.pairs import Pair, Pairing, compare, measured
from audit.diff.values.recurrent import pair_gates
from audit.diff.values.search import candidates
from audit.diff.values.sides import Side, Weight
from audit.diff.values.source import is_large
from audit.diff.values.views import Layout, View

_SETTLED = 0.1
"""Two tensors of one name that are as close as this belong together."""
_ROUNDS = 4
_TIED = re.compile(r"emb|wte|shared|head|^output\.|decoder\.(weight|bias)")
"""What checkpoints tie: embeddings and output layers."""
_Attempt = tuple[Weight, Weight, bool]
"""Two tensors, and whether samples of them are related."""


def _in_order(
    before: Sequence[Weight], after: Sequence[Weight], key: Callable[[Weight], Hashable]
) -> Iterator[tuple[Weight, Weight]]:
    waiting: dict[Hashable, deque[Weight]] = {}
    for weight in after:
        waiting.setdefault(key(weight), deque()).append(weight)
    for weight in before:
        if equal := waiting.get(key(weight)):
            yield weight, equal.popleft()


class _ByValues:
    """`doubtful` holds, under each of its tensors, a pair that has one name and different values."""

    def __init__(self, pairing: Pairing, doubtful: Mapping[Weight, Pair]) -> None:
        self._pairing, self._doubtful = pairing, doubtful
        self._found: dict[Weight, Pair] = {}
        self._tried = {(pair.before, pair.after) for pair in doubtful.values()}

    def _open(self, side: int) -> list[Weight]:
        """All zeros say nothing about where a tensor came from, so those wait."""
        return [
            weight
            for weight in self._pairing.free(side)
            if weight.learned and not weight.uniform and weight not in self._found
            if weight not in self._doubtful or self._doubtful[weight].relative > _SETTLED
        ]

    def _is_untried(self, before: Weight, after: Weight) -> bool:
        return before not in self._found and after not in self._found and (before, after) not in self._tried

    def _ahead(self, attempts: Sequence[_Attempt]) -> dict[tuple[Weight, Weight], Pair]:
        """Compares, on all cores, the large pairs that will be tried if each attempt succeeds."""
        likely: list[tuple[Weight, Weight]] = []
        claimed: set[Weight] = set()
        for before, after, _ in attempts:
            if is_large(before) and claimed.isdisjoint((before, after)) and self._is_untried(before, after):
                likely.append((before, after))
                claimed.update((before, after))
        return dict(zip(likely, self._pairing.source.each(compare, likely), strict=True))

    def _attempt(self, attempts: Sequence[_Attempt]) -> None:
        ahead = self._ahead(attempts)
        for before, after, related in attempts:
            if not self._is_untried(before, after):
                continue
            self._tried.add((before, after))
            pair = ahead.get((before, after)) or compare(self._pairing.source, before, after)
            rivals = [self._doubtful[w].relative for w in (before, after) if w in self._doubtful]
            if pair.agrees or (related and all(2 * pair.relative < rival for rival in rivals)):
                self._found[before] = self._found[after] = pair

    def pairs(self) -> list[Pair]:
        for key in (lambda w: (w.fingerprint, w.tensor.shape), lambda w: w.fingerprint):
            self._attempt([(*equal, False) for equal in _in_order(self._open(0), self._open(1), key)])
        for _ in range(_ROUNDS):
            known, old, new = len(self._found), self._open(0), self._open(1)
            found = candidates(self._pairing.source, list(map(View.of, old)), list(map(View.of, new)))
            self._attempt([(old[first], new[second], likeness.related) for likeness, first, second in found])
            if len(self._found) == known:
                break
        # A tensor stands for its name, so that a swap shows as a cycle.
        names = {weight: pair.before for weight, pair in self._doubtful.items()}
        moves = {pair.before: names.get(pair.after, pair.after) for pair in self._found.values()}
        return [self._found[before] for before in without_swaps(moves)]


def _pair_siblings(pairing: Pairing) -> None:
    """A bias follows its kernel."""
    old, new = pairing.free(0), pairing.free(1)
    if not old or not new:
        return
    homes: dict[tuple[int, str], Pair] = {}
    for pair in pairing.pairs:
        if pair.before.rank > 1 and pair.before.count == pair.after.count:
            for side, weight in enumerate((pair.before, pair.after)):
                homes |= {(side, layer): pair for layer in weight.layers}

    def key(side: int, weight: Weight) -> Hashable:
        home = next((homes[side, layer] for layer in weight.layers if (side, layer) in homes), None)
        return (home, weight.count) if home and weight.learned else None

    found = by_key(old, new, partial(key, 0), partial(key, 1))
    pairing.add(compare(pairing.source, before, after) for before, after in found.items())


def _pair_equal(pairing: Pairing) -> None:
    """Uniform tensors, and within one format constants and strings, that have other names."""

    def key(weight: Weight) -> Hashable:
        vector = weight.count > 1 and not is_integer(weight.entry)
        if (weight.learned or vector) and weight.uniform and weight.readable:
            return weight.count, weight.entry["min"], weight.entry["nan"]
        return weight if pairing.across or not weight.fingerprint else (weight.fingerprint, weight.count)

    old, new = ([w for w in side.weights if pairing.is_free(w)] for side in pairing.sides)
    pairs = [compare(pairing.source, before, after) for before, after in _in_order(old, new, key)]
    pairing.add(pair for pair in pairs if pair.agrees)


def _is_export(pairing: Pairing) -> bool:
    """Between two checkpoints of one format, no tool has numbered or merged the tensors."""
    return pairing.across or any(side.model.graph for side in pairing.sides)


def _pair_tied(pairing: Pairing, side: int) -> None:
    """What one side stores twice, the other may store once. Exporters do that to any equal tensors."""
    twins: dict[Hashable, Pair] = {}
    for pair in pairing.pairs:
        if pair.before.count == pair.after.count and not pair.absorbed:
            weight = pair.after if side else pair.before
            twins.setdefault((weight.fingerprint, weight.tensor.shape), pair)
    export = _is_export(pairing)
    lone = [
        weight for weight in pairing.free(side) if weight.learned and (export or _TIED.search(weight.name))
    ]
    for weight in lone:
        if twin := twins.get((weight.fingerprint, weight.tensor.shape)):
            pairing.add(
                [(replace(twin, after=weight) if side else replace(twin, before=weight)).also("tied")]
            )
    ours = [weight for weight in lone if pairing.is_free(weight) and weight.distinctive]
    if not ours:
        return
    theirs = [
        w for w in pairing.sides[1 - side].weights if w.readable and w.distinctive and not pairing.is_free(w)
    ]
    for _, first, second in candidates(pairing.source, list(map(View.of, ours)), list(map(View.of, theirs))):
        if pairing.is_free(ours[first]):
            both = (theirs[second], ours[first]) if side else (ours[first], theirs[second])
            if (pair := compare(pairing.source, *both)).agrees:
                pairing.add([pair.also("tied")])


def _pair_last(pairing: Pairing) -> None:
    """In graphs that are mostly paired, the one tensor of a shape that is left on each side."""

    def key(weight: Weight) -> Hashable:
        return tuple(sorted(size for size in weight.tensor.shape if size != 1)) if weight.learned else None

    old, new = ([w for w in side.weights if w.learned and pairing.is_free(w)] for side in pairing.sides)
    if 2 * len(pairing.pairs) >= len(old) + len(new) and any(side.model.graph for side in pairing.sides):
        found = by_key(old, new, key, key)
        pairing.add(compare(pairing.source, before, after) for before, after in found.items())


def _operations(side: Side) -> Counter[Hashable]:
    return Counter((node.op, node.attributes) for graph in side.model.graphs() for node in graph.nodes)


def _refuse_lone_transposes(pairing: Pairing) -> None:
    """A tensor that keeps its format, name and shape is read as it was, unless its reader changed too."""
    turned = {pair for pair in pairing.pairs if "transposed" in pair.steps}
    in_place = {
        pair
        for pair in turned
        if (pair.before.name, pair.before.tensor.shape) == (pair.after.name, pair.after.tensor.shape)
        if pair.steps == ("transposed",)
    }
    if pairing.across or not in_place:
        return
    if any(side.model.graph for side in pairing.sides):
        converted = _operations(pairing.sides[0]) != _operations(pairing.sides[1])
    else:
        # A checkpoint for other code has matrices of new shapes, or all of them transposed.
        matrices = {pair for pair in pairing.pairs if pair.before.rank > 1 and pair.before.distinctive}
        converted = turned != in_place or matrices <= turned
    if not converted:
        pairing.pairs = [
            measured(pairing.source, Layout(View.of(pair.before), View.of(pair.after)))
            if pair in in_place
            else pair
            for pair in pairing.pairs
        ]


def pair_all(pairing: Pairing) -> None:
    converter = Converter.between(*pairing.sides)
    named = namesakes(*pairing.sides, converter.keys() if converter else None)
    for side in (0, 1):
        pair_gates(pairing, side)
    pair_folded(pairing, named)
    doubtful: dict[Weight, Pair] = {}
    free = [both for both in named.items() if pairing.is_free(*both)]
    for pair in pairing.source.each(converter.compare if converter else compare, free):
        if pair.agrees or pair.unreadable:
            pairing.add([pair])
        else:
            doubtful[pair.before] = doubtful[pair.after] = pair
    pairing.add(_ByValues(pairing, doubtful).pairs())
    waiting = {w for w, pair in doubtful.items() if pair.tally and pairing.is_free(pair.before, pair.after)}
    for side in (0, 1):
        pair_parts(pairing, side, waiting)
    pairing.add(pair for pair in doubtful.values() if pairing.is_free(pair.before, pair.after))
    _pair_siblings(pairing)
    _pair_equal(pairing)
    for side in (0, 1):
        _pair_tied(pairing, side)
    _pair_last(pairing)
    _refuse_lone_transposes(pairing)
