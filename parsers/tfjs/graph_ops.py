"""What TF.js's 14 graph operators compute, written once for real tensors and for what is known of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from parsers.model import Node, Type
from parsers.tfjs.dims import Size, Sizes, dims, product, typed

V = TypeVar("V")

SOURCES = ("Const", "Placeholder", "PlaceholderWithDefault")
"""Their value is stored or fed. The last falls back on its input."""
# TF.js ignores fake quantisation: it neither clamps nor rounds.
FORWARDING = ("Identity", "StopGradient", "Snapshot", "FakeQuantWithMinMaxVars", "Print")
VARIADIC = ("IdentityN", "ShapeN")
GRAPH_OPS = (*SOURCES, *FORWARDING, *VARIADIC, "Shape", "Size", "Rank", "NoOp")


class Values(Protocol[V]):
    """A kind of value that the operators can work on."""

    def shape(self, value: V) -> Sizes | None: ...

    def make(self, dtype: str, shape: Sizes, content: Sequence[Size] | None) -> V: ...


def apply(op: str, inputs: Sequence[V], values: Values[V]) -> list[V]:
    """The outputs of a node that is neither stored nor fed."""

    def shape_vector(value: V, dtype: str) -> V:
        shape = values.shape(value)
        return values.make(dtype, (None if shape is None else len(shape),), shape)

    def measure(of: Callable[[Sizes], Size]) -> V:
        shape = values.shape(inputs[0])
        return values.make("int32", (), [None if shape is None else of(shape)])

    match op:
        case "IdentityN":
            return list(inputs)
        case "Shape":
            return [shape_vector(inputs[0], "int32")]
        case "ShapeN":
            # TensorFlow gives integers here.
            return [shape_vector(value, "float32") for value in inputs]
        case "Size":
            return [measure(product)]
        case "Rank":
            return [measure(len)]
        case "NoOp":
            return [values.make("float32", (), [1])]
    return [inputs[0]]


class _Types:
    def shape(self, value: Type) -> Sizes | None:
        return dims(value)

    def make(self, dtype: str, shape: Sizes, content: Sequence[Size] | None) -> Type:
        return typed(dtype, shape, content)


def resolve(node: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    """The shape rule of these operators, which carries constants and shapes on to their readers."""
    return apply(node.op, inputs, _Types())
