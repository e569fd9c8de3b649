"""Writes Torch7 files from Python values, and makes the usual modules."""

import struct
from dataclasses import dataclass, field

import numpy as np

_KINDS = {
    "uint8": "Byte",
    "int8": "Char",
    "int16": "Short",
    "int32": "Int",
    "int64": "Long",
    "float16": "Half",
    "float32": "Float",
    "float64": "Double",
}


@dataclass(eq=False)
class Object:
    name: str
    fields: dict = field(default_factory=dict)
    version: int | None = 1
    before: tuple = ()
    """Values that the class writes ahead of its fields."""


@dataclass(eq=False)
class Storage:
    values: np.ndarray
    kind: str | None = None

    @property
    def prefix(self):
        return f"torch.{self.kind or _KINDS[self.values.dtype.name]}"


@dataclass(eq=False)
class View:
    storage: Storage | None
    shape: tuple
    strides: tuple
    first: int = 0


@dataclass(eq=False)
class Function:
    tag: int = 8
    code: bytes = b"\x1bLJ\x02\n\x00"
    upvalues: list = field(default_factory=list)


@dataclass(eq=False)
class Tds:
    items: list | dict


@dataclass(eq=False)
class Pairs:
    """A table whose keys a dict could not hold."""

    pairs: list


def tensor(values, dtype="float32", kind=None):
    array = np.array(values, dtype)
    strides = tuple(step // array.itemsize for step in array.strides)
    return View(Storage(array.ravel(), kind), array.shape, strides)


def empty():
    return View(None, (), ())


def longs(*values):
    return Storage(np.array(values, "int64"))


_rng = np.random.default_rng(7)


def noise(*shape, **options):
    return tensor(_rng.uniform(0.1, 1, shape), **options)


class _Writer:
    def __init__(self, text, long_bytes, order):
        self.text, self.order, self.long = text, order, f"i{long_bytes}"
        self.parts, self.indexes = [], {}

    def numbers(self, values, dtype):
        array = np.array(values, dtype)
        if not self.text or array.itemsize == 1:
            self.raw(array.astype(array.dtype.newbyteorder(self.order)).tobytes())
        elif array.size:
            self.parts.append(" ".join(map(repr, array.tolist())).encode() + b"\n")

    def integer(self, value):
        self.parts.append(b"%d\n" % value if self.text else struct.pack(f"{self.order}i", value))

    def raw(self, data):
        self.parts.append(data + b"\n" if self.text and data else data)

    def string(self, data):
        data = data.encode() if isinstance(data, str) else data
        self.integer(len(data))
        self.raw(data)

    def value(self, value):
        """Writes the value's own part, and returns the values that follow it."""
        if value is None:
            self.integer(0)
        elif isinstance(value, bool):
            self.integer(5)
            self.integer(value)
        elif isinstance(value, int | float):
            self.integer(1)
            self.numbers([value], "float64")
        elif isinstance(value, str | bytes):
            self.integer(2)
            self.string(value)
        else:
            tag = (
                value.tag
                if isinstance(value, Function)
                else 3
                if isinstance(value, dict | list | Pairs)
                else 4
            )
            self.integer(tag)
            if tag == 6:
                return self.body(value)
            seen = id(value) in self.indexes
            self.integer(self.indexes.setdefault(id(value), (len(self.indexes) + 1, value))[0])
            return [] if seen else self.body(value)
        return []

    def header(self, name, version=1):
        if version is not None:
            self.string(f"V {version}")
        self.string(name)

    def body(self, value):
        if isinstance(value, Function):
            self.string(value.code)
            return [value.upvalues]
        if isinstance(value, Object):
            self.header(value.name, value.version)
            return [*value.before, value.fields]
        if isinstance(value, Storage):
            self.header(f"{value.prefix}Storage")
            self.numbers([value.values.size], self.long)
            self.numbers(value.values, self.long if value.values.dtype == "int64" else value.values.dtype)
            return []
        if isinstance(value, View):
            self.header(f"{value.storage.prefix if value.storage else 'torch.Float'}Tensor")
            self.integer(len(value.shape))
            for numbers in (value.shape, value.strides, [value.first + 1]):
                self.numbers(numbers, self.long)
            return [value.storage]
        if isinstance(value, Tds):
            hashed = isinstance(value.items, dict)
            self.header("tds.Hash" if hashed else "tds.Vec", 0)
            self.numbers([len(value.items)], self.long)
            return [part for pair in value.items.items() for part in pair] if hashed else value.items
        if isinstance(value, Pairs):
            pairs = value.pairs
        else:
            pairs = value.items() if isinstance(value, dict) else enumerate(value, 1)
        flat = [part for pair in pairs if pair[1] is not None for part in pair]
        self.integer(len(flat) // 2)
        return flat


def serialise(root, text=False, long_bytes=8, order="<"):
    writer, pending = _Writer(text, long_bytes, order), [root]
    while pending:
        pending.extend(reversed(writer.value(pending.pop())))
    return b"".join(writer.parts)


def save(folder, root, name="model.t7", **encoding):
    (folder / name).write_bytes(serialise(root, **encoding))
    return folder


def layer(name, /, **fields):
    return Object(name if "." in name else f"nn.{name}", {"output": empty(), "gradInput": empty(), **fields})


def container(name, /, *modules, **fields):
    return layer(name, modules=list(modules), **fields)


def sequential(*modules):
    return container("Sequential", *modules)


def linear(inputs, outputs, **fields):
    return layer("Linear", **{"weight": noise(outputs, inputs), "bias": noise(outputs), **fields})


def convolution(inputs, outputs, kernel=3, name="SpatialConvolution", **fields):
    settings = {"nInputPlane": inputs, "nOutputPlane": outputs, "kW": kernel, "kH": kernel, "dW": 1, "dH": 1}
    weights = {"weight": noise(outputs, inputs, kernel, kernel), "bias": noise(outputs)}
    return layer(name, **{**settings, **weights, **fields})


def batch_norm(channels, **fields):
    weights = {name: noise(channels) for name in ("weight", "bias", "running_mean", "running_var")}
    return layer("SpatialBatchNormalization", **{**weights, "affine": True, **fields})


def node(module=None, *sources, **fields):
    """The data table of an nngraph node."""
    pairs = [pair for index, source in enumerate(sources, 1) for pair in ((index, source), (source, index))]
    return {"module": module, "mapindex": Pairs(pairs), **fields}


def graph(*nodes, old=False):
    """An nn.gModule of data tables in execution order. The first and the last are its end points."""

    def wrapped(data):
        return Object("nngraph.Node", {"data": data})

    fields = {
        "innode": wrapped(nodes[0]),
        "outnode": wrapped(nodes[-1]),
        "forwardnodes": [*map(wrapped, nodes)],
    }
    if not old:
        fields["modules"] = [data["module"] for data in nodes if data["module"]]
    return layer("gModule", **fields)


def small_cnn():
    """Takes 3 x 8 x 8 images."""
    pooling = layer("SpatialMaxPooling", kW=2, kH=2, dW=2, dH=2)
    view = layer("View", size=longs(36), numElements=36)
    return sequential(convolution(3, 4), batch_norm(4), layer("ReLU"), pooling, view, linear(36, 5))


def rich_checkpoint():
    """A checkpoint with branches, a graph, shared layers and storages, a function and plain data."""
    start = node()
    split = node(container("ConcatTable", linear(5, 2), linear(5, 2)), start, nSplitOutputs=2)
    left, right = node(None, split, selectindex=1), node(None, split, selectindex=2)
    total = node(layer("CAddTable"), left, right, annotations={"name": "total"})
    flat, tanh = Storage(np.arange(1, 7, dtype="float32")), layer("Tanh")
    head = linear(2, 2, weight=View(flat, (2, 2), (1, 2)), bias=View(flat, (2,), (1,), 4), hook=Function())
    branches = container("Concat", convolution(3, 1, 1), convolution(3, 2, 1), dimension=2)
    body = graph(start, split, left, right, total, node(None, total))
    model = sequential(branches, small_cnn(), tanh, body, tanh, container("Bottle", head, nInputDim=2))
    return {"model": model, "epoch": 3, "words": Tds(["a\nb", True]), "mean": noise(3)}
