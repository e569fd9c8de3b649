import json
import tracemalloc
import zlib

import pytest

from audit.phrases import amount_text
from service.dashboard.costs import Layer, costs_of
from service.dashboard.graphs.diagram import diagram_of
from service.dashboard.graphs.index import GraphIndex
from service.dashboard.graphs.marks import locate
from service.dashboard.graphs.scopes import maker_of, readers_of, scope_at
from service.dashboard.graphs.search import search
from store.database.inflating import inflated_pieces
from tests.service.dashboard.graphs.building import graph, indexed, item_named, node

LONG = {"name": "text", "value": 'é"graphs":[]}\N{SNOWMAN}' * 20_000, "default": False, "label": None}


def nested():
    """`own` writes an `x` of its own, and the function has one as its input."""
    deepest = graph([node("deep", "x")], path="loop/if")
    body = graph([node("if", "x", graphs=[deepest]), node("after", "x")], path="loop")
    hiding = graph([node("own", output="x"), node("hidden", "x")], path="hiding")
    nodes = [node("loop", "x", graphs=[body, hiding]), node("last", "x", "x")]
    function = graph([node("called", "x", "loop")], ["x"], name="f", path="f")
    return graph(nodes, ["x"], ["last"], path="main", functions=[function], docs={"last": "Ends."})


def names(index, items):
    return list(index.names_of(items))


@pytest.mark.parametrize("piece_bytes", [7, 2**12, 2**20])
def test_every_node_is_read_whole_wherever_the_text_is_cut(piece_bytes):
    nodes = [node(f"é{n}", f"é{n - 1}", macs=2**70 + n) for n in range(200)]
    nodes[64]["attributes"] = [LONG]
    index = indexed(graph(nodes, ["x"], ["y"]), piece_bytes)
    assert list(index.records.of(index.scopes[0].nodes)) == nodes


def test_text_that_ends_early_is_refused():
    with pytest.raises(json.JSONDecodeError):
        GraphIndex([json.dumps(nested(), separators=(",", ":")).encode()[:-200]])


@pytest.mark.parametrize("is_in_subgraph", [False, True])
def test_the_text_of_a_graph_is_never_held_whole(is_in_subgraph):
    setting = LONG | {"value": "a" * 8000}
    stored = graph([node(f"n{n}", f"n{n - 1}", attributes=[setting]) for n in range(2000)])
    stored = graph([node("loop", graphs=[stored])]) if is_in_subgraph else stored
    text = json.dumps(stored, separators=(",", ":")).encode()
    compressed = zlib.compress(text, 1)
    tracemalloc.start()
    try:
        index = GraphIndex(inflated_pieces(compressed))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (index.scopes[-1].node_count, b"".join(inflated_pieces(compressed))) == (2000, text)
    assert peak < len(text) / 4


def test_scopes_have_paths_and_outer_ones_come_first():
    index = indexed(nested())
    assert [scope.path for scope in index.scopes] == ["", "f0", "0.0", "0.1", "0.0-0.0"]
    assert [scope.title for scope in scope_at(index, "0.0-0.0").trail] == ["Main graph", "loop: g", "if: g"]
    assert index.docs == {"last": "Ends."}


def test_only_a_node_has_a_name_to_link_to():
    index = indexed(graph([node("ab", "x", graphs=[graph([node("inner")])])], ["x"]))
    # In memory, the last string has the bytes of the first.
    assert [name in index.names for name in ("ab", "inner", "x", None, "\u6261")] == [1, 1, 0, 0, 0]


def test_a_value_is_read_in_subgraphs_unless_they_have_their_own_and_never_in_functions():
    index = indexed(nested())
    assert names(index, readers_of(index, index.scopes[0], ["x"])) == ["loop", "if", "deep", "after", "last"]
    assert maker_of(index, scope_at(index, "0.0-0.0"), "x") == index.scopes[0].inputs[0]
    assert maker_of(index, scope_at(index, "0.1"), "x") == item_named(index, "own")
    assert maker_of(index, scope_at(index, "f0"), "loop") is None


def test_a_value_that_is_written_twice_comes_from_the_last_writer_before_its_reader():
    index = indexed(graph([node("a", "v", output="v"), node("b", "v", output="v"), node("c", "v")], ["v"]))
    (main,) = index.scopes
    assert names(index, main.items) == ["a", "b", "c"]
    assert names(index, [maker_of(index, main, "v", reader) for reader in main.nodes]) == ["a", "a", "b"]


def test_a_search_gives_the_closest_matches_and_counts_all():
    wanted = ["fc", "by-operator", "FC", "fc1", "by-weight", "a.fc", "by-output"]
    nodes = {name: node(name, op="Op", output="v") for name in [*wanted, "other"]}
    nodes["by-operator"]["op"] = "fc"
    nodes["by-weight"]["weights"] = [{"argument": None, "tensor": "fc.weight"}]
    nodes["by-output"]["outputs"][0]["name"] = "out/fc"
    index = indexed(graph([*reversed(nodes.values())]))
    assert [match.name for match in search(index, "fc", 30)[0]] == wanted
    assert search(index, "fc", 2) == (search(index, "fc", 30)[0][:2], 7)
    assert search(index, "fc\0Op", 30) == ([], 0)


def test_a_finding_goes_with_the_node_of_its_graph_or_else_of_its_tensor():
    inner = graph([node("twin", "b")], path="inner")
    index = indexed(graph([node("if", graphs=[inner]), node("twin", "a")], path="main"))

    def paths(**fields):
        located = locate(index, [{"node": "twin", "tensor": None} | fields])
        return [index.scope_of(item).graph_path for each in located for item in each.nodes]

    assert paths() == paths(tensor="absent") == ["main", "inner"]
    assert paths(graph="inner") == paths(tensor="b") == ["inner"]
    assert paths(node=None) == paths(node="absent") == paths(graph="absent") == []


def test_a_constant_is_drawn_for_the_audit_that_marks_it_and_no_other():
    index = indexed(graph([node("k", category="data"), node("sum", "k")]))
    diagrams = (diagram_of(index, index.scopes[0], marks, ()) for marks in ({}, {0: "error"}, {}))
    assert [len(diagram.boxes) for diagram in diagrams] == [1, 2, 1]


def test_a_group_adds_up_its_parameters_and_shows_its_worst_mark():
    index = indexed(graph([node(f"part{n // 200}/{n}", parameters=2**62) for n in range(400)]))
    first, second = diagram_of(index, index.scopes[0], {3: "warning", 5: "error"}, ()).boxes
    assert (first.title, first.name, first.mark, second.mark) == ("part0", "200 nodes", "error", None)
    assert first.detail == f"{amount_text(200 * 2**62)} parameters"


def test_costs_count_a_subgraph_once_and_give_a_tensor_to_its_node():
    body = graph([node("inner", macs=2**70)], path="body")
    small = [node(f"n{n}", macs=n) for n in range(20)]
    index = indexed(
        graph([node("loop", macs=2**70, graphs=[body]), *small, node("n5", macs=20)], path="main")
    )
    tensor = {"name": "w", "dtype": "int8", "bytes": 4, "node": "n1", "graph": "main"}
    costs = costs_of([tensor, tensor, tensor | {"node": "absent"}], index)
    top, total = costs.macs_by_layer
    assert top[:2] == [(Layer("inner", True, "body"), 2**70), (Layer("n5", True, "main"), 25)]
    assert (len(top), total) == (8, 2**70 + 210)
    assert costs.bytes_by_layer.top == [(Layer("n1", True, "main"), 8), (Layer("w", False), 4)]
