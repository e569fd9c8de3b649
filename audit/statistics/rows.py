"""Measures many small tensors of one size at once. One by one, NumPy's calls cost more than the sums."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from audit.report import Histogram
from audit.statistics.figures import (
    BINS,
    LARGE,
    Figures,
    bins_of,
    has_lost_digits,
    has_plain_unit,
    usual_size,
)
from parsers.reading import Array


def figures_of_rows(rows: Array, fingerprints: Sequence[str]) -> Iterator[Figures | None]:
    """Each row is a tensor, as float64. None for one that is constant, or that needs the care of `Sums`."""
    count = rows.shape[1]
    low, high = rows.min(axis=1), rows.max(axis=1)
    largest = np.maximum(-low, high)
    mean, square = np.vecdot(rows, np.ones(count)) / count, np.vecdot(rows, rows) / count
    variance = square - mean * mean
    plain = (low < high) & has_plain_unit(largest) & ~has_lost_digits(variance, square)
    kept, low, high = rows[plain], low[plain], high[plain]
    bins = bins_of(kept, low[:, None], high[:, None]) + BINS * np.arange(len(kept))[:, None]
    heights = np.bincount(bins.ravel(), minlength=BINS * len(kept)).reshape(-1, BINS)
    std = np.minimum(np.sqrt(variance[plain]), largest[plain])
    columns = low, high, mean[plain].clip(low, high), std, np.count_nonzero(kept == 0, axis=1), heights
    found = zip(*(column.tolist() for column in columns), strict=True)
    for index, (is_plain, fingerprint) in enumerate(zip(plain.tolist(), fingerprints, strict=True)):
        if not is_plain:
            yield None
            continue
        least, most, centre, spread, zeros, counts = next(found)
        usual = usual_size(rows[index], None) if max(-least, most) >= LARGE else None
        histogram = Histogram(counts=counts, sampled=False)
        yield Figures(least, most, centre, spread, zeros, 0, 0, histogram, fingerprint, usual)
