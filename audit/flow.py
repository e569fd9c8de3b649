"""The data flow of a graph: who makes each value, who needs whom, a running order, and the cycles."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from parsers.model import Graph, Trait


class Flow(NamedTuple):
    """Nodes are known by their position in the graph."""

    graph: Graph
    given: frozenset[str]
    """Inputs and initializers."""
    producers: dict[str, int]
    """The first node that makes each value."""
    read: set[str]
    """Every name that is returned, or read by a node or by one of its subgraphs."""
    needs: list[tuple[int, ...]]
    order: list[int]
    """Each node after those that it needs, as near to stored order as that allows."""
    cycles: list[list[int]]
    """One cycle out of each knot of nodes, in the direction of the data."""
    children: dict[int, list[Flow]]
    makes_each_once: bool
    """Every output of every node has a name, and no two have the same."""

    def defines(self, name: str) -> bool:
        return name in self.producers or name in self.given

    def walk(self) -> Iterator[Flow]:
        yield self
        for flows in self.children.values():
            for flow in flows:
                yield from flow.walk()

    def upstream(self, nodes: Iterable[int]) -> set[int]:
        """The nodes, and all that they need."""
        reached = set(nodes)
        pending = list(reached)
        while pending:
            for needed in self.needs[pending.pop()]:
                if needed not in reached:
                    reached.add(needed)
                    pending.append(needed)
        return reached

    def live(self) -> set[int]:
        """The nodes that an output or a side effect depends on."""
        returned = [self.producers[v.name] for v in self.graph.outputs if v.name in self.producers]
        effects = [
            i for i, node in enumerate(self.graph.nodes) if node.traits and Trait.EFFECT in node.traits
        ]
        return self.upstream(returned + effects)


def _sort(needs: Sequence[Sequence[int]]) -> tuple[list[int], list[int]]:
    """A running order, and the nodes that can have none: those in or after a cycle."""
    if not any(True for node, needed_nodes in enumerate(needs) for needed in needed_nodes if needed >= node):
        return list(range(len(needs))), []
    waiting = [len(needed) for needed in needs]
    readers: list[list[int]] = [[] for _ in needs]
    for node, needed_nodes in enumerate(needs):
        for needed in needed_nodes:
            readers[needed].append(node)
    ready = [node for node, count in enumerate(waiting) if not count]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for reader in readers[order[-1]]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    return order, [node for node, count in enumerate(waiting) if count]


def _knots(needs: Sequence[Sequence[int]], stuck: Sequence[int]) -> Iterator[set[int]]:
    """Strongly connected components that hold a cycle, by Tarjan's method without recursion."""
    number: dict[int, int] = {}
    low: dict[int, int] = {}
    open_nodes: dict[int, None] = {}
    for root in stuck:
        path = [] if root in number else [(root, iter(needs[root]))]
        while path:
            node, rest = path[-1]
            if node not in number:
                number[node] = low[node] = len(number)
                open_nodes[node] = None
            for needed in rest:
                if needed not in number:
                    path.append((needed, iter(needs[needed])))
                    break
                if needed in open_nodes:
                    low[node] = min(low[node], number[needed])
            else:
                path.pop()
                if path:
                    low[path[-1][0]] = min(low[path[-1][0]], low[node])
                if low[node] == number[node]:
                    knot: set[int] = set()
                    while node not in knot:
                        knot.add(open_nodes.popitem()[0])
                    if len(knot) > 1 or node in needs[node]:
                        yield knot


def _cycle(needs: Sequence[Sequence[int]], knot: set[int]) -> list[int]:
    steps: dict[int, int] = {}
    node = min(knot)
    while node not in steps:
        steps[node] = len(steps)
        node = next(needed for needed in needs[node] if needed in knot)
    cycle = list(steps)[steps[node] :][::-1]
    first = cycle.index(min(cycle))
    return cycle[first:] + cycle[:first]


def trace(graph: Graph) -> Flow:
    producers: dict[str, int] = {}
    by_name: dict[str, int] = {}
    for index, node in enumerate(graph.nodes):
        for name in node.outputs:
            producers.setdefault(name, index)
    producers.pop("", None)

    given = frozenset(value.name for value in (*graph.inputs, *graph.initializers))
    # A node with no inputs may stand for a given value. Any other that makes one is a rival, not its source.
    rivals = {name for name in given if name in producers and graph.nodes[producers[name]].inputs}
    sources = (
        {name: index for name, index in producers.items() if name not in rivals} if rivals else producers
    )
    read = {value.name for value in graph.outputs}
    needs: list[tuple[int, ...]] = []
    children: dict[int, list[Flow]] = {}
    for index, node in enumerate(graph.nodes):
        names = node.inputs
        if node.graphs:
            children[index] = [trace(subgraph) for subgraph in node.graphs]
            names += tuple(n for flow in children[index] for n in sorted(flow.read) if not flow.defines(n))
        read.update(names)
        needed = []
        for name in names:
            if name in sources:
                needed.append(sources[name])
        if node.after:
            by_name = by_name or {each.name: i for i, each in reversed(list(enumerate(graph.nodes)))}
            needed += [by_name[name] for name in node.after if name in by_name]
        needs.append(tuple(needed))
    read.discard("")

    back = {i for i, node in enumerate(graph.nodes) if node.traits and Trait.LOOP_BACK in node.traits}
    forward = [tuple(node for node in needed if node not in back) for needed in needs] if back else needs
    order, stuck = _sort(forward)
    cycles = sorted(_cycle(forward, knot) for knot in _knots(forward, stuck))
    each_once = sum([len(node.outputs) for node in graph.nodes]) == len(producers)
    return Flow(graph, given, producers, read, needs, order + stuck, cycles, children, each_once)
