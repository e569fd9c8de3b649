"""Layers built from matrix products: linear, recurrent and attention."""

from __future__ import annotations

import math

from parsers.ncnn.blobs import GATES
from parsers.ncnn.settings import equation
from parsers.ncnn.shapes.channels import broadcast
from parsers.ncnn.shapes.sizes import (
    Call,
    Cost,
    Outputs,
    Rows,
    Rule,
    Size,
    Sizes,
    along,
    conflict,
    differ,
    first_known,
    mismatch,
    product,
    text_of,
    total,
)


def _inner_product(call: Call) -> Outputs:
    """A matrix whose rows have the right width is a batch. Anything else is flattened."""
    shape, outputs = call.shape(), call.settings["num_output"]
    inputs = call.settings["weight_data_size"] // outputs
    if not shape:
        if call.rows and inputs % call.rows.width:
            raise mismatch(call, "weight", inputs, call.rows.width, "values")
        return [Rows(width=outputs)]
    if len(shape) == 2 and not differ(shape[1], inputs):
        return [Rows(width=outputs) if shape[1] is None else (shape[0], outputs)]
    known = math.prod(size for size in shape if size)
    if inputs % known or (None not in shape and known != inputs):
        raise mismatch(call, "weight", inputs, known if len(shape) == 1 else text_of(shape), "values")
    return [(outputs,)]


def _inner_product_macs(call: Call, result: Sizes | None) -> Size:
    return product(call.settings["weight_data_size"], *result[:-1]) if result else None


def _matrix(shape: Sizes | None, transposed: bool) -> tuple[Size, Size]:
    """Gemm takes a blob of three axes as c rows of w."""
    rows, columns = along(shape, "c" if shape and len(shape) == 3 else "h"), along(shape, "w")
    return (columns, rows) if transposed else (rows, columns)


def _gemm_sizes(call: Call) -> tuple[Size, Size, Size]:
    s = call.settings
    has_a, has_b = s["constantA"], s["constantB"]
    m, a_k = (s["constantM"], s["constantK"]) if has_a else _matrix(call.shape(0), s["transA"])
    b_k, n = (
        (s["constantK"], s["constantN"]) if has_b else _matrix(call.shape(0 if has_a else 1), s["transB"])
    )
    if not has_a and call.rows and not s["transA"]:
        a_k = call.rows.width
    if a_k and b_k and a_k != b_k:
        if has_a or has_b:
            raise mismatch(call, "A" if has_a else "B", s["constantK"], b_k if has_a else a_k, "values")
        raise conflict(call, f"multiplies rows of {a_k:,} by columns of {b_k:,}")
    return m, n, first_known((a_k, b_k))


def _gemm(call: Call) -> Outputs:
    m, n, _ = _gemm_sizes(call)
    rows, columns = (n, m) if call.settings["output_transpose"] else (m, n)
    return [(rows, 1, columns) if call.settings["output_N1M"] else (rows, columns)]


def _mat_mul_sizes(call: Call) -> tuple[Sizes, Size] | None:
    """The result, and the length of each sum."""
    a, b = call.shape(0), call.shape(1)
    if not a or not b:
        return None
    if len(b) > 1 and call.settings["transB"]:
        b = (*b[:-2], b[-1], b[-2])
    inner = b[-2] if len(b) > 1 else b[0]
    if differ(a[-1], inner):
        raise conflict(call, f"multiplies rows of {a[-1]:,} by columns of {inner:,}")
    rank = max(len(a), len(b))
    stacks = zip(*(((1,) * rank + shape)[-rank:-2] for shape in (a, b)), strict=True)
    shape = (*(broadcast(call, *pair) for pair in stacks), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))
    return shape or (1,), first_known((a[-1], inner))


def _mat_mul(call: Call) -> Outputs:
    sizes = _mat_mul_sizes(call)
    return [sizes[0]] if sizes else []


def _mat_mul_macs(call: Call, _: Sizes | None) -> Size:
    sizes = _mat_mul_sizes(call)
    return product(*sizes[0], sizes[1]) if sizes else None


def _indices(call: Call) -> tuple[dict[str, Size], str]:
    """The size of each index of an Einsum, and the indices of its result."""
    operands, _, result = equation(call.settings["equation"]).partition("->")
    sizes: dict[str, Size] = dict.fromkeys(operands.replace(",", ""))
    for indices, shape in zip(operands.split(","), call.shapes, strict=True):
        if shape and len(shape) != len(indices):
            raise conflict(call, f"has the operand {indices!r} for a blob of {len(shape)} axes")
        for index, size in zip(indices, shape or (), strict=False):
            if differ(sizes[index], size):
                raise conflict(call, f"is given both {sizes[index]:,} and {size:,} for the index {index}")
            sizes[index] = first_known((sizes[index], size))
    return sizes, result


def _einsum(call: Call) -> Outputs:
    sizes, result = _indices(call)
    return [tuple(sizes[index] for index in result) or (1,)]


def _einsum_macs(call: Call, _: Sizes | None) -> Size:
    factors = len(call.shapes) - 1
    return product(factors, *_indices(call)[0].values()) if factors else 0


def _width(call: Call, index: int) -> Size:
    return call.rows.width if call.rows and index == 0 else along(call.shape(index), "w")


def _recurrent(call: Call) -> Outputs:
    s, stored, width = call.settings, call.weight("weight_xc"), _width(call, 0)
    if stored and width and width != stored[2]:
        raise mismatch(call, "weight_xc", stored[2], width, "features")
    directions, outputs = 2 if s["direction"] == 2 else 1, s["num_output"]
    states = [(directions, outputs), (directions, s.get("hidden_size"))]
    return [(along(call.shape(), "h"), directions * outputs), *states]


def _recurrent_macs(call: Call, _: Sizes | None) -> Size:
    matrices = (call.weight(use) for use in ("weight_xc", "weight_hc", "weight_hr"))
    return product(along(call.shape(), "h"), sum(math.prod(shape) for shape in matrices if shape))


def _attention_inputs(call: Call) -> dict[str, tuple[int, int]]:
    """For q, k and v: the input that it is, and the width that it must have. Masks and caches come last."""
    s = call.settings
    last = max(0, len(call.shapes) - 1 - bool(s["attn_mask"]) - 2 * bool(s["kv_cache"]))
    query = s["weight_data_size"] // s["embed_dim"]
    return {"q": (0, query), "k": (min(1, last), s["kdim"]), "v": (min(2, last), s["vdim"])}


def _attention(call: Call) -> Outputs:
    inputs = _attention_inputs(call)
    for name, (index, needed) in inputs.items():
        if (width := _width(call, index)) and width != needed:
            raise mismatch(call, f"{name}_weight", needed, width, "features")
    return [(along(call.shape(), "h"), inputs["q"][1])]


def _attention_macs(call: Call, _: Sizes | None) -> Size:
    if call.settings["kv_cache"]:
        return None
    (queries, q), (keys, k), (values, v) = (
        (along(call.shape(index), "h"), width) for index, width in _attention_inputs(call).values()
    )
    per_feature = total(
        product(2, queries, q), product(keys, k), product(values, v), product(2, queries, keys)
    )
    return product(call.settings["embed_dim"], per_feature)


def _sdpa(call: Call) -> Outputs:
    query, key, value = call.shapes[:3]
    if differ(along(query, "w"), along(key, "w")) or differ(along(key, "h"), along(value, "h")):
        raise conflict(call, "needs queries as wide as its keys, and as many keys as values")
    return [(along(query, "c"), along(query, "h"), along(value, "w"))]


def _sdpa_macs(call: Call, _: Sizes | None) -> Size:
    query, key, value = call.shapes[:3]
    if call.settings["kv_cache"]:
        return None
    pairs = product(along(query, "c"), along(query, "h"), along(key, "h"))
    return product(pairs, total(along(query, "w"), along(value, "w")))


SHAPES: dict[str, Rule] = {
    **dict.fromkeys(GATES, _recurrent),
    "Einsum": _einsum,
    "Embed": lambda call: [(along(call.shape(), "w"), call.settings["num_output"])],
    "Gemm": _gemm,
    "InnerProduct": _inner_product,
    "MatMul": _mat_mul,
    "MultiHeadAttention": _attention,
    "SDPA": _sdpa,
}
MACS: dict[str, Cost] = {
    **dict.fromkeys(GATES, _recurrent_macs),
    "Einsum": _einsum_macs,
    "Embed": lambda call, result: 0,
    "Gemm": lambda call, result: product(*_gemm_sizes(call)),
    "InnerProduct": _inner_product_macs,
    "MatMul": _mat_mul_macs,
    "MultiHeadAttention": _attention_macs,
    "RotaryEmbed": lambda call, result: 0,
    "SDPA": _sdpa_macs,
}
