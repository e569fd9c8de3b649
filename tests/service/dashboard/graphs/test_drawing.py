import random
from itertools import combinations

import pytest

from service.dashboard.graphs import layout
from service.dashboard.graphs.drawing import WIDTH, draw
from service.dashboard.graphs.folding import Group, fold, groups_around, members_of, unfold
from tests.service.dashboard.graphs.building import drawn, graph, node


def arrows(diagram):
    return {
        (diagram.boxes[arrow.source].title, diagram.boxes[arrow.target].title) for arrow in diagram.arrows
    }


def tangle(seed, count):
    """With cycles, loops, repeated inputs and loose nodes."""
    rng = random.Random(seed)
    return graph(
        [node(f"n{n}", *(f"n{rng.randrange(count)}" for _ in range(rng.randrange(3)))) for n in range(count)]
    )


def assert_legible(diagram, found):
    boxes = draw(diagram, found).boxes
    assert all(boxes[upper].y + boxes[upper].height < boxes[lower].y for upper, lower in diagram.links)
    assert all(a.y != b.y or abs(a.x - b.x) > WIDTH for a, b in combinations(boxes, 2))


@pytest.mark.parametrize(("seed", "count"), [(0, 0), (1, 1), (2, 12), (3, 60), (4, 150), (6, 290)])
def test_any_graph_is_drawn_top_down_with_no_box_on_another(seed, count):
    diagram = drawn(tangle(seed, count))
    found = layout.lay_out(len(diagram.boxes), diagram.links)
    assert (found["outcome"], len(diagram.boxes)) == ("solved", count)
    assert_legible(diagram, found)


def test_a_layout_that_takes_too_long_is_stopped_and_a_plain_one_given(monkeypatch):
    monkeypatch.setattr(layout, "CPU_SECONDS", 1)
    monkeypatch.setattr(layout, "WALL_SECONDS", 120)
    rng = random.Random(0)
    links = sorted({(rng.randrange(target), target) for target in range(1, 5000) for _ in range(8)})
    found = layout.lay_out(5000, links)
    assert found["outcome"] == "too-hard"
    assert all(found["places"][source][1] < found["places"][target][1] for source, target in links)
    assert len(set(found["places"])) == 5000


def test_a_solver_that_gets_no_time_gives_a_layout_that_is_not_final(monkeypatch):
    monkeypatch.setattr(layout, "WALL_SECONDS", 0)
    diagram = drawn(tangle(5, 40))
    found = layout.lay_out(len(diagram.boxes), diagram.links)
    assert found["outcome"] == "busy"
    assert_legible(diagram, found)


def test_nodes_stored_out_of_order_still_flow_down():
    diagram = drawn(graph([node("c", "b"), node("b", "a"), node("a", "x")], ["x"]))
    assert [box.title for box in diagram.boxes] == ["x", "a", "b", "c"]


def test_a_constant_shows_only_if_it_has_a_finding_or_is_asked_for():
    stored = graph([node("x", category="data"), node("k", category="data"), node("sum", "x", "k")], ["x"])
    assert arrows(drawn(stored)) == {("x", "sum")}
    for diagram in (drawn(stored, {"k": "error"}), drawn(stored, reveal=1)):
        assert arrows(diagram) == {("x", "sum"), ("k", "sum")}


def test_a_node_depends_on_what_its_subgraphs_read_and_shows_their_findings():
    body = graph([node("inner", "outer")])
    diagram = drawn(graph([node("outer"), node("loop", graphs=[body])]), {"inner": "warning"})
    assert arrows(diagram) == {("outer", "loop")}
    assert [box.mark for box in diagram.boxes] == [None, "warning"]


def test_a_large_graph_folds_by_prefix_below_the_one_that_all_share():
    names = [
        f"/encoder/layer.{n}/{part}/op{k}" for n in range(4) for part in ("attn", "mlp") for k in range(50)
    ]
    top = fold([*names, "head"], range(len(names) + 1))
    assert [part.title for part in top[:-1]] == [f"/encoder/layer.{n}" for n in range(4)]
    assert [group.title for group in groups_around(top, 170)] == ["/encoder/layer.1", "/encoder/layer.1/mlp"]


@pytest.mark.parametrize(
    "pattern", ["{}", "same", "block{}/op", "a.b.{}", "/" * 50 + "{}", "x/" * 2000 + "{}"], ids=len
)
def test_whatever_the_names_every_node_is_a_few_small_steps_away(pattern):
    top = fold([pattern.format(n // 3) for n in range(1000)], range(1000))
    shown, opened = unfold(top, {group.key for group in groups_around(top, 777)})
    assert 777 in shown
    assert len(shown) < 200
    assert sorted(member for part in shown for member in members_of(part)) == list(range(1000))
    groups = [part for part in (*shown, *opened) if isinstance(part, Group)]
    assert len({group.key for group in groups}) == len(groups)
