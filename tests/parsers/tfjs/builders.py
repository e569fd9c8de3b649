"""Writes TF.js graph and layers models."""

import base64
import json
import struct

import numpy as np

from tests.auditing import audit_folder, errors


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 0.3, shape).astype(np.float32)


def ints(values):
    return np.array(values, np.int32)


def entry(name, value):
    """A manifest entry and its bytes, from an array, a list of strings, or a pair of fields and bytes."""
    if isinstance(value, tuple):
        return {"name": name, **value[0]}, value[1]
    if isinstance(value, list):
        data = b"".join(struct.pack("<I", len(word.encode())) + word.encode() for word in value)
        return {"name": name, "shape": [len(value)], "dtype": "string"}, data
    return {"name": name, "shape": list(value.shape), "dtype": value.dtype.name}, value.tobytes()


def quantized(stored, dtype="float32", **parameters):
    quantization = {"dtype": stored.dtype.name, **parameters}
    return {"shape": list(stored.shape), "dtype": dtype, "quantization": quantization}, stored.tobytes()


def write_model(folder, topology, *groups, shard_bytes=2**22, **parts):
    """Each group maps names to values, or lists such pairs. Returns the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    manifest = []
    for number, group in enumerate(groups, 1):
        entries = [entry(*pair) for pair in (group.items() if isinstance(group, dict) else group)]
        data = b"".join(data for _, data in entries)
        starts = range(0, len(data), shard_bytes)
        paths = [f"group{number}-shard{index + 1}of{len(starts)}.bin" for index in range(len(starts))]
        for path, start in zip(paths, starts, strict=True):
            (folder / path).write_bytes(data[start : start + shard_bytes])
        manifest.append({"paths": paths, "weights": [fields for fields, _ in entries]})
    document = {**parts, "modelTopology": topology, **({"weightsManifest": manifest} if groups else {})}
    (folder / "model.json").write_text(json.dumps(document))
    return folder


def edit(folder, change):
    document = json.loads((folder / "model.json").read_text())
    change(document)
    (folder / "model.json").write_text(json.dumps(document))
    return folder


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


def only_error(folder):
    (error,) = errors(audit_folder(folder))
    return error


def rules(folder):
    return [(f["severity"], f["rule"]) for f in audit_folder(folder)["findings"]]


def attribute(value):
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        members = [attribute(member) for member in value]
        return {"list": {kind: [member[kind] for member in members] for kind in members[0]}}
    if isinstance(value, str):
        return (
            {"type": value} if value.startswith("DT_") else {"s": base64.b64encode(value.encode()).decode()}
        )
    return {"b": value} if isinstance(value, bool) else {"i": str(value)}


def node(name, op, *inputs, **attributes):
    attr = {key: attribute(value) for key, value in attributes.items()}
    return {"name": name, "op": op, "input": list(inputs), "attr": attr}


def shape_of(*sizes):
    return {"dim": [{"size": str(size)} for size in sizes]}


def placeholder(name, *sizes, dtype="DT_FLOAT"):
    return node(name, "Placeholder", dtype=dtype, shape={"shape": shape_of(*sizes)})


def window(stride=1, padding="SAME", dilation=1):
    return {
        "strides": [1, stride, stride, 1],
        "dilations": [1, dilation, dilation, 1],
        "padding": padding,
        "data_format": "NHWC",
    }


def function(name, arguments, nodes, **returned):
    signature = {
        "name": name,
        "inputArg": [{"name": argument, "type": "DT_FLOAT"} for argument in arguments],
        "outputArg": [{"name": result, "type": "DT_FLOAT"} for result in returned],
    }
    return {"signature": signature, "nodeDef": nodes, "ret": returned}


def call(name):
    return {"func": {"name": name}}


def ports(*names):
    return {f"key_{index}": {"name": name} for index, name in enumerate(names)}


def write_graph(folder, nodes, weights=None, *, outputs=(), inputs=(), functions=(), **options):
    """A graph model in which each weight gets a Const node, unless some graph has one already."""
    weights = weights or {}
    others = [
        *(n for f in functions for n in f["nodeDef"]),
        *options.get("modelInitializer", {}).get("node", ()),
    ]
    named = {n["name"] for n in (*nodes, *others)}
    consts = [node(name, "Const") for name in dict(weights) if name not in named]
    topology = {"node": [*consts, *nodes], "library": {"function": list(functions)}, "versions": {}}
    signature = {"inputs": ports(*inputs), "outputs": ports(*outputs)}
    return write_model(folder, topology, weights, format="graph-model", signature=signature, **options)


def classifier_nodes():
    fused = {"fused_ops": ["BiasAdd", "Relu"], "num_args": 1}
    return [
        placeholder("image", -1, 8, 8, 3),
        node("conv", "_FusedConv2D", "image", "conv/kernel", "conv/bias", **window(2), **fused),
        node("pool", "Mean", "conv", "pool/axes"),
        node("logits", "MatMul", "pool", "head/kernel"),
        node("prob", "Softmax", "logits"),
    ]


def classifier_weights():
    """6,152 bytes."""
    return {
        "conv/kernel": floats(3, 3, 3, 32),
        "conv/bias": floats(32),
        "pool/axes": ints([1, 2]),
        "head/kernel": floats(32, 20),
    }


def write_classifier(folder, extra=(), weights=(), **options):
    options = {"inputs": ["image:0"], "outputs": ["prob:0"], **options}
    return write_graph(folder, [*classifier_nodes(), *extra], classifier_weights() | dict(weights), **options)


def layer(kind, name, *calls, **config):
    """Each call lists its inputs: a layer's name, or [layer, call, output]."""
    inbound = [[[*([link, 0, 0] if isinstance(link, str) else link), {}] for link in c] for c in calls]
    return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": inbound}


def input_layer(name, *sizes):
    return layer("InputLayer", name, batch_input_shape=[None, *sizes], dtype="float32")


def sequential(name, layers, *calls):
    return layer("Sequential", name, *calls, layers=layers)


def functional(name, layers, inputs, outputs, *calls):
    def links(names):
        return [[link, 0, 0] if isinstance(link, str) else link for link in names]

    return layer(
        "Functional", name, *calls, layers=layers, input_layers=links(inputs), output_layers=links(outputs)
    )


def dense_weights(name, inputs, units):
    return {f"{name}/kernel": floats(inputs, units), f"{name}/bias": floats(units)}


def convnet_layers():
    return [
        layer(
            "Conv2D",
            "conv",
            filters=4,
            kernel_size=[3, 3],
            activation="relu",
            batch_input_shape=[None, 8, 8, 1],
        ),
        layer("Flatten", "flat"),
        layer("Dense", "hidden", units=12),
        layer("Dense", "scores", units=3),
    ]


def convnet_weights():
    convolution = {"conv/kernel": floats(3, 3, 1, 4), "conv/bias": floats(4)}
    return convolution | dense_weights("hidden", 144, 12) | dense_weights("scores", 12, 3)


def write_convnet(folder, layers=None, weights=None):
    topology = sequential("net", layers or convnet_layers())
    return write_model(folder, topology, weights or convnet_weights(), format="layers-model")
