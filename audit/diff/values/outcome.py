"""From pairs to the diff: a row for each tensor, the overall error, and whether the weights are the same."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from operator import itemgetter

import numpy as np

from audit.diff import rows
from audit.diff.columns.moves import as_moved, moves
from audit.diff.values.measuring import Tally, measure
from audit.diff.values.names import stem
from audit.diff.values.pairs import Pair, Pairing
from audit.diff.values.sides import Side, Weight
from audit.diff.values.source import Source
from audit.diff.values.views import View
from audit.diff.weights import (
    SIDES,
    Elements,
    LeftOut,
    Lineage,
    Moved,
    TensorChange,
    ValueDifference,
    WeightsDiff,
)
from audit.diff.weights import Side as SideName

_FIGURES = itemgetter("min", "max", "mean", "std")
_SIMILAR = 0.5
"""Fine-tuning leaves weights closer than this. Independent ones are about 1.4 apart."""


def _layer(*weights: Weight) -> str:
    named = (rows.layer_in(stem(weight)) for weight in weights)
    return next(filter(None, chain(named, (weight.node for weight in weights))), weights[0].name)


def _typed(weight: Weight) -> tuple[str, Sequence[int]]:
    entry = weight.entry
    return (weight.dtype, weight.tensor.shape) if weight.quantised else (entry["dtype"], entry["shape"])


def _elements(weight: Weight) -> int:
    return weight.count if weight.quantised else weight.entry["count"]


def _is_weight(pair: Pair) -> bool:
    return (
        pair.before.learned and pair.after.learned
        if pair.absorbed
        else pair.before.learned or pair.after.learned
    )


def _row(pair: Pair, moved: Moved | None) -> TensorChange:
    before, after, status = pair.before, pair.after, pair.status
    one_to_one = not pair.absorbed and {"fused", "split", "tied"}.isdisjoint(pair.steps)
    has_figures = one_to_one and status != "same" and not before.quantised and not after.quantised
    return TensorChange(
        before=before.name,
        after=after.name,
        status=status,
        unreadable=pair.unreadable,
        moved=moved if has_figures else None,
        note=None if pair.absorbed else rows.note(_typed(before), _typed(after), pair.unreadable),
        error=pair.tally.error() if pair.tally else None,
        renamed=one_to_one and before.name != after.name,
        conversions=pair.conversions(),
        layer=_layer(after, before) if "split" in pair.steps else _layer(before, after),
        elements=pair.elements,
        weight=_is_weight(pair),
        part=None,
    )


def _rows(pairs: Sequence[Pair]) -> list[TensorChange]:
    figures = np.array([(_FIGURES(p.before.entry), _FIGURES(p.after.entry)) for p in pairs], float)
    return list(map(_row, pairs, as_moved(moves(*figures.reshape(-1, 2, 4).swapaxes(0, 1)))))


def _with_norm(source: Source, pair: Pair, tally: Tally) -> Tally:
    """Equal bytes were not read, so their norm comes from the figures where those are of the values."""
    weight, entry = pair.before, pair.before.entry
    if (
        tally.norm
        or tally.difference
        or pair.before.fingerprint != pair.after.fingerprint
        or not weight.count
    ):
        return tally
    if weight.readable and (weight.quantised or weight.dtype.startswith("complex")):
        return measure(source, View.of(weight), View.of(weight))
    finite = weight.count - (entry["nan"] or 0) - (entry["inf"] or 0)
    return replace(tally, norm=math.sqrt(finite) * math.hypot(entry["mean"] or 0, entry["std"] or 0))


def _overall(pairing: Pairing) -> ValueDifference | None:
    measured = [(pair, pair.tally) for pair in pairing.pairs if pair.tally and _is_weight(pair)]
    if not any(tally.difference for _, tally in measured):
        return Tally.total(tally for _, tally in measured).error() if measured else None
    return Tally.total(_with_norm(pairing.source, pair, tally) for pair, tally in measured).error()


def _covered(pairs: Iterable[Pair]) -> Counter[Weight]:
    """How many elements of each tensor are in these pairs."""
    covered: Counter[Weight] = Counter()
    for pair in pairs:
        parts = "fused" in pair.steps or "split" in pair.steps
        for weight in (pair.before, pair.after):
            if not pair.absorbed or weight.count <= pair.elements:
                covered[weight] += pair.elements if parts else weight.count
    return covered


def _share(side: Side, covered: Mapping[Weight, int]) -> float | None:
    distinct: dict[object, tuple[int, int]] = {}
    for weight in side.weights:
        if weight.learned and weight.distinctive:
            found = min(covered.get(weight, 0), weight.count), weight.count
            distinct[weight.fingerprint] = max(distinct.get(weight.fingerprint, found), found)
    total = sum(count for _, count in distinct.values())
    return sum(shared for shared, _ in distinct.values()) / total if total else None


def _is_idle(weight: Weight) -> bool:
    """Converters add and drop biases of zeros."""
    return weight.zero and weight.rank <= 1 and not weight.quantised


def _is_exporters(pairing: Pairing, side: Side, weight: Weight) -> bool:
    """A graph spells out constants that a checkpoint leaves to its code."""
    return pairing.across and side.model.graph is not None and weight.tensor.role == "constant"


def _is_left_out(pairing: Pairing, side: Side, weight: Weight) -> bool:
    """For a tensor without a partner."""
    if not weight.learned:
        return pairing.across or side.model.graph is not None or weight.tensor.role == "scale"
    literal = weight.count < rows.TELLING_FLOATS and _is_exporters(pairing, side, weight)
    return literal or (pairing.across and _is_idle(weight))


def _series(weight: Weight) -> str:
    return re.sub(r"\d+", "0", weight.name)


def _lacks_nothing(pairing: Pairing, lone: list[list[Weight]]) -> bool:
    """An export may leave out whole layers that it has no use for, such as a pooler, and nothing else."""
    missing = [
        [w for w in weights if w.learned and not _is_idle(w) and not _is_exporters(pairing, side, w)]
        for side, weights in zip(pairing.sides, lone, strict=True)
    ]
    if not any(missing):
        return True
    if all(missing) or not pairing.across:
        return False
    side = pairing.sides[bool(missing[1])]
    kept = {layer for weight in side.weights if not pairing.is_free(weight) for layer in weight.layers}
    series = {_series(weight) for weight in side.weights if not pairing.is_free(weight)}
    return all(
        kept.isdisjoint(weight.layers) and pairing.is_free(weight) and _series(weight) not in series
        for weights in missing
        for weight in weights
    )


def _lineage(pairing: Pairing, lone: list[list[Weight]]) -> Lineage:
    pairs = [pair for pair in pairing.pairs if _is_weight(pair)]
    agreeing = _covered(pair for pair in pairs if pair.agrees)
    old, new = (_share(side, agreeing) for side in pairing.sides)
    enough = all(share is None or share >= rows.SAME_WEIGHTS for share in (old, new))
    if pairs and enough and all(pair.agrees for pair in pairs) and _lacks_nothing(pairing, lone):
        return Lineage(relation="same-weights", similar=False, before=old, after=new)
    close = _covered(pair for pair in pairs if pair.relative < _SIMILAR)
    mostly_shared = min(old or 0, new or 0) >= _SIMILAR
    similar = not mostly_shared and all((_share(side, close) or 0) >= _SIMILAR for side in pairing.sides)
    return Lineage(
        relation="shared-tensors" if old and new else "unrelated", similar=similar, before=old, after=new
    )


def outcome(pairing: Pairing) -> WeightsDiff:
    changes = _rows(pairing.pairs)
    covered = _covered(pairing.pairs)
    left_out = LeftOut(before=[], after=[])
    elements = Elements(before=None, after=None)
    lone: list[list[Weight]] = [[], []]
    unreadable: list[SideName] = []
    for index, (name, side) in enumerate(zip(SIDES, pairing.sides, strict=True)):
        left_out[name] += side.parameters
        if side.weights or not side.incomplete:
            elements[name] = sum(weight.count for weight in side.weights if weight.learned)
        if side.incomplete or any(weight.fingerprint is None and weight.count for weight in side.weights):
            unreadable.append(name)
        for weight in side.weights:
            if not pairing.is_free(weight) and covered[weight] >= weight.count:
                continue
            if _is_left_out(pairing, side, weight):
                left_out[name].append(weight.name)
                continue
            lone[index].append(weight)
            other_unread = pairing.sides[1 - index].incomplete
            row = rows.lone_row(
                weight.name, _elements(weight), name, _layer(weight), weight.learned, other_unread
            )
            if covered[weight]:
                row["elements"] -= covered[weight]
                row["note"] = "the part that no tensor accounts for"
            changes.append(row)
    lineage = _lineage(pairing, lone)
    changes.sort(key=rows.rank)
    return rows.weights_diff("values", changes, lineage, elements, unreadable, _overall(pairing), left_out)
