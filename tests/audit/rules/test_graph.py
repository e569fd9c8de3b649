import random

import pytest

from audit.flow import trace
from parsers.model import Runtime, Trait, Value
from tests.audit.models import graph, node, outline, report_of, tensor

STRICT = Runtime(strict=True)
PATH = node("main", "x", "y")


def test_a_sound_graph_in_any_order_has_no_findings():
    assert outline(report_of(graph([node("b", "h", "y"), node("a", "x", "h")]))) == []


def test_stored_order_matters_only_where_the_runtime_says_so():
    main = graph([node("b", "h", "y"), node("a", "x", "h")], ordered=True)
    assert outline(report_of(main)) == [("error", "graph.undefined-input", "b")]


def test_a_cycle_is_one_error_that_follows_the_data():
    nodes = [node("a", "x r", "p"), node("b", "p", "q"), node("c", "q", "r"), node("d", "r", "y")]
    (finding,) = report_of(graph(nodes, ordered=True))["findings"]
    assert finding["message"] == "There is a cycle of 3 nodes: a -> b -> c -> a."


@pytest.mark.parametrize(("runtime", "severity"), [(Runtime(), "error"), (Runtime(lazy=True), "warning")])
def test_a_cycle_that_no_input_or_output_touches_is_found(runtime, severity):
    report = report_of(graph([PATH, node("a", "q", "p"), node("b", "p", "q")]), runtime=runtime)
    assert outline(report) == [(severity, "graph.cycle", "a")]


def test_cycles_pass_through_subgraphs_and_control_inputs():
    body = graph([node("inner", "y", "z")], "", "z", "body")
    assert outline(report_of(graph([node("a", "x", "h", graphs=(body,)), node("b", "h", "y")]))) == [
        ("error", "graph.cycle", "a")
    ]
    assert outline(report_of(graph([node("a", "x", "h", after=("b",)), node("b", "h", "y")]))) == [
        ("error", "graph.cycle", "a")
    ]


def test_the_back_edge_of_a_loop_is_no_cycle_and_keeps_its_node_alive():
    nodes = [node("merge", "x next", "y"), node("again", "y", "next", traits=Trait.LOOP_BACK)]
    assert outline(report_of(graph(nodes))) == []


def test_a_very_long_cycle_needs_no_recursion():
    nodes = [node(f"n{i}", f"v{(i - 1) % 20_000}", f"v{i}") for i in range(20_000)]
    assert [len(cycle) for cycle in trace(graph(nodes)).cycles] == [20_000]


@pytest.mark.parametrize("seed", range(40))
def test_each_knot_of_a_random_graph_gives_one_real_cycle(seed):
    rng, size = random.Random(seed), 12
    needs = [rng.sample(range(size), rng.choice((0, 1, 1, 2))) for _ in range(size)]
    reach = [set(needed) for needed in needs]
    for _ in range(size):
        reach = [found.union(*(reach[other] for other in found)) for found in reach]
    knots = {frozenset(j for j in reach[i] if i in reach[j]) for i in range(size) if i in reach[i]}
    flow = trace(graph([node(f"n{i}", " ".join(f"v{j}" for j in needs[i]), f"v{i}") for i in range(size)]))
    assert len(flow.cycles) == len(knots)
    assert {knot for knot in knots for cycle in flow.cycles if cycle[0] in knot} == knots
    assert all(cycle[at - 1] in needs[cycle[at]] for cycle in flow.cycles for at in range(len(cycle)))


def test_a_misspelt_input_is_one_error_with_the_likely_name():
    nodes = [node("a", "x", "relu_out"), node("b", "relu_output", "h"), node("c", "relu_output h", "y")]
    (finding,) = report_of(graph(nodes))["findings"]
    assert finding["message"] == "b, c read relu_output, which no node, input or weight provides."
    assert finding["hint"] == "Nothing reads relu_out: perhaps it was renamed."


def test_a_subgraph_sees_outward_but_not_its_sibling():
    then = graph([node("t", "x", "mine")], "", "mine", "then_branch")
    otherwise = graph([node("e", "mine", "out")], "", "out", "else_branch")
    (finding,) = report_of(graph([node("if", "x", "y", graphs=(then, otherwise))]))["findings"]
    assert finding["message"].startswith("e in the else_branch of if reads mine")


def test_a_function_sees_only_its_own_inputs():
    report = report_of(graph([PATH]), functions=(graph([node("f", "x", "b")], "a", "b", "F"),))
    assert outline(report) == [("error", "graph.undefined-input", "f")]


def test_nothing_is_concluded_from_absence_in_a_partial_graph():
    assert outline(report_of(graph([node("a", "gone", "h")], partial=True))) == []


@pytest.mark.parametrize(
    ("main", "expected"),
    [
        (graph([PATH], outputs="y z"), ("error", "graph.missing-output", "z")),
        (graph([PATH], outputs=""), ("error", "graph.missing-output", None)),
        (graph([PATH, node("b", "x", "y")]), ("error", "graph.duplicate-value", "b")),
        (graph([node("a", "", "x"), PATH]), ("error", "graph.duplicate-value", "a")),
        (graph([node("a", "x", "x"), PATH]), ("error", "graph.duplicate-value", "a")),
        (graph([node("a", "x", "y y")]), ("error", "graph.duplicate-value", "a")),
        (graph([PATH], inputs="x x"), ("error", "graph.duplicate-value", "x")),
        (graph([node("a", "x", "h"), node("a", "h", "y")]), ("error", "graph.duplicate-node", "a")),
        (graph([PATH, node("a", "x", "h"), node("b", "h", "i")]), ("warning", "graph.dead-node", "b")),
        (graph([node("a", "x", "y", traits=Trait.UNKNOWN)]), ("warning", "graph.unknown-op", "a")),
        (graph([node("a", "x", "y", traits=Trait.TRAINING)]), ("warning", "graph.training-op", "a")),
        (
            graph([PATH, node("a", "x", traits=Trait.DEBUG | Trait.EFFECT)]),
            ("warning", "graph.debug-op", "a"),
        ),
    ],
)
def test_each_fault_gives_exactly_one_finding(main, expected):
    assert outline(report_of(main, runtime=STRICT)) == [expected]


def test_a_subgraph_may_reuse_only_a_name_that_its_parent_defines_later():
    body = graph([node("inner", "x", "h")], "", "h", "body", ordered=True)
    later = graph([node("loop", "x", "g", graphs=(body,)), node("a", "g", "h"), node("b", "h", "y")])
    earlier = graph([node("a", "x", "h"), node("loop", "h", "y", graphs=(body,))])
    assert outline(report_of(later, runtime=STRICT)) == []
    assert outline(report_of(earlier, runtime=STRICT)) == [("error", "graph.duplicate-value", "inner")]


def test_an_unread_weight_is_reported_unless_a_subgraph_reads_it_or_it_is_a_scalar():
    read, spare = tensor("read", [1.0]), tensor("spare", [2.0, 3.0])
    body = graph([node("inner", "read", "z")], "", "z", "body")
    stored = (Value("read", tensor=read), Value("spare", tensor=spare), Value("n", tensor=tensor("n", 7.0)))
    report = report_of(graph([node("loop", "x", "y", graphs=(body,))], initializers=stored), [read, spare])
    assert outline(report) == [("warning", "weights.unused", "spare")]
