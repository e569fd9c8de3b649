"""Names and types, between their protobuf form and the graph form."""

from __future__ import annotations

from onnx import TensorShapeProto, TypeProto, helper

from parsers.limits import MAX_RANK
from parsers.model import UNKNOWN, Dim, Type
from parsers.onnx.elements import CODE_OF, DTYPE_OF
from parsers.operators.dims import in_common
from parsers.phrases import shape_text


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
        key = Type(DTYPE_OF.get(proto.map_type.key_type))
        return Type("map", items=(key, type_of(proto.map_type.value_type)))
    return UNKNOWN


def proto_of(type_: Type) -> TypeProto | None:
    """None unless every element type in it is known."""
    if type_.dtype in CODE_OF:
        return helper.make_tensor_type_proto(CODE_OF[type_.dtype], type_.shape)
    if not type_.items or (member := proto_of(type_.items[-1])) is None:
        return None
    if type_.dtype == "map":
        return helper.make_map_type_proto(CODE_OF.get(type_.items[0].dtype or "", 0), member)
    wrap = helper.make_sequence_type_proto if type_.dtype == "sequence" else helper.make_optional_type_proto
    return wrap(member)


def type_text(type_: Type) -> str:
    if type_.items:
        return f"{type_.dtype} of {' to '.join(map(type_text, type_.items))}"
    return (type_.dtype or "unknown") + ("" if type_.shape is None else f" {shape_text(type_.shape)}")


def runtime_type(type_: Type) -> str | None:
    """As the profiles of ONNX Runtime spell it. None unless every element type in it is known."""
    if not type_.items:
        return type_.dtype if type_.dtype in CODE_OF else None
    items = [runtime_type(item) or "" for item in type_.items]
    return f"{'seq' if type_.dtype == 'sequence' else type_.dtype}({','.join(items)})" if all(items) else None


def dtypes_differ(first: Type, second: Type) -> bool:
    if first.dtype is None or second.dtype is None:
        return False
    return first.dtype != second.dtype or any(map(dtypes_differ, first.items or (), second.items or ()))


def either(first: Type, second: Type) -> Type:
    """What holds of a value that has one of two types."""
    items = tuple(map(either, first.items, second.items)) if first.items and second.items else None
    if first.dtype != second.dtype and first.dtype and second.dtype:
        return UNKNOWN
    return Type(first.dtype or second.dtype, in_common((first.shape, second.shape)), items=items)
