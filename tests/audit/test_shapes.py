from dataclasses import replace

import numpy as np
import pytest

from audit.inputs import parse_input_shapes
from parsers.model import Attribute, Misfit, Operator, Result, Trait, Type, Value
from tests.audit.models import analysis_of, graph, node, outline, tensor


def dense_rule(layer, inputs, _declared):
    batch, width = inputs[0].shape or (None, None)
    units, needed = layer.setting("units"), layer.setting("width")
    result = Result(
        [Type("float32", (batch, units))], batch * units * needed if isinstance(batch, int) else None
    )
    if width not in (None, needed):
        raise Misfit("weights.shape-mismatch", "The width differs.", result=result)
    return result


DENSE = Operator("linear", rule=dense_rule)


def dense(name, source, target, width, units):
    return node(
        name,
        source,
        target,
        operator=DENSE,
        attributes=(Attribute("width", width), Attribute("units", units)),
    )


def chain(shape, second_width=8, advisory=False, **fields):
    nodes = [dense("b", "h", "y", second_width, 2), dense("a", "x", "h", 4, 8)]
    return graph(nodes, [Value("x", Type("float32", shape), advisory=advisory)], **fields)


def test_a_dynamic_size_is_carried_by_name_and_leaves_the_cost_unknown():
    summary = analysis_of(chain(("batch", 4)))["summary"]
    assert (summary["outputs"][0]["shape"], summary["macs"]) == (["batch", 2], None)


def test_an_input_shape_fixes_shapes_and_cost_per_node_and_in_total():
    analysis = analysis_of(chain(("batch", 4)), input_shapes={"x": (3, 4)})
    assert (analysis["summary"]["outputs"][0]["shape"], analysis["summary"]["macs"]) == ([3, 2], 144)
    assert [entry["macs"] for entry in analysis["graph"]["nodes"]] == [48, 96]


@pytest.mark.parametrize("shapes", [{"x": (3, 5)}, {"image": (3, 4)}])
def test_an_input_shape_that_the_model_cannot_take_is_set_aside_and_said_so(shapes):
    analysis = analysis_of(chain(("batch", 4)), input_shapes=shapes)
    assert outline(analysis) == [("warning", "audit.incomplete", next(iter(shapes)))]
    assert analysis["summary"]["inputs"][0]["shape"] == ["batch", 4]


def test_a_conflict_is_an_error_unless_it_rests_on_an_advisory_input():
    assert outline(analysis_of(chain((1, 5)))) == [("error", "weights.shape-mismatch", "a")]
    assert outline(analysis_of(chain((1, 5), 7, advisory=True))) == [
        ("error", "weights.shape-mismatch", "b"),
        ("warning", "weights.shape-mismatch", "a"),
    ]


@pytest.mark.parametrize(("advisory", "severity"), [(True, "warning"), (False, "error")])
def test_a_conflict_that_rests_on_an_advisory_annotation_is_a_warning(advisory, severity):
    nodes = [node("a", "x", "h"), dense("b", "h", "y", 8, 2)]
    annotations = (Value("h", Type("float32", (1, 9)), advisory=advisory),)
    analysis = analysis_of(graph(nodes, annotations=annotations))
    assert outline(analysis) == [(severity, "weights.shape-mismatch", "b")]


def test_a_stale_annotation_is_a_warning_and_is_not_carried():
    analysis = analysis_of(chain((1, 4), annotations=(Value("h", Type(shape=(1, 9))),)))
    assert outline(analysis) == [("warning", "graph.shape-conflict", "a")]


def test_small_integer_weights_reach_the_rules_with_their_content():
    reshape = Operator(rule=lambda _, inputs, __: Result([Type(shape=inputs[1].content)]))
    sizes = tensor("sizes", np.array([2, 6]), role="constant")
    main = graph([node("a", "x sizes", "y", operator=reshape)], initializers=(Value("sizes", tensor=sizes),))
    assert analysis_of(main, [sizes])["summary"]["outputs"][0]["shape"] == [2, 6]


def test_the_cost_of_a_custom_operator_or_of_a_loop_is_unknown():
    main = chain((1, 4))
    assert analysis_of(main)["summary"]["macs"] == 48
    body = graph([dense("inner", "x", "z", 4, 4)], "", "z", "body")
    for extra in (node("custom", "x", traits=Trait.UNKNOWN), node("loop", "x", graphs=(body,))):
        assert analysis_of(replace(main, nodes=(*main.nodes, extra)))["summary"]["macs"] is None


def test_input_shapes_are_read_as_people_write_them():
    texts = ["a=1,3", "b:0=1x3x8", "c=d = [2, 5]"]
    assert parse_input_shapes(texts) == {"a": (1, 3), "b:0": (1, 3, 8), "c=d": (2, 5)}


@pytest.mark.parametrize("texts", [["1,3"], ["a="], ["a=1,-3"], ["a=1,,3"], ["a=1", "a=2"]])
def test_a_bad_input_shape_is_refused(texts):
    with pytest.raises(ValueError, match=r"NAME=1,3|twice"):
        parse_input_shapes(texts)
