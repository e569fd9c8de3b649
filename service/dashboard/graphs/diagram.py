"""The boxes and arrows of one graph, before they have places."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from audit.phrases import amount_text
from audit.report import Dims, NodeEntry, Port
from parsers.phrases import count_of
from service.dashboard.graphs.cache import cached_flow
from service.dashboard.graphs.flow import NO_VALUE, Flow
from service.dashboard.graphs.folding import Group, groups_around, members_of, unfold
from service.dashboard.graphs.index import GraphIndex, Scope
from service.dashboard.graphs.marks import Marks
from service.dashboard.wording import dims

_MARKS = (None, "warning", "error")


@dataclass(frozen=True, slots=True)
class Box:
    kind: str
    """`node`, `group` or `port`."""
    key: str
    """The position of a node, an input or an output, or a group's key. Empty for a value from outside."""
    title: str
    name: str
    detail: str = ""
    category: str = "other"
    mark: str | None = None
    """The highest severity in it."""


@dataclass(frozen=True, slots=True)
class Arrow:
    source: int
    target: int
    shapes: tuple[Dims | None, ...]
    """One for each value that it carries. Empty where the source only has to run first."""


@dataclass(frozen=True, slots=True)
class Diagram:
    boxes: Sequence[Box]
    """In the order of the flow, as far as there is one."""
    arrows: Sequence[Arrow]
    opened: Sequence[Group]

    @property
    def links(self) -> list[tuple[int, int]]:
        """What a layout needs. An arrow that leads back is turned, so there is no cycle."""
        return sorted({(min(a.source, a.target), max(a.source, a.target)) for a in self.arrows})


def diagram_of(
    index: GraphIndex,
    scope: Scope,
    marks: Marks,
    open_keys: Collection[str] | None,
    reveal: int | None = None,
) -> Diagram:
    """With `open_keys` None, nothing is folded.

    A constant shows only if it has a mark. The node at `reveal` always shows.
    """
    flow = cached_flow(index, scope, frozenset(filter(index.is_constant, marks)))
    top = np.flatnonzero(~flow.is_hidden).tolist() if open_keys is None else flow.top
    around = [] if reveal is None else [group.key for group in groups_around(top, reveal)]
    parts, opened = unfold(top, {*(open_keys or ()), *around})
    if reveal is not None and reveal < scope.node_count and flow.is_hidden[reveal]:
        parts.append(reveal)
    parts += range(scope.node_count, len(flow.ranks))

    def median_rank(part: Group | int) -> int:
        ranks = np.sort(flow.ranks[members_of(part)])
        return int(ranks[len(ranks) // 2])

    boxes = sorted(
        zip(parts, _boxes(index, scope, flow, marks, parts), strict=True),
        key=lambda pair: median_rank(pair[0]),
    )
    return Diagram([box for _, box in boxes], _arrows(index, flow, [part for part, _ in boxes]), opened)


def _arrows(index: GraphIndex, flow: Flow, parts: Sequence[Group | int]) -> list[Arrow]:
    box_of = np.full(len(flow.ranks), -1)
    for number, part in enumerate(parts):
        box_of[members_of(part)] = number
    sources, targets = box_of[flow.arrows[:, 0]], box_of[flow.arrows[:, 1]]
    between = (sources >= 0) & (sources != targets)
    joined: dict[tuple[int, int], dict[int, Dims | None]] = {}
    columns = (sources, targets, flow.arrows[:, 2])
    for source, target, place in zip(*(column[between].tolist() for column in columns), strict=True):
        shapes = joined.setdefault((source, target), {})
        if place != NO_VALUE:
            shapes[index.reads.keys[place]] = index.shapes[index.shape_numbers[place]]
    return [Arrow(*ends, tuple(shapes.values())) for ends, shapes in joined.items()]


def _boxes(
    index: GraphIndex, scope: Scope, flow: Flow, marks: Marks, parts: Sequence[Group | int]
) -> Iterator[Box]:
    """The values from outside are the last of the parts."""
    items = np.asarray(scope.items)
    # A node shows the marks inside its subgraphs too.
    levels = np.zeros(len(items), np.int8)
    for node, severity in marks.items():
        while (inner := index.scope_of(node)) is not scope and inner.owner is not None:
            node = inner.owner
        if inner is scope:
            levels[index.positions[node]] = max(levels[index.positions[node]], _MARKS.index(severity))

    own = parts[: len(parts) - len(flow.outside)]
    records = index.records.of(scope.items[part] for part in own if isinstance(part, int))
    for part in own:
        if isinstance(part, Group):
            yield _group_box(index, part, items[part.members], _MARKS[levels[part.members].max()])
        elif part < scope.node_count:
            subgraphs = len(index.inner.get(scope.items[part], ()))
            yield _node_box(part, next(records), subgraphs, _MARKS[levels[part]])
        else:
            yield _port_box(str(part), next(records), index.kind_of(scope.items[part]).op)
    for reader, inputs in groupby(flow.outside, lambda pair: pair[0]):
        edges = index.records[reader]["inputs"]
        yield from (_port_box("", edges[n], "from outside") for _, n in inputs)


def _port_box(key: str, port: Port, role: str) -> Box:
    return Box("port", key, port["name"], ", ".join(filter(None, (role, port["dtype"]))))


def _node_box(position: int, node: NodeEntry, subgraphs: int, mark: str | None) -> Box:
    if subgraphs:
        detail = count_of(subgraphs, "subgraph")
    else:
        detail = f"{amount_text(node['parameters'])} parameters" if node["parameters"] > 8 else ""
    title = " + ".join([node["op"], *node["fused"]])
    return Box("node", str(position), title, node["name"], detail, node["category"], mark)


def _group_box(index: GraphIndex, group: Group, nodes: NDArray[np.intc], mark: str | None) -> Box:
    each = np.asarray(index.parameters)[nodes]
    # The sum may not fit in 64 bits.
    parameters = sum(each.tolist())
    detail = f"{amount_text(parameters)} parameters" if parameters else ""
    heaviest = index.kind_of(nodes[each.argmax()]).category if parameters else None
    return Box(
        "group", group.key, group.title, count_of(len(nodes), "node"), detail, heaviest or "other", mark
    )


def label_of(arrow: Arrow) -> str:
    """Each different shape that the arrow carries. One with no known size would only take room."""
    known = (shape for shape in arrow.shapes if shape and any(size is not None for size in shape))
    return ", ".join(dict.fromkeys(map(dims, known)))
