"""One Operator for each layer type: its description, shape rule and cost."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

from parsers.model import PLAIN, Misfit, Node, Operator, Type
from parsers.ncnn.catalogue import INPUT_NAMES, LAYERS
from parsers.ncnn.shapes import channels, layout, products, regions, windows
from parsers.ncnn.shapes.sizes import Call, Rows, Sizes, conflict, text_of

_SHAPES = channels.SHAPES | layout.SHAPES | products.SHAPES | regions.SHAPES | windows.SHAPES
_MACS = products.MACS | windows.MACS
_LARGEST = 2**31 - 1


@cache
def _known(op: str, sound: bool) -> Operator:
    category, doc = LAYERS[op]
    inputs = INPUT_NAMES.get(op, ("input",))
    if not sound:
        return Operator(category, doc, inputs)
    return Operator(category, doc, inputs, _shapes, partial(_macs, op) if op in _MACS else None)


def operator_of(op: str, sound: bool) -> Operator:
    """A layer whose settings are at fault gets no rules: they would only repeat that fault."""
    return _known(op, sound) if op in LAYERS else PLAIN


def _sizes(found: Type) -> Sizes | Rows | None:
    if isinstance(found, Rows):
        return found
    if not found.shape or len(found.shape) > 4:
        return None
    return tuple(size if isinstance(size, int) and size > 0 else None for size in found.shape)


def _call(node: Node, inputs: Sequence[Type]) -> Call:
    found = [_sizes(each) for each in inputs]
    return Call(
        node,
        {attribute.name: attribute.value for attribute in node.attributes},
        [None if isinstance(each, Rows) else each for each in found],
        found[0] if found and isinstance(found[0], Rows) else None,
    )


def _shapes(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    try:
        return _outputs(node, inputs)
    except Misfit as misfit:
        blind = [Type(each.dtype) for each in inputs]
        try:
            misfit.outputs = _outputs(node, blind)
        except Misfit:
            misfit.outputs = ()
        raise


def _outputs(node: Node, inputs: Sequence[Type]) -> list[Type]:
    call = _call(node, inputs)
    dtype = _dtype(call, inputs[0].dtype if inputs else None)
    outputs: list[Type] = []
    for shape in _SHAPES.get(node.op, channels.unchanged)(call):
        if isinstance(shape, Rows):
            outputs.append(Rows(dtype, width=shape.width))
            continue
        if shape and any(size is not None and size < 1 for size in shape):
            raise conflict(call, f"would have the empty output {text_of(shape)}")
        known = shape and tuple(size if size and size <= _LARGEST else None for size in shape)
        outputs.append(Type(dtype, known))
    return outputs


def _dtype(call: Call, given: str | None) -> str | None:
    """The nominal type. The runtime's options may keep float32 blobs in 16 bits."""
    op, s = call.node.op, call.settings
    if op in ("Quantize", "Requantize") or (
        op.startswith("Convolution") and s.get("int8_scale_term", 0) > 100
    ):
        return "int8"
    if op == "Cast":
        return {1: "float32", 2: "float16", 3: "int8", 4: "bfloat16"}.get(s["type_to"])
    return given if LAYERS[op][0] in ("shape", "pooling", "activation") or op == "Noop" else "float32"


def _macs(op: str, node: Node, inputs: Sequence[Type], outputs: Sequence[Type]) -> int | None:
    result = _sizes(outputs[0]) if outputs else None
    return _MACS[op](_call(node, inputs), None if isinstance(result, Rows) else result)
