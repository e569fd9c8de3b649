"""Shape arithmetic: the elements of small values, of which some may be symbols or unknown."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from parsers.limits import MAX_CONTENT
from parsers.model import RULE_ERRORS, UNKNOWN, Node, Type
from parsers.onnx.tensors import CONTENT_DTYPES
from parsers.operators.dims import all_known, product, quotient

Array = NDArray[np.object_]
Arrays = Sequence[Array]
_Rule = Callable[[Node, Arrays], Any]
_FLOATS = ("float32", "float64")


class Fact(NamedTuple):
    """What is known of a value."""

    type: Type = UNKNOWN
    floats: bytes | None = None
    """The data of a small floating-point value, which `Type.content` cannot hold. Few are ever decoded."""
    folded: bool = False
    """Its elements were worked out here, so the runtime may not know them when it loads the model."""

    @property
    def elements(self) -> tuple[Any, ...] | None:
        if self.floats is None:
            return self.type.content
        return tuple(np.frombuffer(self.floats, self.type.dtype).tolist())


NOTHING = Fact()


def _is_number(element: object) -> bool:
    return isinstance(element, int | float)


def _each(function: Callable[..., Any], count: int) -> _Rule:
    vectorised = np.frompyfunc(function, count, 1)
    return lambda node, arrays: vectorised(*arrays)


def _numeric(function: Callable[..., Any], count: int, neutral: int | None = None) -> _Rule:
    def apply(*elements: Any) -> Any:
        if all(map(_is_number, elements)):
            return function(*elements)
        return elements[0] if neutral is not None and elements[-1] == neutral else None

    return _each(apply, count)


def _divide(a: Any, b: Any) -> Any:
    return a / b if isinstance(a, float) else quotient(a, b)


def _equal(a: Any, b: Any) -> bool | None:
    if _is_number(a) and _is_number(b):
        return bool(a == b)
    # A symbol is a size, and so never negative.
    negative = any(isinstance(x, str) and _is_number(y) and y < 0 for x, y in ((a, b), (b, a)))
    return False if negative else None


def _choose(condition: Any, a: Any, b: Any) -> Any:
    return (a if condition else b) if _is_number(condition) else None


def _slice(node: Node, arrays: Arrays) -> Any:
    data = arrays[0]
    lists: dict[int, Any] = {slot: array.ravel().tolist() for slot, array in enumerate(arrays) if array.size}
    starts, ends = lists.get(1) or node.setting("starts", ()), lists.get(2) or node.setting("ends", ())
    axes = lists.get(3) or node.setting("axes", ()) or range(len(starts))
    cuts = [slice(None)] * data.ndim
    for start, end, axis, step in zip(starts, ends, axes, lists.get(4) or [1] * len(starts), strict=True):
        cuts[axis] = slice(*map(operator.index, (start, end, step)))
    return data[tuple(cuts)]


def _same(node: Node, arrays: Arrays) -> Array:
    return arrays[0]


_RULES: dict[str, _Rule] = {
    **dict.fromkeys(("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Expand"), _same),
    "Add": _numeric(operator.add, 2, 0),
    "Sub": _numeric(operator.sub, 2, 0),
    "Mul": _numeric(operator.mul, 2, 1),
    "Div": _numeric(_divide, 2, 1),
    "Mod": _numeric(lambda a, b: a % b if a >= 0 and b > 0 else None, 2),
    "Min": _numeric(min, 2),
    "Max": _numeric(max, 2),
    "Less": _numeric(operator.lt, 2),
    "Greater": _numeric(operator.gt, 2),
    "And": _numeric(operator.and_, 2),
    "Or": _numeric(operator.or_, 2),
    "Not": _numeric(operator.not_, 1),
    "Neg": _numeric(operator.neg, 1),
    "Floor": _numeric(math.floor, 1),
    "Ceil": _numeric(math.ceil, 1),
    "Equal": _each(_equal, 2),
    "Where": _each(_choose, 3),
    "Slice": _slice,
    "Concat": lambda node, arrays: np.concatenate(arrays, node.setting("axis", 0)),
    "Transpose": lambda node, arrays: arrays[0].transpose(node.setting("perm", ()) or None),
    "Gather": lambda node, arrays: arrays[0].take(arrays[1].astype(np.int64), node.setting("axis", 0)),
    "ReduceProd": lambda node, arrays: product(arrays[0].ravel().tolist()),
}
_SOURCES = ("Shape", "Size", "ConstantOfShape")
FOLDED = frozenset((*_RULES, *_SOURCES))


def _array(fact: Fact) -> Array:
    shape = all_known(fact.type.shape) or ()
    return np.array(fact.elements or [None] * math.prod(shape), object).reshape(shape)


def _is_small(fact: Fact) -> bool:
    count = product(fact.type.shape)
    return count is not None and 0 <= count <= MAX_CONTENT


def _evaluate(node: Node, inputs: Sequence[Fact], fill: float | None) -> Any:
    shape = inputs[0].type.shape
    if node.op == "ConstantOfShape":
        return fill
    if node.op in _SOURCES:
        if shape is None or node.op == "Size":
            return product(shape)
        return np.array(shape[node.setting("start", 0) : node.setting("end", len(shape))], object)
    present = [fact for name, fact in zip(node.inputs, inputs, strict=True) if name]
    if not all(map(_is_small, present)) or all(fact.elements is None for fact in present):
        return None
    if node.op in ("Min", "Max") and len(inputs) != 2:
        return None
    named = zip(node.inputs, inputs, strict=True)
    return _RULES[node.op](node, [_array(fact) if name else np.empty(0, object) for name, fact in named])


def _as_integer(element: Any, dtype: str) -> int | str | None:
    if dtype == "bool":
        return int(element != 0) if _is_number(element) else None
    if not _is_number(element):
        return element if isinstance(element, str) else None
    return int(element) if abs(element) < 2 ** (31 if dtype == "int32" else 63) else None


def fold(node: Node, inputs: Sequence[Fact], result: Type, fill: float | None) -> Fact:
    """The result with its elements, where they follow from the inputs. `fill` is ConstantOfShape's value."""
    fact = Fact(result)
    if not _is_small(fact) or result.dtype not in (*CONTENT_DTYPES, *_FLOATS):
        return fact
    shape = all_known(result.shape) or ()
    try:
        with np.errstate(all="ignore"):
            array = np.asarray(_evaluate(node, inputs, fill), object)
            stretched = node.op in ("Expand", "ConstantOfShape")
            elements = (np.broadcast_to(array, shape) if stretched else array.reshape(shape)).ravel().tolist()
            if result.dtype in _FLOATS:
                known = all(map(_is_number, elements))
                return Fact(result, np.array(elements, result.dtype).tobytes(), True) if known else fact
    except RULE_ERRORS:
        return fact
    content = tuple(_as_integer(element, result.dtype or "") for element in elements)
    if content and all(element is None for element in content):
        return fact
    return Fact(Type(result.dtype, result.shape, content), folded=True)
