"""Layers whose weights fix a number of features: linear, embedding, normalising and recurrent ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

from parsers.model import Node, Type
from parsers.torch7.shapes.cases import (
    Sizes,
    Unsettled,
    differ,
    elements,
    number,
    optional,
    product,
    require_width,
    weight_shape,
)

_GATES = {"CUDNN_LSTM": 4, "CUDNN_GRU": 3, "CUDNN_RNN_RELU": 1, "CUDNN_RNN_TANH": 1}


def _matrix(node: Node) -> tuple[int, int]:
    shape = weight_shape(node)
    if len(shape) != 2:
        raise Unsettled
    return shape


def linear(node: Node, shape: Sizes) -> Sizes:
    outputs, inputs = _matrix(node)[:: -1 if "Euclidean" in node.op else 1]
    require_width(node, shape, -1, inputs, "input features")
    return (*shape[:-1], outputs)


def linear_macs(node: Node, _: Sequence[Type], outputs: Sequence[Type]) -> int | None:
    with suppress(Unsettled):
        return product((elements(outputs[0]), *weight_shape(node)[1:])) if outputs else None
    return None


def lookup(node: Node, shape: Sizes) -> Sizes:
    return (*shape, _matrix(node)[1])


def batch_norm(rank: int, node: Node, shape: Sizes) -> Sizes:
    """`rank` is that of a batch. In evaluation mode a single sample is made a batch of one."""
    field = "running_mean" if node.weight("running_mean") else "weight"
    channels = math.prod(weight_shape(node, field))
    index = int(len(shape) == rank)
    require_width(node, shape, index, channels, "channels", field)
    return (shape[0] if index else 1, channels, *shape[index + 1 :])


def prelu(node: Node, shape: Sizes) -> Sizes:
    planes = number(node, "nOutputPlane")
    # Releases differ on whether three dimensions are a batch or one image.
    if planes and (len(shape) != 3 or (differ(shape[0], planes) and differ(shape[1], planes))):
        require_width(node, shape, int(len(shape) not in (1, 3)), planes, "channels")
    return shape


def broadcast(node: Node, shape: Sizes) -> Sizes:
    """CMul, CAdd and Add: a weight for the whole input, for each sample, or one to expand."""
    field = "weight" if node.op == "nn.CMul" else "bias"
    stored = weight_shape(node, field)
    count = math.prod(stored)
    if count == 1 or not differ(product(shape), count):
        return shape
    if len(stored) == len(shape) and node.op != "nn.Add":
        for index, size in enumerate(stored):
            if size != 1:
                require_width(node, shape, index, size, f"entries in dimension {index + 1}", field)
    else:
        require_width(node, (product(shape[1:] or shape),), 0, count, "elements per sample", field)
    return shape


def recurrent(node: Node, shape: Sizes) -> Sizes:
    require_width(node, shape, -1, number(node, "inputSize"), "input features")
    return (*shape[:-1], number(node, "hiddenSize") * number(node, "numDirections", 1))


def recurrent_macs(node: Node, _: Sequence[Type], outputs: Sequence[Type]) -> int | None:
    inputs, hidden, layers = (optional(node, name) for name in ("inputSize", "hiddenSize", "numLayers"))
    if not (outputs and inputs and hidden and layers):
        return None
    # Each output element costs one row of every gate's input and hidden matrices, in every layer.
    widths = inputs + hidden + (layers - 1) * hidden * (1 + (optional(node, "numDirections") or 1))
    return product((elements(outputs[0]), _GATES.get(node.setting("mode")), widths))
