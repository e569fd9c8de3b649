"""Makes the shape and cost rules of one layer from its class, its settings and its stored weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from parsers.model import Node, Operator, Type
from parsers.tfjs.binding import Bound
from parsers.tfjs.dims import Size, dims, plus, product, times, typed
from parsers.tfjs.keras import MODELS, Layer
from parsers.tfjs.layer_classes import CLASSES, LayerClass
from parsers.tfjs.layer_rules import Shapes, misfit


def layer_operator(layer: Layer, bound: Bound) -> Operator:
    kind = CLASSES.get(layer.kind)
    if kind is None or not bound.sound:
        return Operator(
            kind.category if kind else "other", macs=(lambda *_: None) if kind and kind.places else None
        )
    macs = partial(_macs, layer, kind, bound) if kind.places else None
    return Operator(kind.category, shapes=partial(_shapes, layer, kind, bound), macs=macs)


def glue_operator(layer: Layer, rule: Callable[[Layer, Shapes], Shapes]) -> Operator:
    """For a node that only leads values into or out of a nested model."""
    return Operator("control", shapes=partial(_shapes, layer, LayerClass("control", rule), Bound()))


def _shapes(
    layer: Layer, kind: LayerClass, bound: Bound, _node: Node, inputs: Sequence[Type]
) -> Sequence[Type]:
    if not inputs:
        return ()
    given = [dims(value) for value in inputs]
    outputs = kind.shapes(layer, given)
    if layer.kind in MODELS:
        return [typed(value.dtype, shape) for value, shape in zip(inputs, outputs, strict=False)]
    for name, needed in kind.weights(layer, given[0]).items():
        weight = bound.weights.get(name)
        if (
            weight
            and not weight.fault
            and (fault := misfit(layer, weight.name, weight.tensor.shape, needed, given[0]))
        ):
            raise fault
    dtype = (
        inputs[0].dtype if kind.category in ("shape", "other") or layer.kind == "InputLayer" else "float32"
    )
    return [typed(dtype, shape) for shape in outputs]


def _macs(
    layer: Layer, kind: LayerClass, bound: Bound, _node: Node, inputs: Sequence[Type], outputs: Sequence[Type]
) -> Size:
    """Each element of each kernel is used once at each place."""
    if not inputs or not outputs or kind.places is None:
        return None
    given = [dims(value) for value in inputs]
    kernels = [
        bound.weights[name].tensor.count if name in bound.weights else product(needed)
        for name, needed in kind.weights(layer, given[0]).items()
        if name.endswith("kernel")
    ]
    return times(
        kind.places(layer, given, [dims(value) for value in outputs]), plus(*kernels) if kernels else 1
    )
