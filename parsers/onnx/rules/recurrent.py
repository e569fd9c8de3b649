"""RNN, GRU and LSTM, and the quantised LSTM, whose weights are stored transposed."""

from __future__ import annotations

from dataclasses import dataclass

from parsers.model import Dim, Node, Type
from parsers.onnx.rules.operands import Types, integer, operand, product, require_shape


@dataclass(frozen=True, slots=True)
class Recurrent:
    gates: int
    transposed: bool = False

    def shapes(self, node: Node, types: Types) -> Types:
        source, recurrence = operand(types, 0), operand(types, 2).shape
        first, second, features = source.shape if source.shape and len(source.shape) == 3 else (None,) * 3
        hidden: Dim = integer(node, "hidden_size", 0) or None
        if hidden is None and recurrence and len(recurrence) == 3:
            hidden = recurrence[1 if self.transposed else 2]
        ways = 2 if node.setting("direction") == "bidirectional" else 1
        if integer(node, "layout", 0):
            every, final = (first, second, ways, hidden), Type(source.dtype, (first, ways, hidden))
            outputs: Types = (Type(source.dtype, every), final, final)
        else:
            final = Type(source.dtype, (ways, second, hidden))
            outputs = (Type(source.dtype, (first, ways, second, hidden)), final, final)
        outputs = outputs[: len(node.outputs)]
        rows = product((self.gates, hidden))
        why = f"{'two directions' if ways == 2 else 'one direction'} and a hidden size of {hidden or '?'}"
        inputs = f", with {features:,} input features" if isinstance(features, int) else ""
        for slot, columns, reason in ((1, features, why + inputs), (2, hidden, why)):
            shape = (ways, columns, rows) if self.transposed else (ways, rows, columns)
            require_shape(node, types, slot, shape, reason, outputs)
        require_shape(node, types, 3, (ways, product((2, rows))), why, outputs)
        require_shape(node, types, 7, (ways, product((3, hidden))), why, outputs)
        return outputs

    def macs(self, node: Node, inputs: Types, outputs: Types) -> int | None:
        source = operand(inputs, 0).shape
        weight, recurrence = product(operand(inputs, 1).shape), product(operand(inputs, 2).shape)
        if not source or weight is None or recurrence is None:
            return None
        return product((*source[:2], weight + recurrence))
