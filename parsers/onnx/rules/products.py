"""Matrix products with their fused and quantised variants, recurrent layers, attention, and Mod."""

from __future__ import annotations

from dataclasses import dataclass

from parsers.model import UNKNOWN, Dim, Misfit, Result, Shape
from parsers.onnx.rules.call import OnnxCall
from parsers.operators import products
from parsers.operators.call import macs_per_output, result_of
from parsers.operators.dims import best_known, differ, plus, product, quotient, times
from parsers.operators.products import attention_macs, matmul, matrices_macs, transposed
from parsers.phrases import shape_text
from parsers.problems import RuleId


def _oriented(call: OnnxCall, slot: int, side: str) -> Shape | None:
    shape = call.operand(slot).shape
    if shape and len(shape) > 1 and call.flag(f"transBatch{side}"):
        shape = (*shape[1:-1], shape[0], shape[-1])
    return transposed(shape) if call.flag(f"trans{side}") else shape


@dataclass(frozen=True, slots=True)
class Product:
    """Where one kind of matrix product keeps its operands."""

    weight: int = 1
    bias: int | None = None
    per_column: tuple[int, ...] = ()
    """The scale and zero point of the weight."""
    result: int | str = 0
    """The type of the result, or the input that has it."""
    matrices: bool = False
    """Both operands have two dimensions."""

    def __call__(self, call: OnnxCall) -> Result:
        if isinstance(self.result, str):
            call = call.making(self.result)
        elif self.result:
            call = call.making(call.operand(self.result).dtype if call.given(self.result) else "float32")
        left, right = _oriented(call, 0, "A"), _oriented(call, self.weight, "B")
        if self.matrices:
            left, right = left or (None, None), right or (None, None)
        if not left or not right or (self.matrices and len(left) + len(right) != 4):
            inner = best_known((left[-1] if left else None, right[-2:][0] if right else None))
            return result_of(call.like(None), macs=macs_per_output(call, UNKNOWN, inner))
        try:
            result = matmul(call, 0, self.weight, shapes=(left, right), bias=self.bias)
        except Misfit as misfit:
            if len(right) > 2 and misfit.tensor == call.tensor_name(self.weight):
                # A stack of matrices is rarely a weight, so neither operand is blamed.
                misfit.rule, misfit.tensor = RuleId.SHAPE_CONFLICT, None
            raise
        call.require_one_or_each(self.per_column, right[-1] if len(right) > 1 else None, result)
        return result


def packed_product(call: OnnxCall) -> Result:
    """MatMulNBits and MatMulBnb4, whose weight is a blob that the attributes K and N describe."""
    source = call.operand().shape
    inner, columns, block = (call.integer(name, 0) for name in ("K", "N", "block_size"))
    macs = times(*source[:-1], inner, columns) if source else None
    if min(inner, columns, block) < 1:
        return result_of(call.like(None), macs=macs)
    if not call.integer("transB", 1):
        inner, columns = columns, inner
    result = result_of(call.like((*source[:-1], columns) if source else None), macs=macs)
    call.require_size(1, inner, source[-1] if source else None, "feature", result)
    bits = call.integer("bits", 4)
    if call.node.op == "MatMulBnb4":
        needs = {1: -(-inner * columns // 2), 2: -(-inner * columns // block)}
    else:
        blocks = columns * -(-inner // block)
        needs = {1: blocks * -(-block * bits // 8), 2: blocks, 5: columns}
    for slot, count in needs.items():
        if differ(product(call.operand(slot).shape), count) and not call.flag("weight_prepacked"):
            layout = f"{columns:,} by {inner:,} weights of {bits} bits in blocks of {block:,}"
            raise call.wrong_weight(slot, f"needs {count:,} elements for {layout}", result)
    return result


def integer_modulo(call: OnnxCall) -> Result:
    """Mod before opset 28."""
    dtype = call.operand().dtype or call.operand(1).dtype or ""
    if "float" in dtype and not call.flag("fmod"):
        raise call.invalid(f"is given {dtype}, which needs fmod=1 before opset 28")
    return Result()


def einsum(call: OnnxCall) -> Result:
    """The shape is left to inference, which knows how ONNX orders an implicit output."""
    return Result(macs=products.einsum(call, call.setting("equation"), call.inputs).macs)


def recurrent(call: OnnxCall, gates: int) -> Result:
    """RNN, GRU and LSTM, and the quantised LSTM, whose weights are stored transposed."""
    source, recurrence = call.operand().shape, call.operand(2).shape
    swapped = call.node.op == "DynamicQuantizeLSTM"
    first, second, features = source if source and len(source) == 3 else (None,) * 3
    hidden: Dim = call.integer("hidden_size", 0) or None
    if hidden is None and recurrence and len(recurrence) == 3:
        hidden = recurrence[1 if swapped else 2]
    ways = 2 if call.setting("direction") == "bidirectional" else 1
    every: Shape = (first, ways, second, hidden)
    final: Shape = (ways, second, hidden)
    if call.flag("layout"):
        every, final = (first, second, ways, hidden), (first, ways, hidden)
    outputs = tuple(map(call.like, (every, final, final)))[: len(call.node.outputs)]
    result = Result(
        outputs, matrices_macs(source[:2] if source else None, (call.operand(1).shape, recurrence))
    )
    rows = times(gates, hidden)
    why = f"{'two directions' if ways == 2 else 'one direction'} and a hidden size of {hidden or '?'}"
    inputs = f", with {features:,} input features" if isinstance(features, int) else ""
    for slot, columns, reason in ((1, features, why + inputs), (2, hidden, why)):
        call.require_shape(slot, (ways, columns, rows) if swapped else (ways, rows, columns), reason, result)
    call.require_shape(3, (ways, times(2, rows)), why, result)
    call.require_shape(7, (ways, times(3, hidden)), why, result)
    return result


def _with_past(call: OnnxCall, length: Dim, slot: int) -> int | None:
    """The number of keys: the new ones and those in a cache, whose length is its last size but one."""
    shape = call.operand(slot).shape
    return plus(length, (shape[-2] if shape and len(shape) > 1 else None) if call.given(slot) else 0)


def attention(call: OnnxCall) -> Result:
    """The cost of an operator that is given queries, keys and values."""
    query, key, output = call.shape(0, 1), call.shape(1), call.output_shape(UNKNOWN)
    if not output or len(key) not in (3, 4):
        return Result()
    keys = _with_past(call, key[-2], 4 if call.node.op == "Attention" else 6)
    return Result(macs=attention_macs(query[:-1], keys, query[-1], output[-1]))


def projected_attention(call: OnnxCall) -> Result:
    """com.microsoft's Attention and QAttention, which hold the three projections in one weight."""
    quantised = call.node.op == "QAttention"
    call = call.making(call.operand(2 if quantised else 0).dtype)
    source, weight = call.operand().shape, call.operand(1).shape
    if source is not None and len(source) != 3:
        raise call.conflict(f"needs an input of rank 3, but {call.label(0)} is {shape_text(source)}")
    if not source or not weight or len(weight) != 2:
        return result_of(call.like(None))
    values = (call.numbers("qkv_hidden_sizes") or (quotient(weight[1], 3),))[-1]
    keys, queries = _with_past(call, source[1], 8 if quantised else 4), source[:2]
    key_width = quotient(plus(weight[1], times(-1, values)), 2)
    macs = plus(matrices_macs(queries, [weight]), attention_macs(queries, keys, key_width, values))
    result = result_of(call.like((*queries, values)), macs=macs)
    call.require_size(1, weight[0], source[2], "feature", result)
    call.require_shape(2, weight[1:], f"the columns of {call.label(1)}", result)
    return result
