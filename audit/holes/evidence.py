"""Tells a hole from the zeros that padding, pruning and initialisation leave."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

import numpy as np

from audit.holes.rows import Rows
from audit.holes.runs import PAGE, Piece, Run, data_bytes
from audit.learned import Learned
from audit.statistics.figures import Figures
from parsers.model import Tensor
from parsers.reading import Reader

_FEW = 8
"""So many units in a row may be zero by chance."""
_GAIN_CUT = 256
_CHANCE = 1e-4
"""How seldom the runs of an intact model may line up with pages as well as a hole does."""
_AT_THE_END = 0.02
"""The chance given to a run being the last thing in its file."""
_VARIANCE = re.compile(r"[._]var(iance)?$")
_INNER_LAYER = re.compile(r"\.\d+\.[a-z]\w*\..*weight$")
"""A matrix inside a numbered block, and so no table or head, whose rows may be padded."""


def _slacks(run: Run) -> tuple[int, int]:
    """The bytes by which each end overshoots a page. For a tail, pages may be counted from the end."""
    if run.stop == run.file.size:
        return min(-run.start % PAGE, (run.stop - run.start) % PAGE), 0
    return -run.start % PAGE, run.stop % PAGE


def _is_round(offset: int) -> bool:
    """A tensor that starts there has rows, halves and blocks that start on pages."""
    return offset % 512 == 0


def is_paged(run: Run) -> bool:
    return max(_slacks(run)) <= 2 * _FEW


class Evidence:
    """What the runs of one model are judged against."""

    def __init__(
        self,
        runs: Iterable[Run],
        figures: Mapping[Tensor, Figures],
        learned: Learned,
        reader: Reader,
    ) -> None:
        self._learned = learned
        self._rows: dict[Tensor, Rows] = {}
        self._suspects = 0
        in_tails: set[Tensor] = set()
        for run in runs:
            for piece in run.pieces:
                if (tensor := piece.tensor) not in self._rows:
                    self._rows[tensor] = Rows(tensor, figures[tensor], reader)
                self._rows[tensor].add(piece)
                if run.stop == run.file.size:
                    in_tails.add(tensor)
            self._suspects += self.touches_learned(run)
        self._weights = sum(map(learned.is_weight, figures))
        blank = [f.zeros == t.count for t, f in figures.items() if t not in in_tails and self._is_nonzero(t)]
        self._gains_are_set = bool(blank) and not any(blank)

    def _is_nonzero(self, tensor: Tensor) -> bool:
        """Whether it is a gain or a running variance, which training does not leave at zero."""
        return self._learned.is_gain(tensor) or (
            tensor.role == "state" and bool(_VARIANCE.search(tensor.name))
        )

    def touches_learned(self, run: Run) -> bool:
        return any(
            (self._learned.is_weight(p.tensor) or self._is_nonzero(p.tensor))
            and (p.is_whole or len(self._rows[p.tensor].span(p)) >= _FEW)
            for p in run.pieces
        )

    def _whole_weights(self, run: Run) -> int:
        return sum(piece.is_whole and piece.tensor.role == "weight" for piece in run.pieces)

    def is_hole(self, run: Run) -> bool:
        tests = (
            self._cuts_a_row,
            self._cuts_a_tensor,
            self._follows_pages,
            self._is_tail,
            self._stands_alone,
            self._is_whole_file,
        )
        return self.touches_learned(run) and any(test(run) for test in tests)

    def _cuts_a_row(self, run: Run) -> bool:
        """It takes a part of a row that is otherwise dense, in columns that the rows beside it use."""
        for piece in run.pieces:
            rows, is_gain = self._rows[piece.tensor], self._learned.is_gain(piece.tensor)
            for cut in rows.cuts(piece) if is_gain or self._learned.is_weight(piece.tensor) else ():
                if (
                    cut.taken < (_GAIN_CUT if is_gain else _FEW)
                    or rows.width - cut.taken < _FEW
                    or cut.taken * rows.live < 4 * rows.other_zeros(piece)
                    or not (is_gain or (rows.live >= 4 and cut.row > 0))
                ):
                    continue
                left = rows.left(cut)
                if np.mean(left == 0) > 0.25:
                    continue
                # Position 0 of a sinusoid table has sines of 0 and cosines of 1.
                if is_gain or (left.min() < left.max() and rows.zeros_beside(cut, piece) <= 0.25):
                    return True
        return False

    def _cuts_a_tensor(self, run: Run) -> bool:
        """It takes a whole weight, and ends on a page inside a dense one. Rows may line up with pages."""
        if not self._whole_weights(run):
            return False
        slacks = (-run.start % PAGE, run.stop % PAGE)
        for (piece, _, is_inside), slack in zip(self._ends(run), slacks, strict=True):
            rows = self._rows[piece.tensor]
            taken = len(rows.span(piece))
            dense = self._learned.is_weight(piece.tensor) and rows.zeros - taken < rows.width
            if is_inside and slack <= _FEW and dense and taken >= rows.width:
                return True
        return False

    def _ends(self, run: Run) -> list[tuple[Piece, int, bool]]:
        """For the start and the stop: the piece, the slack, and whether the tensor goes on beyond it."""
        first, last = run.pieces[0], run.pieces[-1]
        before, after = _slacks(run)
        return [(first, before, first.start > 0), (last, after, last.stop < data_bytes(last.tensor))]

    def _is_off_grain(self, piece: Piece, slack: int, at_start: bool) -> bool:
        """Whether no row ends between that end of the run and its page, and no zero columns explain it."""
        rows = self._rows[piece.tensor]
        grain = rows.grain * rows.unit
        if (-piece.start if at_start else piece.stop) % grain <= slack:
            return False
        return not any(cut.taken >= _FEW and rows.zeros_beside(cut, piece) == 1 for cut in rows.cuts(piece))

    def _follows_pages(self, run: Run) -> bool:
        """Both ends lie on pages and one inside a row, in a model with too few runs for chance."""
        is_tail = run.stop == run.file.size
        before, after = ((slack + 4) / PAGE for slack in _slacks(run))
        if before * (_AT_THE_END if is_tail else after) * self._suspects > _CHANCE:
            return False
        for at_start, (piece, slack, is_inside) in zip((True, False), self._ends(run), strict=True):
            origin = run.start - piece.start if at_start else run.stop - piece.stop
            if (
                is_inside
                and (is_tail or not _is_round(origin))
                and self._is_off_grain(piece, slack, at_start)
            ):
                return True
        return False

    def _is_tail(self, run: Run) -> bool:
        """It reaches the end of the file, over what a model would not leave at zero."""
        if run.stop < run.file.size:
            return False
        first, weights = run.pieces[0], self._whole_weights(run)
        rows = self._rows[first.tensor]
        taken = 0 if first.is_whole else len(rows.span(first))
        covers_gain = any(piece.is_whole and self._is_nonzero(piece.tensor) for piece in run.pieces)
        # A layer that was zeroed on purpose starts with one of its tensors.
        if covers_gain and self._gains_are_set and (taken >= _FEW or not weights):
            return True
        if weights < 2 or not taken or not self._is_off_grain(first, rows.unit, at_start=True):
            return False
        # What it takes beyond whole rows is too much for chance, and for pruned columns.
        beyond, others = taken % rows.grain, rows.units - taken + 1
        share_of_zeros = min(max(rows.zeros - taken, 0) + 1, others) / others
        return beyond >= 2 * share_of_zeros * rows.grain and share_of_zeros**beyond < _CHANCE**2

    def _stands_alone(self, run: Run) -> bool:
        """It follows pages in a dense inner layer, in a model of which nothing else is pruned."""
        first = run.pieces[0]
        rows = self._rows[first.tensor]
        return (
            self._suspects == 1
            and self._weights >= _FEW
            and max(_slacks(run)) <= _FEW <= first.start
            and (run.stop == run.file.size or not _is_round(run.start - first.start))
            and bool(_INNER_LAYER.search(first.tensor.name))
            and len(first.tensor.shape) in (2, 4)
            and rows.zeros - len(rows.span(first)) < max(rows.width, rows.units // 1000)
        )

    def _is_whole_file(self, run: Run) -> bool:
        """A file of zeros that holds several weights, or a part of one that has values right beside it."""
        if run.stop - run.start < run.file.size:
            return False
        weights = [piece for piece in run.pieces if piece.tensor.role == "weight"]
        if len(weights) != 1:
            return bool(weights)
        rows = self._rows[weights[0].tensor]
        span = rows.span(weights[0])
        return bool(rows.read(span.start - 2, span.start).any() or rows.read(span.stop, span.stop + 2).any())
