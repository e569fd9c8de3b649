"""The flat graph of containers and of nngraph."""

import pytest

from parsers.torch7 import flow
from tests.auditing import audit_folder, errors, findings, graph_of
from tests.parsers.torch7 import builders as b


def edges(folder):
    return {node["name"]: [edge["name"] for edge in node["inputs"]] for node in graph_of(folder)["nodes"]}


def ports(report, side):
    return [port["name"] for port in report["summary"][side]]


def tanh():
    return b.layer("Tanh")


def test_a_residual_block_is_wired_by_module_path(tmp_path):
    block = b.container("ConcatTable", b.sequential(b.linear(2, 2), tanh()), b.layer("Identity"))
    assert edges(b.save(tmp_path, b.sequential(block, b.layer("CAddTable")))) == {
        "model.1.1.1": ["input"],
        "model.1.1.2": ["model.1.1.1"],
        "model.1.1": ["model.1.1.2"],
        "model.1.2": ["input"],
        "model.1": ["model.1.1", "model.1.2"],
        "model.2": ["model.1"],
        "model": ["model.2"],
    }


def test_readers_of_list_items_are_wired_to_their_makers(tmp_path):
    fork, pair = (b.container(name, tanh(), tanh()) for name in ("ConcatTable", "ParallelTable"))
    found = edges(b.save(tmp_path, b.sequential(fork, pair, b.layer("SelectTable", index=-2))))
    assert (found["model.2.1"], found["model.2.2"], found["model.3"]) == (
        ["model.1.1"],
        ["model.1.2"],
        ["model.2.1"],
    )


def test_a_list_at_either_end_gives_numbered_ports(tmp_path):
    root = b.container("ParallelTable", b.linear(2, 3), b.linear(4, 5))
    report = audit_folder(b.save(tmp_path, root), **{"input.1": (2,), "input.2": (7, 4)})
    assert ports(report, "inputs") == ["input.1", "input.2"]
    assert [(port["name"], port["shape"]) for port in report["summary"]["outputs"]] == [
        ("output.1", [3]),
        ("output.2", [7, 5]),
    ]
    assert (report["findings"], report["summary"]["nodes"]) == ([], 3)


def test_a_list_that_is_too_short_is_an_error(tmp_path):
    root = b.sequential(b.container("ConcatTable", tanh()), b.container("ParallelTable", tanh(), tanh()))
    (error,) = errors(audit_folder(b.save(tmp_path, root)))
    assert "item 2 of a list of 1" in error["message"]


def test_a_shared_module_counts_once_and_costs_each_time(tmp_path):
    block = b.sequential(b.linear(3, 3))
    summary = audit_folder(b.save(tmp_path, b.sequential(block, block)), input=(3,))["summary"]
    assert (summary["ops"], summary["parameters"], summary["macs"]) == (
        {"nn.Sequential": 2, "nn.Linear": 1},
        12,
        18,
    )
    assert edges(tmp_path)["model.2.1"] == ["model.1"]


def test_replicas_count_but_cost_nothing_more(tmp_path):
    root = b.container("DataParallelTable", b.linear(3, 2), b.linear(3, 2), dimension=1)
    report = audit_folder(b.save(tmp_path, root), input=(4, 3))
    assert (report["findings"], report["summary"]["nodes"], report["summary"]["macs"]) == ([], 3, 24)
    assert edges(tmp_path) == {"model.1": ["input"], "model.2": ["input"], "model": ["model.1"]}


def test_a_map_runs_its_child_on_each_item(tmp_path):
    child = b.linear(3, 2)
    root = b.sequential(
        b.container("ConcatTable", tanh(), tanh()), b.container("MapTable", child, module=child)
    )
    summary = audit_folder(b.save(tmp_path, root), input=(3,))["summary"]
    assert (summary["ops"]["nn.Linear"], summary["macs"]) == (1, 12)


def test_several_models_have_their_own_ports_and_an_inner_one_has_none(tmp_path):
    inner = b.linear(2, 2)
    report = audit_folder(b.save(tmp_path, {"G": b.sequential(inner), "D": tanh(), "A": inner}))
    assert (ports(report, "inputs"), ports(report, "outputs")) == (
        ["D.input", "G.input"],
        ["D.output", "G.output"],
    )


def test_modules_in_other_fields_are_counted_and_checked(tmp_path):
    root = b.layer("my.Attention", score=b.linear(2, 3, bias=b.noise(2)), heads=[tanh()])
    report = audit_folder(b.save(tmp_path, root))
    assert report["summary"]["ops"] == {"my.Attention": 1, "nn.Linear": 1, "nn.Tanh": 1}
    assert [error["node"] for error in errors(report)] == ["model.score"]


def test_nothing_is_concluded_across_a_wrapper_or_an_unknown_container(tmp_path):
    steps = b.container("Sequencer", b.linear(7, 2))
    root = b.sequential(b.linear(2, 3), steps, b.container("my.Block", b.linear(5, 5), b.linear(9, 9)))
    report = audit_folder(b.save(tmp_path, root), input=(2,))
    assert sorted((f["rule"], f["node"]) for f in report["findings"]) == [
        ("audit.incomplete", "model.3"),
        ("graph.unknown-op", "model.3"),
    ]
    assert report["summary"]["macs"] is None


def test_a_container_that_holds_itself_is_a_cycle(tmp_path):
    root = b.sequential(tanh())
    root.fields["modules"].append(b.sequential(root))
    assert [error["rule"] for error in errors(audit_folder(b.save(tmp_path, root)))] == ["graph.cycle"]


def test_shared_containers_do_not_multiply_without_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(flow, "MAX_REPEATS", 200)
    root = tanh()
    for _ in range(60):
        root = b.container("ConcatTable", root, root)
    report = audit_folder(b.save(tmp_path, root))
    assert (report["summary"]["nodes"], len(findings(report, "audit.incomplete"))) == (61, 1)


@pytest.mark.parametrize(
    ("fields", "warned"),
    [
        ({"train": True}, True),
        ({"train": 1}, True),
        ({"train": False}, False),
        ({"train": True, "p": 0}, False),
    ],
)
def test_dropout_in_training_mode_is_pointed_out(tmp_path, fields, warned):
    report = audit_folder(b.save(tmp_path, b.layer("Dropout", **{"p": 0.5, **fields})))
    assert bool(findings(report, "graph.training-op")) == warned


@pytest.mark.parametrize("old", [False, True])
def test_a_graph_follows_its_map_of_inputs(tmp_path, old):
    start = b.node()
    split = b.node(None, start, nSplitOutputs=2)
    first, second = (b.node(None, split, selectindex=index) for index in (1, 2))
    left = b.node(b.linear(2, 3), first, annotations={"name": "left"}, input=[b.tensor([float("nan")])])
    difference = b.node(b.layer("CSubTable"), second, left)
    both = b.node(b.container("ParallelTable", tanh(), tanh()), left, difference)
    root = b.graph(start, split, second, first, left, difference, both, b.node(None, both), old=old)
    found = edges(b.save(tmp_path, root))
    assert (found["model.left"], found["model.2"]) == (["input.1"], ["input.2", "model.left"])
    assert (found["model.3.1"], found["model.3.2"]) == (["model.left"], ["model.2"])
    report = audit_folder(tmp_path)
    assert (report["findings"], report["summary"]["nodes"]) == ([], 6)
    assert (ports(report, "inputs"), ports(report, "outputs")) == (
        ["input.1", "input.2"],
        ["output.1", "output.2"],
    )


def test_a_graph_node_must_read_nodes_that_are_there(tmp_path):
    start, lost = b.node(), b.node()
    reader = b.node(b.layer("CAddTable"), start, lost)
    report = audit_folder(b.save(tmp_path, b.graph(start, reader, b.node(None, reader))))
    assert [error["rule"] for error in errors(report)] == ["graph.undefined-input"]


def test_a_loop_in_a_graph_is_a_cycle(tmp_path):
    start = b.node()
    head = b.node(b.layer("CAddTable"), start)
    tail = b.node(tanh(), head)
    head["mapindex"].pairs.append((2, tail))
    report = audit_folder(b.save(tmp_path, b.graph(start, head, tail, b.node(None, tail))))
    assert [error["rule"] for error in errors(report)] == ["graph.cycle"]


def test_a_split_must_take_every_item(tmp_path):
    start = b.node()
    split = b.node(b.container("ConcatTable", tanh(), tanh()), start, nSplitOutputs=3)
    third = b.node(None, split, selectindex=3)
    (error,) = errors(audit_folder(b.save(tmp_path, b.graph(start, split, third, b.node(None, third)))))
    assert "a list of 2 into 3" in error["message"]
