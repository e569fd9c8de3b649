"""Shape and cost rules for the graph operators that compute: element-wise, reductions and matrix products."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence

from parsers.model import Node, Type
from parsers.phrases import shape_text
from parsers.tfjs.dims import (
    Clash,
    Size,
    Sizes,
    axis_of,
    broadcast,
    conflict,
    differ,
    dims,
    either,
    elements,
    known,
    product,
    scalar,
    times,
    typed,
    with_size,
)
from parsers.tfjs.graphdef import dtype_of
from parsers.tfjs.windowed import check_fusion

_ON_INTEGERS: dict[str, Callable[[int, int], Size]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Maximum": max,
    "Minimum": min,
    "FloorDiv": lambda a, b: a // b if b else None,
    "FloorMod": lambda a, b: a % b if b else None,
}
_BATCH_NORM_PARTS = ("scale", "offset", "mean", "variance")
_EQUATION = re.compile(r"([A-Za-z,]+)->([A-Za-z]*)")


def same_shape(_node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    return [typed(inputs[0].dtype, inputs[0].shape)]


def to_float(_node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    return [typed("float32", inputs[0].shape)]


def to_bool(_node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    return [typed("bool", inputs[0].shape)]


def to_complex(_node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    return [typed("complex64", inputs[0].shape)]


def cast(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    dtype = dtype_of(node.setting("DstT"))
    return [typed(dtype, inputs[0].shape, inputs[0].content if dtype == "int32" else None)]


def binary(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    a, b = inputs[:2]
    shape = broadcast(node, dims(a), dims(b), 1, 0)
    dtypes = (a.dtype, b.dtype)
    dtype = next((name for name in ("complex64", "float32") if name in dtypes), a.dtype and b.dtype)
    content = None
    if dtype == "int32" and node.op in _ON_INTEGERS and (left := elements(a)) and (right := elements(b)):
        count = max(len(left), len(right))
        if count == product(shape) and {len(left), len(right)} <= {1, count}:
            pairs = zip(left * (count // len(left)), right * (count // len(right)), strict=True)
            content = [None if x is None or y is None else _ON_INTEGERS[node.op](x, y) for x, y in pairs]
    return [typed(dtype, shape, content)]


def comparison(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    return [typed("bool", broadcast(node, dims(inputs[0]), dims(inputs[1])))]


def select(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    shape = broadcast(node, dims(inputs[1]), dims(inputs[2]))
    return [typed(inputs[1].dtype, broadcast(node, dims(inputs[0]), shape))]


def add_n(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    shapes = [shape for shape in map(dims, inputs) if shape is not None]
    shape = shapes[0] if shapes else None
    for other in shapes[1:]:
        if conflict(shape or (), other):
            raise Clash(node, f"cannot add {shape_text(shape or ())} and {shape_text(other)}")
        shape = either(shape or (), other)
    return [typed(inputs[0].dtype, shape)]


def batch_norm(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    shape = dims(inputs[0])
    if shape and str(node.setting("data_format")).upper() != "NCHW":
        for position, part in enumerate(_BATCH_NORM_PARTS, 1):
            size = product(dims(inputs[position]))
            if len(inputs[position].shape or ()) == 1 and size != 1 and differ(size, shape[-1]):
                reason = f"has a {part} of {size:,} values, but its input has {shape[-1]:,} channels"
                raise Clash(node, reason, position, outputs=[typed("float32", with_size(shape, -1, None))])
    return [typed("float32", shape)]


def reduction(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    value, shape, axes = inputs[0], dims(inputs[0]), known(elements(inputs[1]))
    dtype = "int32" if node.op.startswith("Arg") else "float32" if node.op == "Mean" else value.dtype
    keep = bool(node.setting("keep_dims"))
    if shape is None or axes is None:
        return [typed(dtype, (None,) * len(shape) if keep and shape is not None else None)]
    gone = {axis_of(node, axis, len(shape)) for axis in axes}
    result = [1 if axis in gone else size for axis, size in enumerate(shape) if keep or axis not in gone]
    multiplied = node.op == "Prod" and value.content is not None and len(gone) == len(shape)
    return [typed(dtype, result, [product(elements(value))] if multiplied else None)]


def top_k(_node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    shape = dims(inputs[0])
    shape = with_size(shape, -1, scalar(inputs[1])) if shape else None
    return [typed(inputs[0].dtype, shape), typed("int32", shape)]


def _matrices(node: Node, inputs: Sequence[Type]) -> list[Sizes | None]:
    """Both operands as they are multiplied, after any transposing."""
    flags = ("adj_x", "adj_y") if node.op.startswith("Batch") else ("transpose_a", "transpose_b")
    operands: list[Sizes | None] = []
    for position, flag in enumerate(flags):
        shape = dims(inputs[position])
        if shape is not None and len(shape) < 2:
            raise Clash(node, f"multiplies matrices, but gets {shape_text(shape)}", position)
        operands.append((*shape[:-2], shape[-1], shape[-2]) if shape and node.setting(flag) else shape)
    return operands


def matmul(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    left, right = _matrices(node, inputs)
    if node.op.startswith("Batch") and (left is None or right is None):
        return [Type(inputs[1].dtype)]
    a, b = left or (None, None), right or (None, None)
    shape = (*(broadcast(node, a[:-2], b[:-2], 1, 0) or ()), a[-2], b[-1])
    dtype = inputs[1].dtype or inputs[0].dtype
    if differ(a[-1], b[-2]):
        reason = f"cannot multiply {shape_text(a)} by {shape_text(b)}: {a[-1]:,} columns meet {b[-2]:,} rows"
        raise Clash(node, reason, 1, 0, outputs=[typed(dtype, shape)])
    if node.op == "_FusedMatMul":
        check_fusion(node, inputs, shape, [typed(dtype, with_size(shape, -1, None))])
    return [typed(dtype, shape)]


def matmul_macs(node: Node, inputs: Sequence[Type], outputs: Sequence[Type]) -> Size:
    try:
        a, b = _matrices(node, inputs)
    except Clash:
        return None
    inner = (a[-1] if a else None) or (b[-2] if b else None)
    return times(product(dims(outputs[0])), inner) if outputs else None


def _einsum_axes(node: Node, inputs: Sequence[Type]) -> tuple[dict[str, Size], str] | None:
    """The size of each letter of the equation, and the letters of the result."""
    found = _EQUATION.fullmatch(str(node.setting("equation")).replace(" ", ""))
    if not found or len(terms := found[1].split(",")) != len(inputs):
        return None
    sizes: dict[str, Size] = {}
    for term, value in zip(terms, inputs, strict=True):
        shape = dims(value) or (None,) * len(term)
        if len(shape) != len(term):
            return None
        sizes |= {letter: sizes.get(letter) or size for letter, size in zip(term, shape, strict=True)}
    return sizes, found[2]


def einsum(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    axes = _einsum_axes(node, inputs)
    return [typed(inputs[0].dtype, None if axes is None else [axes[0].get(letter) for letter in axes[1]])]


def einsum_macs(node: Node, inputs: Sequence[Type], _outputs: Sequence[Type]) -> Size:
    if len(inputs) == 1:
        return 0
    axes = _einsum_axes(node, inputs)
    return None if axes is None else product(list(axes[0].values()))


def merge(_node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    """Either input may arrive, so only what all agree on is known. A loop's back edge says nothing yet."""
    dtype = next((value.dtype for value in inputs if value.dtype), None)
    shapes = [shape for shape in map(dims, inputs) if shape is not None]
    if len(shapes) < len(inputs) or len(set(map(len, shapes))) != 1:
        return [Type(dtype)]
    return [typed(dtype, [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)])]


def forward(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    return [inputs[0]] * len(node.outputs)


def loop(_node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    return [Type(value.dtype) for value in inputs]
