"""Types of `pnnx.Expression`: arithmetic on tensors, `add(@0,mul(@1,2))`, or on sizes, `[size(@0,0),-1]`."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

from parsers.model import Type
from parsers.pnnx.call import LARGEST, Call, Unknown, axis_of, shape_of

_Term: TypeAlias = "Type | int | float | None"
"""A tensor or a list; a number; or a number that is not known."""

_TOKEN = re.compile(r"[^(),\[\]]+\(?|[\[\])]")
_ARITHMETIC: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "neg": operator.neg,
    "abs": abs,
    "int": int,
    "trunc": int,
    "floor": math.floor,
    "ceil": math.ceil,
    "max": max,
    "min": min,
}


def expression(call: Call) -> list[Type]:
    open_calls: list[tuple[str, list[_Term]]] = [("", [])]
    for token in _TOKEN.findall(str(call.node.setting("expr"))):
        if token.endswith(("(", "[")):
            open_calls.append((token.rstrip("("), []))
        elif token not in ")]":
            open_calls[-1][1].append(_leaf(call, token))
        elif len(open_calls) > 1:
            term = _apply(call, *open_calls.pop())
            open_calls[-1][1].append(term)
    if len(open_calls) != 1 or len(open_calls[0][1]) != 1:
        raise Unknown
    (result,) = open_calls[0][1]
    return [result if isinstance(result, Type) else Type(None, (), (_whole(result),))]


def _whole(term: _Term) -> int | None:
    return term if isinstance(term, int) and abs(term) < LARGEST else None


def _leaf(call: Call, token: str) -> _Term:
    try:
        if not token.startswith("@"):
            return int(token) if token.lstrip("-").isdigit() else float(token)
        value = call.at(abs(int(token[1:])))
    except ValueError:
        return None
    if value.shape == () and value.content:
        return value.content[0] if isinstance(value.content[0], int) else None
    return value


def _apply(call: Call, function: str, terms: Sequence[_Term]) -> _Term:
    if function == "[":
        return Type("int64", (len(terms),), tuple(_whole(_number(term)) for term in terms))
    if function == "size":
        return _size(terms)
    if function == "int":
        terms = [_number(term) for term in terms]
    if tensors := [term for term in terms if isinstance(term, Type)]:
        dtype = tensors[0].dtype
        kept = "float" in (dtype or "") and "." not in function and all(t.dtype == dtype for t in tensors)
        return Type(dtype if kept else None, call.broadcast(map(shape_of, tensors)))
    if function not in _ARITHMETIC or None in terms:
        return None
    try:
        number = _ARITHMETIC[function](*terms)
    except (ArithmeticError, TypeError, ValueError):
        return None
    return number if abs(number) < LARGEST else None


def _number(term: _Term) -> _Term:
    """A tensor in the place of a number is a number that only running the model gives."""
    return None if isinstance(term, Type) else term


def _size(terms: Sequence[_Term]) -> _Term:
    match terms:
        case [Type(shape=tuple(shape))]:
            return Type("int64", (len(shape),), shape)
        case [Type(shape=tuple(shape)), int(axis)]:
            size = shape[axis_of(axis, len(shape))]
            return size if isinstance(size, int) else None
        case [_]:
            raise Unknown
    return None
