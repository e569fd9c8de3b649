"""Nodes that must not reach onnx's inference, which is C++ and trusts them."""

from __future__ import annotations

from parsers.limits import MAX_RANK
from parsers.model import Node
from parsers.onnx.rules.operands import Types, integers, operand, product

_SIZE_LISTS = {"Expand": 1, "Reshape": 1, "ConstantOfShape": 0}


def hazard(node: Node, types: Types) -> str | None:
    """Why the node cannot run, as words that follow its name; empty if it may run, but is unsafe to infer."""
    for name in ("strides", "dilations", "kernel_shape"):
        if min(integers(node, name), default=1) < 1:
            return f"has the {name} {list(integers(node, name))}, and each must be at least 1"
    # Inference makes one dimension for each entry that a list of sizes is declared to have.
    sizes = _SIZE_LISTS.get(node.op)
    if sizes is not None and (product(operand(types, sizes).shape) or 0) > MAX_RANK:
        return ""
    # The kernel takes a real signal without its last dimension of 1, which inference insists on.
    if node.op == "STFT" and len(types[0].shape or ()) == 2:
        return ""
    return None
