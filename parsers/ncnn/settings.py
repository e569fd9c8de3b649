"""Gives a record's numbered items their names, types and defaults."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from parsers.model import Attribute
from parsers.ncnn.fields import ENUMERATIONS, FIELDS, FIRST_VALUE
from parsers.ncnn.records import Item, Record

Settings: TypeAlias = Mapping[str, Any]
"""Every field of a layer's type, by name."""

HINTS_ID = 30
MASK_ID = 31

_FIELD = re.compile(r"(!?)(\d+):(\w+)(?:=([^@ ]+))?(?:@(\w+))?")
_EMPTY: dict[str, Item] = {"ints": (), "floats": (), "text": ""}
_KINDS = {
    "int": "an integer",
    "float": "a number",
    "ints": "an array of integers",
    "floats": "an array",
    "text": "a string",
}
_FEATURES = ("fp16 arithmetic", "fp16 storage", "bf16", "int8", "GPU", "sgemm", "winograd", "threads")


class Field(NamedTuple):
    id: int
    name: str
    kind: str
    default: Item | Callable[[Settings], Item]
    labels: Mapping[int, str] = {}
    enforced: bool = False


class Resolved(NamedTuple):
    settings: Settings
    attributes: tuple[Attribute, ...]
    refused: list[str]
    """Items of a type for which the runtime refuses the graph."""
    ignored: list[str]
    """Items of a type for which the runtime silently keeps the default."""


def head_scale(settings: Settings) -> float:
    size = settings["embed_dim"] // settings["num_heads"] if settings["num_heads"] else 0
    return float(size**-0.5) if size > 0 else 0.0


_DERIVED: dict[str, tuple[str, Callable[[Settings], Item]]] = {
    "head_scale": ("float", head_scale),
    "quarter_n_fft": ("int", lambda settings: settings["n_fft"] // 4),
}
_SHARED = (Field(HINTS_ID, "shape_hints", "ints", ()), Field(MASK_ID, "feature_mask", "int", 0))


def fields_of(op: str) -> tuple[Field, ...]:
    return _parse_fields(FIELDS.get(op, ""))


@cache
def _parse_fields(text: str) -> tuple[Field, ...]:
    return tuple(
        Field(int(number), name, *_default(default), _labels(enumeration), bool(enforced))
        for enforced, number, name, default, enumeration in _FIELD.findall(text)
    )


def _default(text: str) -> tuple[str, Item | Callable[[Settings], Item]]:
    if text in _EMPTY:
        return text, _EMPTY[text]
    if text in _DERIVED:
        return _DERIVED[text]
    if text[:1].isalpha():
        return "int", lambda settings: settings[text]
    return ("float", float(text)) if "." in text else ("int", int(text or 0))


def _labels(enumeration: str) -> dict[int, str]:
    names = ENUMERATIONS.get(enumeration, "").split(", ")
    return {value: name for value, name in enumerate(names, FIRST_VALUE.get(enumeration, 0)) if name}


def resolve(record: Record, binary: bool) -> Resolved:
    settings: dict[str, Item] = {}
    attributes: list[Attribute] = []
    refused: list[str] = []
    ignored: list[str] = []
    items = dict(record.items)
    for field in (*fields_of(record.op), *_SHARED):
        default = field.default(settings) if callable(field.default) else field.default
        stored = items.pop(field.id, None)
        value = default if stored is None else _typed(stored, field.kind, binary)
        if value is None:
            value = default
            problem = f"{field.name} (id {field.id}) must be {_KINDS[field.kind]}, but is {str(stored)[:40]}"
            if field.kind in ("ints", "floats") or field.id == MASK_ID:
                refused.append(problem)
            elif stored != default:
                ignored.append(f"{problem}, so the runtime silently uses {default!r}")
        settings[field.name] = value
        if stored is not None or field.id < HINTS_ID:
            attributes.append(Attribute(field.name, value, value == default, _label(field, value)))
    attributes += (Attribute(str(number), value) for number, value in sorted(items.items()))
    return Resolved(settings, tuple(attributes), refused, ignored)


def _typed(stored: Item, kind: str, binary: bool) -> Item | None:
    """The stored value as the field's type; None if it cannot serve as that."""
    as_float: Callable[[Any], float] = _word_as_float if binary else float
    if isinstance(stored, tuple):
        if kind == "floats":
            return tuple(map(as_float, stored))
        return stored if kind == "ints" and all(isinstance(element, int) for element in stored) else None
    if isinstance(stored, str):
        return stored if kind == "text" else None
    if kind == "float":
        return as_float(stored)
    return stored if kind == "int" and isinstance(stored, int) else None


def _word_as_float(word: int) -> float:
    """The shortest decimal that gives these bits, as a text graph would show it."""
    return float(str(np.float32(struct.unpack("<f", struct.pack("<i", word))[0])))


def _label(field: Field, value: Item) -> str | None:
    if field.name == "equation" and isinstance(value, tuple):
        return equation(value)
    if not isinstance(value, int):
        return None
    if field.id == MASK_ID:
        return ", ".join(f"no {name}" for bit, name in enumerate(_FEATURES) if value >> bit & 1) or None
    if field.name.startswith("pad_") and value in (-233, -234):
        return "same upper" if value == -233 else "same lower"
    return field.labels.get(value)


def equation(codes: tuple[int | float, ...]) -> str:
    """Einsum stores its equation as an array of character codes."""
    return "".join(chr(int(code)) if 32 <= code < 127 else "?" for code in codes)
