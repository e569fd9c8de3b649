"""Operators with one weight per channel or feature: normalisations, PRelu, biases and quantisation."""

from __future__ import annotations

from parsers.model import Node, Type
from parsers.onnx.rules.operands import (
    Types,
    broadcast,
    integer,
    misfit,
    operand,
    product,
    require_one_or_each,
    require_shape,
    stretches_to,
)
from parsers.onnx.values import differ, show_shape


def same_as_input(node: Node, types: Types) -> Types:
    source = operand(types, 0)
    return (Type(source.dtype, source.shape),)


def _each_of(node: Node, types: Types, axis: int, slots: range, what: str) -> Types:
    outputs = same_as_input(node, types)
    shape = outputs[0].shape
    size = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
    why = f"the {what} of {node.inputs[0]}" if node.inputs else ""
    for slot in slots:
        require_shape(node, types, slot, (size,), why, outputs)
        if not isinstance(size, int) and (weight := operand(types, slot).shape):
            size, why = weight[0], f"the {what} that {node.inputs[slot]} is for"
    return outputs


def per_channel(node: Node, types: Types) -> Types:
    if not integer(node, "spatial", 1):
        return same_as_input(node, types)
    return _each_of(node, types, -1 if integer(node, "channels_last", 0) else 1, range(1, 5), "channels")


def per_feature(node: Node, types: Types) -> Types:
    """Twins whose inputs after the first are vectors over the last axis. The skip input is no weight."""
    first = 2 if node.op.startswith("Skip") else 1
    return _each_of(node, types, -1, range(first, len(node.inputs)), "features")


def grouped(node: Node, types: Types) -> Types:
    """Opset 18 has one scale for each group, and opset 21 one for each channel."""
    outputs = same_as_input(node, types)
    shape, groups = outputs[0].shape, integer(node, "num_groups", 1)
    if shape and len(shape) > 1 and isinstance(shape[1], int):
        for slot in (1, 2):
            count = product(operand(types, slot).shape)
            if count not in (None, shape[1], groups):
                raise misfit(node, types, slot, f"{node.inputs[0]} has {shape[1]:,} channels", outputs)
    return outputs


def stretched(node: Node, types: Types) -> Types:
    """Layer and RMS normalisation, whose weights are broadcast over the input."""
    outputs = same_as_input(node, types)
    shape = outputs[0].shape
    for slot in (1, 2):
        weight = operand(types, slot).shape
        if shape is None or weight is None or stretches_to(weight, shape):
            continue
        # Before it allowed broadcasting, the runtime took any weight with the right number of elements.
        if differ(product(weight), product(shape[integer(node, "axis", -1) :])):
            raise misfit(node, types, slot, f"normalises an input of {show_shape(shape)}", outputs)
    return outputs if node.op == "LayerNormalization" else (Type(operand(types, 1).dtype, shape),)


def sloped(node: Node, types: Types) -> Types:
    source, slope = operand(types, 0), operand(types, 1).shape
    if source.shape is None or slope is None:
        return (Type(source.dtype),)
    shape = broadcast(source.shape, slope)
    if shape is None:
        fault = f"that does not broadcast to its input of {show_shape(source.shape)}"
        raise misfit(node, types, 1, fault, same_as_input(node, types))
    return (Type(source.dtype, shape),)


def quantised(node: Node, types: Types) -> Types:
    """QuantizeLinear and DequantizeLinear: one scale in all, for each channel, or for each block."""
    shape, scale = operand(types, 0).shape, operand(types, 1).shape
    dtype = operand(types, 1 if node.op == "DequantizeLinear" else 2).dtype
    outputs = (Type(None if integer(node, "output_dtype", 0) else dtype, shape),)
    axis, block = integer(node, "axis", 1), integer(node, "block_size", 0)
    if shape and -len(shape) <= axis < len(shape):
        size = shape[axis]
        if block < 1:
            require_one_or_each(node, types, (1, 2), size, outputs)
        elif product(scale) != 1:
            blocks = list(shape)
            blocks[axis] = -(-size // block) if isinstance(size, int) else None
            require_shape(node, types, 1, tuple(blocks), f"blocks of {block:,} along axis {axis}", outputs)
    if differ(product(operand(types, 2).shape), product(scale)):
        raise misfit(node, types, 2, f"its scale has the shape {show_shape(scale or ())}", outputs)
    return outputs


def embedded(node: Node, types: Types) -> Types:
    """EmbedLayerNormalization: three tables and a normalisation, all of one width."""
    ids, words = operand(types, 0).shape, operand(types, 2)
    width = words.shape[-1] if words.shape else None
    outputs = (Type(words.dtype, None if ids is None else (*ids, width)), Type("int32", ids and ids[:1]))
    for slot in range(3, 7):
        require_shape(
            node, types, slot, (None, width) if slot < 5 else (width,), "its word embedding", outputs
        )
    return outputs
