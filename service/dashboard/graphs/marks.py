"""Which nodes of a graph its findings are about."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from audit.report import Finding
from service.dashboard.graphs.columns import key_of
from service.dashboard.graphs.index import GraphIndex

Marks = Mapping[int, str]
"""Severities by the item of a node, since names repeat across graphs."""


@dataclass(frozen=True, slots=True)
class Located:
    finding: Finding
    nodes: Sequence[int]


def nodes_named(index: GraphIndex, name: str, graph_path: str | None) -> list[int]:
    """Outer ones first. With no path, those of all graphs."""
    named = index.names.holders(key_of(name))
    return sorted((n for n in named if graph_path in (None, index.scope_of(n).graph_path)), key=index.order)


def locate(index: GraphIndex, findings: Iterable[Finding]) -> Iterator[Located]:
    """Each finding with its node, in the order of the findings. Some have none in this view.

    Where the name still fits several nodes (a graph repeats it, or an earlier release stored the finding
    without its graph), the finding's tensor decides. Failing that, it goes with each of them.
    """

    @cache
    def named(name: str, graph_path: str | None) -> tuple[list[int], set[int]]:
        nodes = nodes_named(index, name, graph_path)
        return nodes, set(nodes)

    for finding in findings:
        if finding["node"] is None:
            continue
        nodes, members = named(finding["node"], finding.get("graph"))
        if len(nodes) > 1 and finding["tensor"] is not None:
            key, columns = key_of(finding["tensor"]), (index.reads, index.writes, index.weights)
            touching = members.intersection(item for column in columns for item in column.holders(key))
            nodes = sorted(touching, key=index.order) or nodes
        if nodes:
            yield Located(finding, nodes)


def marks_of(located: Iterable[Located]) -> Marks:
    """Findings come most severe first."""
    marks: dict[int, str] = {}
    for each in located:
        if not each.finding["waived"] and each.finding["severity"] != "info":
            for node in each.nodes:
                marks.setdefault(node, each.finding["severity"])
    return marks
