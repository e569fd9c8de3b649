import copy
import json
import random

import numpy as np
import pytest

from tests.auditing import assert_survives_damage, audit_folder, findings
from tests.parsers.tfjs.builders import (
    call,
    convnet_layers,
    convnet_weights,
    floats,
    function,
    functional,
    input_layer,
    ints,
    layer,
    node,
    quantized,
    sequential,
    write_classifier,
    write_model,
)

STRANGERS = (
    None,
    True,
    0,
    -1,
    3,
    2**31,
    10**30,
    1.5,
    "",
    "x",
    "-1",
    "^prob:1",
    [],
    [[]],
    [0],
    ["x"],
    {},
    {"a": 1},
)


def write_rich_graph(folder):
    branch = function(
        "branch", ["v"], [node("w", "Const"), node("mm", "MatMul", "v", "w:output:0")], y="mm:p:0"
    )
    extra = [
        node("sizes", "ShapeN", "conv", "pool"),
        node("last", "StridedSlice", "sizes", "one", "one", "one", end_mask=1),
        node("parts", "Split", "axis", "conv", num_split=2),
        node("joined", "ConcatV2", "parts", "parts:1", "axis", N=2),
        node("flat", "Reshape", "joined", "last"),
        node("choice", "If", "flag", "prob", then_branch=call("branch"), else_branch=call("branch")),
        node("logged", "Print", "choice", "labels", "^flat", message="seen"),
    ]
    weights = {
        "labels": ["cat", "dog"],
        "w": quantized(np.arange(40, dtype=np.uint8).reshape(20, 2), scale=0.1, min=-2),
        "one": quantized(np.array([1], np.uint16), "int32", scale=1, min=0),
        "axis": ints(3),
        "flag": np.array(True),
    }
    return write_classifier(folder, extra, weights, functions=[branch], outputs=["logged"], shard_bytes=4000)


def write_rich_layers(folder):
    layers = [
        input_layer("frames", 5, 8, 8, 1),
        layer("TimeDistributed", "each", ["frames"], layer=sequential("net", convnet_layers())),
        layer("Bidirectional", "both", ["each"], layer=layer("GRU", "gru", units=2, use_bias=False)),
        sequential(
            "inner", [layer("ReLU", "relu", batch_input_shape=[None, 4])], ["both"], [["inner", 1, 0]]
        ),
        layer("Reshape", "square", [["inner", 2, 0]], target_shape=[2, -1, 1]),
        layer("ZeroPadding2D", "pad", ["square"], padding=[[1, 1], [1, 1]]),
        layer("LayerNormalization", "norm", ["pad"], axis=[-1], center=False),
        layer("Concatenate", "twice", ["norm", "pad"], axis=-1),
    ]
    sizes = {"kernel": (3, 6), "recurrent_kernel": (2, 6)}
    weights = {f"both/{way}_gru/{n}": floats(*sizes[n]) for way in ("forward", "backward") for n in sizes}
    topology = functional("outer", layers, ["frames"], ["twice"])
    return write_model(folder, topology, convnet_weights(), weights | {"norm/gamma": floats(1)})


def places(value):
    """Each container in a document with each of its keys."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def assert_survives_strange_json(folder, seed, rounds):
    """The JSON stays well formed, with values removed or replaced by others of any type."""
    rng = random.Random(seed)
    original = (folder / "model.json").read_text()
    for _ in range(rounds):
        document = json.loads(original)
        for _ in range(rng.randint(1, 3)):
            (container, key), (donor, other) = rng.choices(list(places(document)), k=2)
            container[key] = copy.deepcopy(rng.choice((rng.choice(STRANGERS), donor[other])))
            if rng.random() < 0.2:
                del container[key]
        (folder / "model.json").write_text(json.dumps(document))
        report = audit_folder(folder)
        assert findings(report, "audit.failed") + findings(report, "audit.incomplete") == []


@pytest.mark.parametrize("write", [write_rich_graph, write_rich_layers])
def test_damaged_bytes_end_in_a_report(tmp_path, write):
    assert audit_folder(write(tmp_path))["verdict"] == "pass"
    assert_survives_damage(tmp_path, seed=1, rounds=60)


@pytest.mark.parametrize("write", [write_rich_graph, write_rich_layers])
def test_json_of_any_structure_ends_in_a_report(tmp_path, write):
    assert_survives_strange_json(write(tmp_path), seed=1, rounds=200)
