"""Turns a diagram and its layout into coordinates and curves."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from service.dashboard.graphs.diagram import Arrow, Box, Diagram, label_of
from service.dashboard.graphs.layout import Layout

WIDTH = 176
_GAP = 46
_STEM = 17
"""An arrow leaves its row straight, which keeps it clear of its label."""
_MARGIN = 24
_FAN = 22
"""Between arrows that meet one box."""
LABEL_LETTERS = 30
_LETTER = 6
_LINE = 11
_Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class PlacedBox:
    box: Box
    x: float
    """Of its left edge."""
    y: float
    height: int


@dataclass(frozen=True, slots=True)
class Curve:
    path: str
    source: int
    target: int
    is_control: bool
    is_turned: bool
    label: str
    label_at: tuple[float, float]


@dataclass(frozen=True, slots=True)
class Drawing:
    boxes: Sequence[PlacedBox]
    curves: Sequence[Curve]
    width: float
    height: float


class _Labels:
    """One shape under a box whose arrows all carry that shape. Otherwise each arrow has its own."""

    def __init__(self, diagram: Diagram) -> None:
        self._leaving: dict[int, set[str]] = defaultdict(set)
        for arrow in diagram.arrows:
            if arrow.shapes and arrow.source < arrow.target:
                self._leaving[arrow.source].add(label_of(arrow))
        self._labelled: set[int] = set()
        self._taken: dict[float, list[tuple[float, float]]] = defaultdict(list)
        """The stretches of each line that hold a label."""

    def place(self, arrow: Arrow, start: _Point, stops: Sequence[_Point]) -> tuple[str, _Point]:
        """`stops` are where the arrow enters each row. A label with no room is left to the side panel."""
        label = label_of(arrow)
        if not label or arrow.source in self._labelled:
            return "", start
        if len(self._leaving[arrow.source]) == 1:
            self._labelled.add(arrow.source)
            return label, (start[0] + 7, start[1] + 14)
        width = min(len(label), LABEL_LETTERS) * _LETTER
        for x, top in stops:
            for y in (top - 8, top - 8 - _LINE):
                # The side from which the arrow does not come is free.
                for left in (x - 7 - width, x + 7) if x < start[0] - _FAN else (x + 7, x - 7 - width):
                    if left >= 0 and all(left + width < begin or end < left for begin, end in self._taken[y]):
                        self._taken[y].append((left, left + width))
                        return label, (left, y)
        return "", start


def draw(diagram: Diagram, layout: Layout) -> Drawing:
    heights = [58 if box.detail else 42 for box in diagram.boxes]
    places = layout["places"]
    row_heights = [0] * (max((row for _, row in places), default=0) + 1)
    for height, (_, row) in zip(heights, places, strict=True):
        row_heights[row] = max(row_heights[row], height)
    tops = list(accumulate((height + _GAP for height in row_heights), initial=_MARGIN))
    shift = _MARGIN + WIDTH / 2
    bends = dict(zip(diagram.links, layout["bends"], strict=True))

    # Arrows arrive side by side, in the order in which they come from the left.
    arriving = defaultdict(list)
    for (upper, lower), way in bends.items():
        arriving[lower].append(((way[-1] if way else places[upper])[0], upper))
    offsets = {}
    for lower, sources in arriving.items():
        step = min(_FAN, (WIDTH - 40) / len(sources))
        for n, (_, upper) in enumerate(sorted(sources)):
            offsets[upper, lower] = (n - (len(sources) - 1) / 2) * step

    curves = []
    labels = _Labels(diagram)
    for arrow in diagram.arrows:
        upper, lower = link = min(arrow.source, arrow.target), max(arrow.source, arrow.target)
        is_turned = upper != arrow.source
        aside = shift + (_FAN if is_turned else 0)
        x, row = places[upper]
        x, y = x + aside, tops[row] + row_heights[row]
        start = (x, tops[row] + heights[upper])
        path = f"M{x:.0f},{start[1]}V{y}"
        stops = []
        for bend_x, row in bends[link]:
            stops.append((bend_x + aside, tops[row]))
            path += _bend(x, y, bend_x + aside, tops[row])
            x, y = bend_x + aside, tops[row] + row_heights[row]
            path += f"V{y}"
        end_x, row = places[lower]
        path += _bend(x, y, end_x + aside + offsets[link], tops[row] - 7) + "v6"
        stops.append((end_x + aside + offsets[link], tops[row]))
        label, at = ("", start) if is_turned else labels.place(arrow, start, stops)
        curves.append(Curve(path, arrow.source, arrow.target, not arrow.shapes, is_turned, label, at))

    boxes = [
        PlacedBox(box, x + _MARGIN, tops[row], height)
        for box, (x, row), height in zip(diagram.boxes, places, heights, strict=True)
    ]
    widest = max((x for way in (places, *bends.values()) for x, _ in way), default=0)
    return Drawing(boxes, curves, widest + 2 * shift, tops[-1] - _GAP + _MARGIN)


def _bend(from_x: float, from_y: float, to_x: float, to_y: float) -> str:
    if abs(to_x - from_x) < 1:
        return f"V{to_y:.0f}"
    middle = (from_y + _STEM + to_y) / 2
    return f"v{_STEM}C{from_x:.0f},{middle + 6:.0f} {to_x:.0f},{middle - 4:.0f} {to_x:.0f},{to_y:.0f}"
