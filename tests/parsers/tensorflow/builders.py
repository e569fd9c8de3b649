"""Writes small GraphDefs, SavedModels and checkpoints."""

import shutil
import struct
from pathlib import Path

import google_crc32c
import numpy as np

from parsers.containers.protobuf import delimited, varint
from tests.auditing import write_files
from tests.parsers.layers import BATCH, CHANNELS, channels_first, channels_last, measured, pair

SAMPLES = Path(__file__).parent / "samples"
INDEX, DATA = "variables/variables.index", "variables/variables.data-00000-of-00001"
_TYPES = {"float32": 1, "int32": 3, "int64": 9}
FLOAT = 1


def copy_sample(name, folder):
    return shutil.copytree(SAMPLES / name, folder, dirs_exist_ok=True)


def floats(*shape):
    return np.random.default_rng(shape).normal(0, 0.1, shape).astype(np.float32)


def field(number, *values):
    return b"".join(
        varint(number << 3) + varint(value % 2**64)
        if isinstance(value, int)
        else delimited(number, value.encode() if isinstance(value, str) else value)
        for value in values
    )


def mapping(number, entries):
    return field(number, *(field(1, key) + field(2, value) for key, value in entries.items()))


def dims(shape):
    return field(2, *(field(1, size) for size in shape))


def called(name):
    return field(10, field(1, name))


def types(count):
    return field(1, field(6, *[FLOAT] * count))


def _attribute(value):
    """Bytes are an attribute that is already written."""
    if isinstance(value, list):
        return field(1, field(3, *value))
    return value if isinstance(value, bytes) else field(2 if isinstance(value, str) else 3, value)


def node(name, op, *inputs, **attributes):
    spelled = {key: _attribute(value) for key, value in attributes.items()}
    return field(1, name) + field(2, op) + field(3, *inputs) + mapping(5, spelled)


def placeholder(name, *shape, op="Placeholder"):
    return node(name, op, dtype=field(6, FLOAT), shape=field(7, dims(shape)))


def literal(name, dtype, shape, values):
    return node(name, "Const", value=field(8, field(1, dtype) + field(2, dims(shape)) + values))


def const(name, array):
    return literal(name, _TYPES[array.dtype.name], array.shape, field(4, array.tobytes()))


def call(name, function, *inputs):
    return node(
        name, "StatefulPartitionedCall", *inputs, f=called(function), Tin=types(len(inputs)), Tout=types(1)
    )


def function(name, arguments, nodes, result):
    signature = field(1, name) + field(2, *(field(1, each) for each in arguments)) + field(3, field(1, "out"))
    return field(1, signature) + field(3, *nodes) + mapping(4, {"out": result})


def graph(*nodes, functions=()):
    return field(1, *nodes) + field(2, field(1, *functions)) + field(4, field(1, 2000))


def frozen(folder, *nodes, functions=()):
    return write_files(folder, {"model.pb": graph(*nodes, functions=functions)})


def _masked(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def _block(entries, compress=False):
    data = b"".join(b"\0" + varint(len(k)) + varint(len(v)) + k + v for k, v in sorted(entries.items()))
    data += struct.pack("<II", 0, 1)
    if compress:
        import cramjam

        data = bytes(cramjam.snappy.compress_raw(data))
    data += bytes([compress])
    return data + _masked(data)


def entry(array, offset, shard=0):
    place = field(3, shard) if shard else b""
    place += field(4, offset) + field(5, array.nbytes) + b"\x35" + _masked(array.tobytes())
    return field(1, _TYPES[array.dtype.name]) + field(2, dims(array.shape)) + place


def index(entries, shards=1, compress=False):
    header = {b"": field(1, shards) + field(3, field(1, 1))}
    first = _block(header | {key.encode(): value for key, value in entries.items()}, compress)
    handles = _block({b"\xff": varint(0) + varint(len(first) - 5)})
    footer = (b"\0\0" + varint(len(first)) + varint(len(handles) - 5)).ljust(40, b"\0")
    return first + handles + footer + bytes.fromhex("57fb808b247547db")


def bundle(arrays, compress=False):
    """The index and the one shard."""
    entries, data = {}, b""
    for key, array in arrays.items():
        entries[key] = entry(array, len(data))
        data += array.tobytes()
    return {INDEX: index(entries, compress=compress), DATA: data}


def saved_graph(nodes, shapes, functions=(), asset=None):
    """Its signature feeds `x` and returns `y`. `shapes` names the variables that its saver restores."""
    nodes = [*nodes, literal("save/path", 7, (), field(8, "model"))]
    for name, shape in shapes.items():
        nodes += [
            placeholder(name, *shape, op="VarHandleOp"),
            literal(f"save/{name}/key", 7, (1,), field(8, name)),
            literal(f"save/{name}/slice", 7, (1,), field(8, "")),
            node(f"save/{name}", "RestoreV2", "save/path", f"save/{name}/key", f"save/{name}/slice"),
            node(f"save/{name}/assign", "AssignVariableOp", name, f"save/{name}"),
        ]
    nodes.append(node("save/restore", "NoOp", *(f"^save/{name}/assign" for name in shapes)))
    signature = mapping(1, {"input": field(1, "x:0")}) + mapping(2, {"output": field(1, "y:0")})
    meta = field(1, field(4, "serve")) + field(2, graph(*nodes, functions=functions))
    meta += field(3, field(3, "save/restore") + field(7, 2)) + mapping(5, {"serving_default": signature})
    meta += field(6, field(2, asset)) if asset else b""
    return field(1, 1) + field(2, meta)


def saved_model(folder, nodes, arrays=None, functions=(), asset=None):
    arrays = arrays or {}
    described = saved_graph(nodes, {name: array.shape for name, array in arrays.items()}, functions, asset)
    return write_files(folder, {"saved_model.pb": described, **bundle(arrays)})


def dense(folder, kernel=None, *extra, **options):
    nodes = [node("read", "ReadVariableOp", "v"), node("dense", "MatMul", "a", "read:value:0")]
    functions = [function("forward", ["a", "v"], nodes, "dense:product:0"), *options.pop("functions", ())]
    arrays = {"w": floats(4, 3) if kernel is None else kernel}
    top = [placeholder("x", 2, 4), call("y", "forward", "x", "w"), *extra]
    return saved_model(folder, top, arrays, functions, **options)


def in_tensorflow(folder, layer):
    """The layer is in a function, and its kernel is a variable."""
    window = {"strides": [1, *pair(layer.stride), 1], "padding": layer.padding}
    convolution = "DepthwiseConv2dNative" if layer.groups > 1 else "Conv2D"
    last = {
        "conv": node(
            "z", convolution, "a", "read:value:0", dilations=[1, *pair(layer.dilation), 1], **window
        ),
        "pool": node("z", "MaxPool", "a", ksize=[1, *pair(layer.kernel), 1], **window),
        "linear": node("z", "MatMul", "a", "read:value:0"),
        "reshape": node("z", "Reshape", "a", "target:output:0"),
    }[layer.kind]
    kernel = (layer.kernel, layer.kernel, CHANNELS, layer.outputs // layer.groups)
    nodes = [node("read", "ReadVariableOp", "v"), const("target", np.array([BATCH, *layer.target])), last]
    body = function("forward", ["a", "v"], nodes, f"z:{'product' if layer.kind == 'linear' else 'output'}:0")
    top = [placeholder("x", *channels_last(layer)), call("y", "forward", "x", "w")]
    arrays = {"w": floats(*(layer.weight[::-1] if layer.kind == "linear" else kernel))}
    return channels_first(*measured(saved_model(folder, top, arrays, [body])))
