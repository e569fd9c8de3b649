"""Which graph a finding or a tensor is in. A node's name is unique only within its own graph."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterable

from audit.report import MAIN_GRAPH
from parsers.model import Graph, Model, Tensor
from parsers.problems import Names, Problem

_STEP_LENGTH = 200


def graph_paths(main: Graph | None, functions: Iterable[Graph]) -> dict[Graph, str]:
    """A unique path for each graph: `main`, a function's name, or `NODE/USE` for a subgraph. They nest.

    Paths are made of names, so they hold in the runtime view and in the model's next version too.
    """
    paths: dict[Graph, str] = {}
    names = Names()

    def visit(graph: Graph, wanted: str) -> None:
        path = paths[graph] = names.claim(wanted)
        prefix = "" if graph is main else f"{path}/"
        for node in graph.nodes:
            for inner in node.graphs:
                visit(inner, f"{prefix}{node.name[-_STEP_LENGTH:]}/{inner.name[-_STEP_LENGTH:]}")

    if main:
        visit(main, MAIN_GRAPH)
    for function in functions:
        visit(function, function.name[-_STEP_LENGTH:] or "unnamed_function")
    return paths


class Places:
    def __init__(self, model: Model) -> None:
        self._paths = graph_paths(model.graph, model.functions)
        self._first: dict[str, Graph] = {}
        self._repeated: set[str] = set()
        """The names of nodes that occur in several graphs."""
        self._users: dict[tuple[str, str], Graph] = {}
        """By the names of a tensor and of the node that it belongs to."""
        for graph in self._paths:
            for node in graph.nodes:
                if self._first.setdefault(node.name, graph) is not graph:
                    self._repeated.add(node.name)
        if self._repeated:
            for root in filter(None, (model.graph, *model.functions)):
                self._note_users(root, ChainMap())

    def _note_users(self, graph: Graph, outer: ChainMap[str, Tensor | None]) -> None:
        own: dict[str, Tensor | None] = dict.fromkeys(value.name for value in graph.inputs)
        own |= {value.name: value.tensor for value in graph.initializers}
        for node in graph.nodes:
            constant = node.weights[0].tensor if node.weights and not node.inputs else None
            own |= {name: constant for name in node.outputs if name not in own}
        stored = outer.new_child(own)
        for node in graph.nodes:
            if node.name in self._repeated:
                for tensor in (*map(stored.get, node.inputs), *(weight.tensor for weight in node.weights)):
                    if tensor and tensor.node == node.name:
                        self._users.setdefault((tensor.name, node.name), graph)
            for inner in node.graphs:
                self._note_users(inner, stored)

    def _path(self, graph: Hashable) -> str | None:
        return self._paths.get(graph) if isinstance(graph, Graph) else None

    def of_tensor(self, tensor: Tensor) -> str | None:
        """The graph of the tensor's node."""
        node = tensor.node or ""
        return self._path(self._users.get((tensor.name, node)) or self._first.get(node))

    def of_node(self, node: str | None, graph: Hashable = None) -> str | None:
        return self._path(graph or self._first.get(node or ""))

    def of_problem(self, problem: Problem) -> str | None:
        node = problem.node or ""
        user = self._users.get((problem.tensor or "", node))
        return self._path(problem.graph or user or self._first.get(node))
