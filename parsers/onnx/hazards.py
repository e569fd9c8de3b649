"""Nodes that must not reach onnx's inference, which is C++ and trusts them."""

from __future__ import annotations

from parsers.model import Node
from parsers.onnx.rules.operands import Types, integers


def hazard(node: Node, types: Types) -> str | None:
    """Why the node cannot run, as words that follow its name; empty if it may run, but is unsafe to infer."""
    for name in ("strides", "dilations", "kernel_shape"):
        if min(integers(node, name), default=1) < 1:
            return f"has the {name} {list(integers(node, name))}, and each must be at least 1"
    return None
