"""Compares the weights of two models by their values, in bounded memory, seeing through conversions."""

from __future__ import annotations

import numpy as np

from audit.cores import Progress, Work
from audit.diff.values.outcome import outcome
from audit.diff.values.pairing import pair_all
from audit.diff.values.pairs import Pairing
from audit.diff.values.sides import Side
from audit.diff.values.source import Source
from audit.diff.weights import WeightsDiff
from audit.report import Description
from parsers.model import Model
from parsers.reading import Reader


def compare_values(
    before: Model, after: Model, old: Description, new: Description, progress: Progress | None = None
) -> WeightsDiff:
    """`old` and `new` describe the two models, whose files must still be open."""
    with Reader() as reader, np.errstate(all="ignore"):
        sides = Side(before, old), Side(after, new)
        total = sum(weight.tensor.nbytes for side in sides for weight in side.weights if weight.readable)
        elements = max(sum(weight.count for weight in sides[0].weights if weight.readable), 1)
        work = Work(total, progress)
        pairing = Pairing(Source(reader, work, total / elements), *sides)
        pair_all(pairing)
        found = outcome(pairing)
        work.advance(total)
    return found
