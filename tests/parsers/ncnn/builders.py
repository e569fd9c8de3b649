"""Writes ncnn models from layer lines, with seeded random weights."""

import struct
from pathlib import Path

import numpy as np

from parsers.ncnn.blobs import blobs_of
from parsers.ncnn.catalogue import TYPES
from parsers.ncnn.settings import fields_of, resolve
from parsers.ncnn.text import read_text
from parsers.upload import File

CLASSIFIER = (
    "Input data 0 1 data 0=8 1=8 2=3",
    "Convolution conv1 1 1 data a 0=8 1=3 4=1 5=1 6=216",
    "ReLU relu 1 1 a b",
    "ConvolutionDepthWise conv2 1 1 b c 0=8 1=3 4=1 5=1 6=72 7=8",
    "BatchNorm bn 1 1 c d 0=8 1=1e-5",
    "Convolution conv3 1 1 d e 0=12 1=1 5=1 6=96 9=2 -23310=1,0.1",
    "Pooling pool 1 1 e f 0=1 4=1",
    "InnerProduct fc 1 1 f g 0=10 1=1 2=120",
    "Softmax softmax 1 1 g prob",
)
"""574 parameters. As float32 its .bin has 2,312 bytes."""

TAGS = {"float32": 0, "float16": 0x01306B47, "bfloat16": 0x01348B83, "int8": 0x000D4B38, "table": 1}


def param_text(lines=CLASSIFIER):
    blobs = sum(int(line.split()[3]) for line in lines)
    return "\n".join(["7767517", f"{len(lines)} {blobs}", *lines, ""])


def _records(lines):
    return read_text(File("model.param", Path(), 0), param_text(lines).encode()).records


def _words(values, floats=False):
    return b"".join(struct.pack("<f" if floats or isinstance(v, float) else "<i", v) for v in values)


def param_binary(lines=CLASSIFIER):
    """A type called CustomN becomes the application's layer N."""
    records, numbers, body = _records(lines), {}, b""
    for record in records:
        blobs = [numbers.setdefault(name, len(numbers)) for name in record.inputs + record.outputs]
        index = TYPES.index(record.op) if record.op in TYPES else 256 + int(record.op.removeprefix("Custom"))
        body += _words([index, len(record.inputs), len(record.outputs), *blobs])
        floats = {field.id for field in fields_of(record.op) if field.kind.startswith("float")}
        for key, value in record.items.items():
            if isinstance(value, str):
                body += _words([-23400 - key, len(value)]) + padded(value.encode())
            elif isinstance(value, tuple):
                body += _words([-23300 - key, len(value)]) + _words(value, key in floats)
            else:
                body += _words([key]) + _words([value], key in floats)
        body += _words([-233])
    return _words([7767517, len(records), len(numbers)]) + body


def padded(data):
    return data + bytes(-len(data) % 4)


def tagged(values, storage="float32", tag=None):
    """A tagged blob. For int8 the values are the stored integers; a table holds up to 256 distinct values."""
    values = np.asarray(values, np.float32).ravel()
    if storage == "table":
        table, indices = np.unique(values, return_inverse=True)
        data = np.pad(table, (0, 256 - len(table)), "edge").tobytes() + indices.astype(np.uint8).tobytes()
    elif storage == "bfloat16":
        data = (values.view(np.uint32) >> 16).astype("<u2").tobytes()
    else:
        data = values.astype(storage).tobytes()
    return struct.pack("<I", TAGS[storage] if tag is None else tag) + padded(data)


def _blobs(lines, storage, seed):
    rng = np.random.default_rng(seed)
    for record in _records(lines):
        settings = resolve(record, binary=False).settings
        quantised = settings.get("int8_scale_term") or settings.get("quantize_term")
        for blob in blobs_of(record.op, settings):
            values = rng.normal(0, 0.2, blob.elements).astype(np.float32)
            integers = rng.integers(-127, 128, blob.elements).astype(np.int8)
            if blob.stored == "float32":
                data = (np.abs(values) + 0.5 if blob.role in ("scale", "state") else values).tobytes()
            elif blob.stored != "tagged":
                data = padded(integers.tobytes())
            elif storage == "int8" or (quantised and blob.role == "weight" and blob.use != "weight_hr"):
                data = tagged(integers, "int8")
            else:
                data = tagged(integers / 512 if storage == "table" else values, storage)
            yield f"{record.name}.{blob.use}", data


def weight_blobs(lines=CLASSIFIER, storage="float32", seed=0):
    """The bytes of each blob, by `layer.use`. Layers with int8 scales get int8 matrices."""
    return dict(_blobs(lines, storage, seed))


def weights(lines=CLASSIFIER, storage="float32", seed=0):
    return b"".join(data for _, data in _blobs(lines, storage, seed))


def write_model(
    folder, lines=CLASSIFIER, data=None, *, name="model", binary=False, storage="float32", seed=0
):
    """Writes NAME.param, or NAME.param.bin, and NAME.bin. `data` replaces the weights. Returns the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    if binary:
        (folder / f"{name}.param.bin").write_bytes(param_binary(lines))
    else:
        (folder / f"{name}.param").write_bytes(param_text(lines).encode())
    (folder / f"{name}.bin").write_bytes(weights(lines, storage, seed) if data is None else data)
    return folder


def edited(old, new, lines=CLASSIFIER):
    assert sum(line.count(old) for line in lines) == 1
    return tuple(line.replace(old, new) for line in lines)


def without(name, lines=CLASSIFIER):
    """The graph with a layer of one input and one output taken out, and its reader rewired."""
    (removed,) = (line.split() for line in lines if line.split()[1] == name)
    kept = (line.split() for line in lines if line.split()[1] != name)
    return tuple(
        " ".join(words[:4] + [removed[4] if w == removed[5] else w for w in words[4:]]) for words in kept
    )
