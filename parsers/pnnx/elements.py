"""Shapes of operators that work element by element, normalise, or reduce."""

from __future__ import annotations

from parsers.model import Type
from parsers.pnnx.call import Call, Unknown, axis_of, known, put, shape_of

_TORCH_DTYPES = {
    "torch.float": "float32",
    "torch.double": "float64",
    "torch.half": "float16",
    "torch.bfloat16": "bfloat16",
    "torch.long": "int64",
    "torch.int": "int32",
    "torch.short": "int16",
    "torch.int8": "int8",
    "torch.uint8": "uint8",
    "torch.bool": "bool",
}


def _floating(value: Type) -> str | None:
    """The type, if it is one that arithmetic keeps. Integers are promoted in ways that vary by operator."""
    return value.dtype if "float" in (value.dtype or "") else None


def same(call: Call) -> list[Type]:
    return [Type(call.first.dtype, call.first.shape)]


def same_shape(call: Call) -> list[Type]:
    return [Type(None, call.first.shape)]


def cast(call: Call) -> list[Type]:
    dtype = _TORCH_DTYPES.get(str(call.node.setting("dtype"))) if call.has("dtype") else None
    return [Type(dtype, call.first.shape)]


def filled(call: Call) -> list[Type]:
    return [Type(cast(call)[0].dtype, call.sizes("size"))]


def broadcast(dtype: str | None, call: Call) -> list[Type]:
    return [Type(dtype, call.broadcast(map(shape_of, call.inputs)))]


def where(call: Call) -> list[Type]:
    """With only a condition, it returns indices."""
    return broadcast(None, call) if len(call.inputs) > 1 or call.has("other") else []


def gated(call: Call) -> list[Type]:
    axis = call.axis("dim", -1)
    size = known(call.shape()[axis])
    return [call.like(put(call.shape(), axis, size and size // 2))]


def per_channel(spatial: int | None, call: Call) -> list[Type]:
    """The channels are axis 1, or lie before the `spatial` last axes where a batch is optional."""
    axis = 1 if spatial is None else -spatial - 1
    outputs, shape = same(call), call.first.shape or ()
    weight = next((name for name in ("weight", "running_mean") if call.tensor(name).shape), None)
    if -len(shape) <= axis < len(shape):
        if weight:
            call.fit(shape[axis], shape_of(call.tensor(weight))[0], "channels", weight, *outputs)
        elif call.node.op == "nn.GroupNorm" and (channels := known(shape[axis])):
            groups = call.positive("num_groups")
            if channels % groups:
                raise call.conflict(f"cannot divide {channels:,} channels into {groups:,} groups")
    return outputs


def prelu(call: Call) -> list[Type]:
    """One slope serves any number of channels."""
    return same(call) if call.tensor("weight").shape == (1,) else per_channel(None, call)


def layer_norm(call: Call) -> list[Type]:
    outputs = same(call)
    if call.first.shape is not None and call.has("normalized_shape"):
        for given, wanted in zip(call.shape()[::-1], call.sizes("normalized_shape")[::-1], strict=False):
            call.fit(given, wanted, "features", "weight", *outputs)
    return outputs


def reduction(call: Call) -> list[Type]:
    shape, keep = call.shape(), call.flag("keepdim")
    axes = (
        {axis_of(axis, len(shape)) for axis in call.integers("dim")} if call.has("dim") else range(len(shape))
    )
    result = tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes)
    return [Type(None if call.has("dtype") else _floating(call.first), result), Type("int64", result)]


def arg_reduction(call: Call) -> list[Type]:
    return reduction(call)[1:]


def extremum(call: Call) -> list[Type]:
    """torch.max and torch.min compare two tensors, or reduce one."""
    return broadcast(None, call) if len(call.inputs) > 1 and not call.has("dim") else reduction(call)


def topk(call: Call) -> list[Type]:
    shape = put(call.shape(), call.axis("dim", -1), call.sizes("k", length=1)[0])
    return [call.like(shape), Type("int64", shape)]


def size(call: Call) -> list[Type]:
    if not call.has("dim"):
        raise Unknown
    return [Type("int64", (), (call.shape()[call.axis("dim")],))]
