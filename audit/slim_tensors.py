"""Tensor entries with only some of their fields. A whole entry takes ten times the memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, cast

from audit.report import TensorEntry

_REPEATED = {"dtype", "shape", "count", "bytes", "role", "encoding", "graph", "file", "part"}
"""Many tensors have the same value in these fields, so they share one object."""


@cache
def _record(fields: tuple[str, ...]) -> type:
    read = object.__getattribute__
    return type("SlimTensor", (), {"__slots__": fields, "__getitem__": read, "get": read})


def slim_tensors(tensors: Iterable[Mapping[str, Any]], fields: Iterable[str]) -> list[TensorEntry]:
    """Each answers `tensor[field]` and `tensor.get(field)`, with None for a field that its entry lacks.

    It is no dict. A field that was left out raises AttributeError, so that it cannot pass for a null.
    """
    names = tuple(dict.fromkeys(fields))
    record, slim = _record(names), []
    shared: dict[object, object] = {}
    for tensor in tensors:
        slim.append(kept := record())
        for name in names:
            value = tensor.get(name)
            if name in _REPEATED:
                value = shared.setdefault(tuple(value) if isinstance(value, list) else value, value)
            setattr(kept, name, value)
    return cast(list[TensorEntry], slim)
