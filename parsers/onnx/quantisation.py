"""Finds the scale and zero point of each quantised tensor, by following the graph to where they are met."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from dataclasses import replace
from typing import NamedTuple

from parsers.model import Graph, Model, Node, Tensor
from parsers.onnx.elements import DTYPE_OF
from parsers.onnx.operators import PASS_THROUGH
from parsers.quantisation import BiasScales, Quantisation, Quantised, Scaled, blocks_along, unpacked


class Operand(NamedTuple):
    """The slots of an operator's quantised input. Without a slot for the scale, a later Mul applies it."""

    data: int
    scale: int | None
    zero_point: int | None
    axis: int = -1
    """The axis that may have a scale for each index."""
    factor: int | None = None


_A, _B = Operand(0, 1, 2, -2), Operand(3, 4, 5)
_LINEAR = ("QuantizeLinear", "DequantizeLinear")
_BLOCKED = ("MatMulNBits", "GatherBlockQuantized")
_OPERANDS: dict[str, tuple[Operand, ...]] = {
    **dict.fromkeys(_LINEAR, (Operand(0, 1, 2),)),
    "QLinearConv": (_A, Operand(3, 4, 5, 0), Operand(8, 4, None, 0, factor=1)),
    "QGemm": (_A, _B, Operand(6, 4, None, factor=1)),
    **dict.fromkeys(("QLinearMatMul", "QLinearAdd", "QLinearMul"), (_A, _B)),
    "QLinearWhere": (Operand(1, 2, 3), Operand(4, 5, 6)),
    "MatMulInteger": (Operand(0, None, 2, -2), Operand(1, None, 3)),
    "ConvInteger": (Operand(0, None, 2), Operand(1, None, 3, 0)),
    "DynamicQuantizeMatMul": (Operand(1, 2, 3),),
    "MatMulIntegerToFloat": (Operand(0, 2, 4, -2), Operand(1, 3, 5)),
    "QAttention": (Operand(0, 3, 6), Operand(1, 4, 7)),
    "DynamicQuantizeLSTM": (Operand(1, 8, 9), Operand(2, 10, 11)),
    "QEmbedLayerNormalization": tuple(Operand(slot, slot + 6, slot + 11) for slot in range(2, 7)),
    "MatMulNBits": (Operand(1, 2, 3),),
    "GatherBlockQuantized": (Operand(0, 2, 3),),
}
_RESULT_SCALES = {"QGemm": 7, "QLinearWhere": 7, "QLinearConcat": 0}
"""The slot of the result's scale, which its zero point follows. Otherwise they follow the operands."""
_MOVES = frozenset(("Gather", "Transpose", "Identity", "Reshape", "Unsqueeze", "Squeeze", "Flatten", "Slice"))
"""Quantisers let integers pass through these, and apply the scale afterwards."""
_MAX_STEPS = 8


def _operands(node: Node) -> tuple[Operand, ...]:
    if node.op == "QLinearConcat":
        return tuple(Operand(slot, slot + 1, slot + 2) for slot in range(2, len(node.inputs), 3))
    return _OPERANDS.get(node.op, (_A,) if node.op.startswith("QLinear") else ())


def _input(node: Node, slot: int | None) -> str:
    return node.inputs[slot] if slot is not None and 0 <= slot < len(node.inputs) else ""


def _number(node: Node, name: str, default: int) -> int:
    value = node.setting(name)
    return value if isinstance(value, int) else default


class _Scope:
    """One graph, and what it sees of the graphs around it."""

    def __init__(self, graph: Graph, outer: MutableMapping[str, Tensor | Node | None]) -> None:
        self.sources: ChainMap[str, Tensor | Node | None] = ChainMap({}, outer)
        self.sources.update({value.name: None for value in graph.inputs})
        # A sparse tensor stores fewer values than its shape has.
        self.sources.update(
            {v.name: v.tensor for v in graph.initializers if v.tensor and v.tensor.shape == v.type.shape}
        )
        self.readers: dict[str, Node] = {}
        for node in graph.nodes:
            self.sources.update(
                dict.fromkeys(filter(None, node.outputs), node.weights[0].tensor if node.weights else node)
            )
            for name in node.inputs:
                self.readers.setdefault(name, node)

    def made_by(self, name: str, op: str) -> Node | None:
        source = self.sources.get(name)
        return source if isinstance(source, Node) and source.op == op else None

    def reader(self, node: Node) -> Node | None:
        return self.readers.get(node.outputs[0]) if node.outputs else None

    def stored(self, name: str) -> tuple[Tensor | None, list[Node]]:
        """The tensor that a value is, or is moved from, and the nodes between them."""
        moves: list[Node] = []
        source = self.sources.get(name)
        while isinstance(source, Node) and source.op in _MOVES and len(moves) < _MAX_STEPS:
            moves.append(source)
            source = self.sources.get(_input(source, 0))
        return source if isinstance(source, Tensor) else None, moves

    def parameter(self, name: str) -> Tensor | None:
        """Converters to float16 put a Cast after scales."""
        if cast := self.made_by(name, "Cast"):
            name = _input(cast, 0)
        tensor, moves = self.stored(name)
        return None if any(move.op in ("Gather", "Slice", "Transpose") for move in moves) else tensor

    def later_scale(self, node: Node, slot: int) -> Tensor | None:
        """In Mul(Cast(node), Mul(scale, scale)), the scale of one operand."""
        cast = self.reader(node)
        if cast and cast.op == "Add":
            cast = self.reader(cast)
        product = self.reader(cast) if cast and cast.op == "Cast" else None
        if cast is None or product is None or product.op != "Mul":
            return None
        name = next((name for name in product.inputs if name not in cast.outputs), "")
        both = self.made_by(name, "Mul")
        found = [tensor for name in (both.inputs if both else [name]) if (tensor := self.parameter(name))]
        if len(found) == 2:
            return found[slot]
        return found[0] if found and self.stored(_input(node, slot))[0] else None

    def layer(self, node: Node) -> Node:
        for _ in range(_MAX_STEPS):
            if node.op not in PASS_THROUGH or (reader := self.reader(node)) is None:
                break
            node = reader
        return node


def _blocks(node: Node, operand: Operand, shape: tuple[int, ...], scale: Tensor) -> tuple[int, ...]:
    if not shape or scale.count == 1:
        return shape
    axis = operand.axis
    if node.op in _LINEAR:
        axis = _number(node, "axis", 1)
        if size := _number(node, "block_size", 0):
            return tuple(size if index == axis % len(shape) else 1 for index in range(len(shape)))
    elif node.op == "DynamicQuantizeLSTM" and len(shape) == 3:
        return (1, shape[1], 1 if len(scale.shape) == 2 else shape[2])
    elif node.op == "QGemm" and operand.data == 3 and node.setting("transB"):
        axis = 0
    elif "MatMul" in node.op and len(scale.shape) == len(shape) > 2:
        return tuple(size if scales == 1 else 1 for size, scales in zip(shape, scale.shape, strict=True))
    return blocks_along(shape, scale.count, axis)


def _moved(
    node: Node, operand: Operand, stored: Tensor, scale: Tensor, moves: list[Node]
) -> tuple[int, ...] | None:
    """The blocks on the stored tensor's own axes."""
    axes = list(range(len(stored.shape)))
    for move in reversed(moves if scale.count > 1 else ()):
        if move.op == "Transpose":
            order = move.setting("perm") or tuple(reversed(range(len(axes))))
            indices = [index for index in order if isinstance(index, int)] if isinstance(order, tuple) else []
            if sorted(indices) != sorted(axes):
                return None
            axes = [axes[index] for index in indices]
        elif move.op != "Identity":
            return None
    blocks = _blocks(node, operand, tuple(stored.shape[axis] for axis in axes), scale)
    cut = [axis for axis, block in zip(axes, blocks, strict=True) if block < stored.shape[axis]]
    # The scales of blocks that are transposed on two axes would be in another order.
    return tuple(blocks[axes.index(axis)] for axis in range(len(axes))) if cut == sorted(cut) else None


def _in_blocks(node: Node, stored: Tensor, scale: Tensor, zero_point: Tensor | None) -> Quantised | None:
    """onnxruntime's own operators, which pack integers and zero points into bytes."""
    bits, size, shape = _number(node, "bits", 4), _number(node, "block_size", 128), stored.shape
    packed, axis = stored.dtype == "uint8", _number(node, "quantize_axis", 1)
    if node.op == "MatMulNBits":
        shape, axis = (_number(node, "N", 0), _number(node, "K", 0)), 1
        if _input(node, 4) or node.setting("weight_prepacked"):
            return None
    elif packed and shape and 0 < bits <= 8:
        shape = (*shape[:-1], shape[-1] * 8 // bits)
    if not shape or min(shape) < 1 or size < 0 or (packed and not 0 < bits <= 8):
        return None
    blocks = [1] * len(shape)
    if node.op != "MatMulNBits" and len(scale.shape) == len(shape):
        blocks = [length if scales == 1 else 1 for length, scales in zip(shape, scale.shape, strict=True)]
    blocks[axis % len(shape)] = size or shape[axis % len(shape)]
    if not packed:
        return Quantised(stored, scale, zero_point, node.name, tuple(blocks))
    if zero_point and zero_point.dtype == "uint8":
        grid = tuple(-(-length // block) for length, block in zip(shape, blocks, strict=True))
        zero_point = unpacked(zero_point, grid, bits)
    integers = unpacked(stored, shape, bits)
    return Quantised(stored, scale, zero_point, node.name, tuple(blocks), integers, 2 ** (bits - 1))


def _quantised(scope: _Scope, node: Node, operand: Operand, scale: Tensor) -> Quantised | None:
    stored, moves = scope.stored(_input(node, operand.data))
    names = (_input(node, operand.zero_point), _input(node, operand.factor))
    zero_point, factor = map(scope.parameter, names)
    if stored is None or (names[0] and not zero_point) or (names[1] and not factor):
        return None
    if node.op in _BLOCKED:
        return None if moves else _in_blocks(node, stored, scale, zero_point)
    rounded_to = None
    if node.op == "QuantizeLinear":
        # What is gathered or sliced from a float table, and then quantised, is an activation.
        if any(move.op in ("Gather", "Slice") for move in moves):
            return None
        rounded_to = (
            zero_point.dtype if zero_point else DTYPE_OF.get(_number(node, "output_dtype", 0), "uint8")
        )
    if (blocks := _moved(node, operand, stored, scale, moves)) is None:
        return None
    layer = next((move for move in moves if move.op == "Gather"), None) or scope.layer(node)
    return Quantised(stored, scale, zero_point, layer.name, blocks, factor=factor, rounded_to=rounded_to)


def _bias_scales(scope: _Scope, node: Node) -> BiasScales | None:
    plain = node.op == "Gemm" and node.setting("alpha", 1) == node.setting("beta", 1) == 1
    if not (plain or node.op in ("Conv", "ConvTranspose")) or len(node.inputs) < 3:
        return None
    sources = [source for name in node.inputs[:3] if (source := scope.made_by(name, "DequantizeLinear"))]
    scales = [scale for source in sources if (scale := scope.parameter(_input(source, 1)))]
    if len(scales) < 3:
        return None
    weight, bias = (_quantised(scope, sources[slot], Operand(0, 1, 2), scales[slot]) for slot in (1, 2))
    if weight is None or bias is None or bias.dtype != "int32":
        return None
    return BiasScales(scales[2], scales[0], replace(weight, node=node.name))


def _scopes(graph: Graph, outer: MutableMapping[str, Tensor | Node | None]) -> Iterator[tuple[_Scope, Node]]:
    scope = _Scope(graph, outer)
    for node in graph.nodes:
        yield scope, node
        for inner in node.graphs:
            yield from _scopes(inner, scope.sources)


def find_quantisation(model: Model) -> Quantisation:
    ops = {node.op for graph in model.graphs() for node in graph.nodes}
    if not any(op in _OPERANDS or op.startswith("QLinear") for op in ops):
        return Quantisation()
    weights: dict[Tensor, Quantised] = {}
    parameters: set[Tensor | None] = set()
    activations: list[Scaled] = []
    biases: list[BiasScales] = []
    for graph in filter(None, (model.graph, *model.functions)):
        for scope, node in _scopes(graph, {}):
            for operand in _operands(node):
                if operand.scale is None:
                    scale = scope.later_scale(node, operand.data)
                else:
                    scale = scope.parameter(_input(node, operand.scale))
                parameters |= {scale, scope.parameter(_input(node, operand.zero_point))}
                if scale and (found := _quantised(scope, node, operand, scale)):
                    weights.setdefault(found.stored, found)
                elif scale and not operand.factor and not scope.stored(_input(node, operand.data))[0]:
                    activations.append(Scaled(scale, node.name))
            if node.op.startswith("QLinear") or node.op == "QGemm":
                slot = _RESULT_SCALES.get(node.op, 3 * min(len(_operands(node)), 2))
                parameters |= {scope.parameter(_input(node, slot + step)) for step in (0, 1)}
                if scale := scope.parameter(_input(node, slot)):
                    activations.append(Scaled(scale, node.name))
            if bias := _bias_scales(scope, node):
                biases.append(bias)
    only = frozenset(tensor for tensor in parameters if tensor and tensor not in weights)
    return Quantisation(tuple(weights.values()), only, tuple(activations), tuple(biases))
