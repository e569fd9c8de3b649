"""Names and types, between their protobuf form and the graph form."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorShapeProto, TypeProto

from parsers.limits import MAX_RANK
from parsers.model import UNKNOWN, Dim, Type
from parsers.onnx.elements import CODE_OF, DTYPE_OF

CONTAINERS = ("sequence", "optional", "map")
"""As a `dtype`, these have the types of their members in `items`."""


def text(name: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8, and the runtime accepts those."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def _dim(dim: TensorShapeProto.Dimension, negative: bool) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if negative or dim.dim_value >= 0 else None
    return text(dim.dim_param) or None


def type_of(proto: TypeProto, negative: bool = False) -> Type:
    """Some exporters write -1 for a dynamic size, so `negative` sizes are kept only on request."""
    kind = proto.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        tensor = proto.tensor_type if kind == "tensor_type" else proto.sparse_tensor_type
        shaped = tensor.HasField("shape") and len(tensor.shape.dim) <= MAX_RANK
        shape = tuple(_dim(dim, negative) for dim in tensor.shape.dim) if shaped else None
        return Type(DTYPE_OF.get(tensor.elem_type), shape)
    if kind == "sequence_type":
        return Type("sequence", items=(type_of(proto.sequence_type.elem_type),))
    if kind == "optional_type":
        return Type("optional", items=(type_of(proto.optional_type.elem_type),))
    if kind == "map_type":
        return Type(
            "map", items=(Type(DTYPE_OF.get(proto.map_type.key_type)), type_of(proto.map_type.value_type))
        )
    return UNKNOWN


def proto_of(type_: Type) -> TypeProto | None:
    """None unless every element type in it is known."""
    proto = TypeProto()
    if type_.dtype in CODE_OF:
        proto.tensor_type.elem_type = CODE_OF[type_.dtype]
        if type_.shape is not None:
            proto.tensor_type.shape.SetInParent()
        for size in type_.shape or ():
            dim = proto.tensor_type.shape.dim.add()
            if isinstance(size, int):
                dim.dim_value = size
            elif size:
                dim.dim_param = size
        return proto
    if not type_.items or (member := proto_of(type_.items[-1])) is None:
        return None
    if type_.dtype == "map":
        proto.map_type.key_type = CODE_OF.get(type_.items[0].dtype or "", 0)
        proto.map_type.value_type.CopyFrom(member)
    else:
        (proto.sequence_type if type_.dtype == "sequence" else proto.optional_type).elem_type.CopyFrom(member)
    return proto


def show_shape(shape: Sequence[Dim]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def show(type_: Type) -> str:
    if type_.items:
        return f"{type_.dtype} of {' to '.join(map(show, type_.items))}"
    return (type_.dtype or "unknown") + ("" if type_.shape is None else f" {show_shape(type_.shape)}")


def differ(first: Dim, second: Dim) -> bool:
    """Whether two sizes are known to differ."""
    return isinstance(first, int) and isinstance(second, int) and first != second


def shapes_differ(first: Sequence[Dim] | None, second: Sequence[Dim] | None) -> bool:
    if first is None or second is None:
        return False
    return len(first) != len(second) or any(map(differ, first, second))


def dtypes_differ(first: Type, second: Type) -> bool:
    if first.dtype is None or second.dtype is None:
        return False
    return first.dtype != second.dtype or any(map(dtypes_differ, first.items or (), second.items or ()))


def filled(known: Type, other: Type) -> Type:
    """`known`, with what it lacks taken from `other`."""
    shape = known.shape
    if shape is None:
        shape = other.shape
    elif other.shape is not None and len(shape) == len(other.shape):
        shape = tuple(
            a if isinstance(a, int) or not (a is None or isinstance(b, int)) else b
            for a, b in zip(shape, other.shape, strict=True)
        )
    return Type(known.dtype or other.dtype, shape, known.content, known.items or other.items)


def either(first: Type, second: Type) -> Type:
    """What holds of a value that has one of two types."""
    shape = None
    if first.shape is not None and second.shape is not None and len(first.shape) == len(second.shape):
        shape = tuple(a if a == b else None for a, b in zip(first.shape, second.shape, strict=True))
    items = tuple(map(either, first.items, second.items)) if first.items and second.items else None
    if first.dtype != second.dtype and first.dtype and second.dtype:
        return UNKNOWN
    return Type(first.dtype or second.dtype, shape, items=items)
