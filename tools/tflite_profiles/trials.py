"""Small models that each need one thing of an interpreter, and the results that they must give."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from parsers.tflite.schema import OPERATORS, TYPES
from tests.parsers.flatbuffer_writer import flatbuffer

MAX_CODE, MAX_VERSION = 255, 24
_CUSTOM = 32
_CODES = {name: code for code, name in OPERATORS.items()}
_TYPES = {name: code for code, name in TYPES.items()}
_OPTIONS = {"CONV_2D": 1, "DEPTHWISE_CONV_2D": 2, "FULLY_CONNECTED": 8}
_INPUTS, _OUTPUTS, _BLOCK = 64, 8, 32

_INT8 = "float32 int8 channel, int8 int8 channel, int16 int8 channel"
_INT4 = "float32 int4 channel, float32 int4 tensor, int8 int4 channel, int8 int4 tensor, int16 int4 channel"
_KINDS = {
    "CONV_2D": f"{_INT8}, {_INT4}",
    "DEPTHWISE_CONV_2D": f"{_INT8}, int8 int4 channel, int8 int4 tensor",
    "EMBEDDING_LOOKUP": "int32 int8 channel, int32 int4 channel, int32 int4 tensor, int32 int4 block, "
    "int32 int2 channel",
    "FULLY_CONNECTED": f"{_INT8}, {_INT4}, float32 int4 block, float32 int2 channel, int8 int2 channel",
    "GROUPED_CONV_2D": f"{_INT8}, float32 float32 none",
}
LAYERS = [f"{op} {kind}" for op, kinds in _KINDS.items() for kind in kinds.split(", ")]
"""The operator, the types of its input and weights, and what has a scale of its own in the weights.

Quantisers change these and often leave the operator's version as it was. Each works in some release, or its
failures would prove nothing.
"""


class Trial(NamedTuple):
    fact: str
    model: bytes
    input: Any
    expected: Any


def _integers(*values: int) -> Any:
    return np.array(values, np.int32)


def _code(code: int, version: int = 1) -> dict[int, Any]:
    return {0: np.int8(min(code, 127)), 2: version, 3: code}


def _empty(codes: list[Any], tensors: list[Any]) -> bytes:
    subgraph = {0: tensors, 1: _integers(), 2: _integers(), 3: []}
    return flatbuffer({0: 3, 1: codes, 2: [subgraph], 4: [{}]}, b"TFL3")


def loading_trials() -> dict[str, bytes]:
    """Models with no operator, and one operator code or one tensor."""
    pairs = product(range(MAX_CODE + 1), range(1, MAX_VERSION + 1))
    return {
        f"operator {code} {version}": _empty([_code(code, version)], [])
        for code, version in pairs
        if code != _CUSTOM
    } | {f"type {name}": _empty([], [{0: _integers(1), 1: np.int8(code)}]) for code, name in TYPES.items()}


def _tensor(shape: tuple[int, ...], dtype: str, scales: Any = None, axis: int = 0) -> dict[int, Any]:
    table = {0: _integers(*shape), 1: np.int8(_TYPES[dtype])}
    if scales is not None and dtype not in ("float32", "float16"):
        scales = np.ravel(scales).astype(np.float32)
        table[4] = {2: scales, 3: np.zeros(scales.size, np.int64), 6: axis}
    return table


def _packed(values: Any, dtype: str) -> bytes:
    if dtype not in ("int2", "int4"):
        return values.astype(dtype).tobytes()
    bits = np.unpackbits(
        values.astype(np.uint8).reshape(-1, 1), axis=1, count=int(dtype[3]), bitorder="little"
    )
    return np.packbits(bits, bitorder="little").tobytes()


def _weights(dtype: str, scaled: str, columns: int) -> tuple[Any, Any]:
    """The stored values of a matrix, and scales that broadcast to it and differ widely."""
    highest = {"int2": 1, "int4": 7}.get(dtype, 127)
    stored = np.random.default_rng(0).integers(-highest, highest + 1, (_OUTPUTS, columns))
    shape = {"channel": (_OUTPUTS, 1), "block": (_OUTPUTS, columns // _BLOCK)}.get(scaled, (1, 1))
    steps = 2.0 ** -(np.arange(np.prod(shape)) % 3).reshape(shape)
    return stored, steps if scaled == "none" else steps / (highest + 1)


def _layer(kind: str, bias_type: str | None, asymmetric: bool = False, behind: bool = False) -> Trial:
    """One row through one layer. Convolutions have a window of one pixel."""
    name, input_type, weight_type, scaled = kind.split()
    op, groups = (
        name.removeprefix("GROUPED_"),
        {"GROUPED_CONV_2D": 2, "DEPTHWISE_CONV_2D": _OUTPUTS}.get(name, 1),
    )
    columns = 1 if op == "DEPTHWISE_CONV_2D" else _INPUTS
    stored, scales = _weights(weight_type, scaled, columns)
    real = stored * np.repeat(scales, columns // scales.shape[1], axis=1)
    step = {"int8": 2.0**-7, "int16": 2.0**-15}.get(input_type, 1.0)
    pixel = (1,) if "CONV" not in op else (1, 1, 1)
    if op == "EMBEDDING_LOOKUP":
        fed, expected, output_type = np.arange(_OUTPUTS), real, "float32"
    else:
        row = np.random.default_rng(1).integers(-127, 128, (groups, columns)) / 128
        fed, output_type = (row / step).reshape(*pixel, -1), input_type
        expected = (np.repeat(row, _OUTPUTS // groups, axis=0) * real).sum(axis=1).reshape(*pixel, -1)
    output_step = 1.0 if output_type == "float32" else 1.1 * step * np.abs(expected).max()
    shape, axis = ((*pixel, _OUTPUTS), 3) if columns == 1 else ((_OUTPUTS, *pixel[1:], columns), 0)
    tensors = [
        _tensor(fed.shape, input_type, None if input_type == "int32" else step),
        _tensor(expected.shape, output_type, output_step),
        _tensor(shape, weight_type, scales, axis) | {2: 1},
    ]
    buffers, inputs = [{}, {0: _packed(stored, weight_type)}], [0, 2]
    if scaled == "block":
        tensors[2][4] = {4: np.uint8(2), 5: {0: len(tensors), 1: -1, 2: _BLOCK}}
        tensors.append(_tensor(scales.shape, "float16") | {2: len(buffers)})
        buffers.append({0: _packed(scales, "float16")})
    if bias_type:
        inputs.append(len(tensors))
        tensors.append(_tensor((_OUTPUTS,), bias_type, step * scales) | {2: len(buffers)})
        buffers.append({0: _packed(np.zeros(_OUTPUTS), bias_type)})
    elif op == "FULLY_CONNECTED":
        inputs.append(-1)
    operator = {0: 0, 1: _integers(*inputs), 2: _integers(1)}
    if op in _OPTIONS:
        options = {3: np.uint8(asymmetric)} if op == "FULLY_CONNECTED" else {1: 1, 2: 1}
        operator |= {3: np.uint8(_OPTIONS[op]), 4: options | ({3: 1} if columns == 1 else {})}
    subgraph = {0: tensors, 1: _integers(0), 2: _integers(1), 3: [operator]}
    root = {0: 3, 1: [_code(_CODES[op])], 2: [subgraph], 4: buffers}
    model = _with_buffer_behind(root) if behind else flatbuffer(root, b"TFL3")
    return Trial(f"layer {kind}", model, fed.astype(input_type), expected.ravel() / output_step)


def _with_buffer_behind(root: dict[int, Any]) -> bytes:
    data, offset = root[4][1][0], 4096
    root[4][1] = {1: np.uint64(offset), 2: np.uint64(len(data))}
    return flatbuffer(root, b"TFL3").ljust(offset, b"\0") + data


def running_trials() -> Iterator[Trial]:
    """Kernels differ with the bias and with options, so a release fails only if all of a kind fail."""
    for kind in LAYERS:
        op, input_type, *_ = kind.split()
        biases = {"float32": ["float32"], "int8": ["int32"], "int16": ["int32", "int64"], "int32": [None]}
        yield from (_layer(kind, bias) for bias in biases[input_type])
        if op == "FULLY_CONNECTED":
            yield _layer(kind, None, asymmetric=input_type == "float32")
    yield _layer("FULLY_CONNECTED float32 float32 none", None, behind=True)._replace(fact="buffers behind")
