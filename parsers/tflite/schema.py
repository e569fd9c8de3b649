"""What the numbers in a file stand for. tools/tflite_schema.py writes the table."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from parsers.containers.flatbuffer import Table
from parsers.model import Attribute

_TABLE = json.loads(Path(__file__).with_name("schema.json").read_bytes())
OPERATORS = dict(enumerate(_TABLE["operators"]))
_LABELS = {
    field: dict(enumerate(enum["members"])) for enum in _TABLE["enums"].values() for field in enum["fields"]
}
TYPES: dict[int, str] = dict(enumerate(name.lower() for name in _TABLE["enums"]["TensorType"]["members"]))
_OPTIONS = {3: dict(enumerate(_TABLE["options"])), 11: dict(enumerate(_TABLE["options2"]))}
"""By the slot of an operator that holds the kind of its options. The options follow it."""
_CUSTOM = 32
_DIGESTED_BYTES = 2**20


class OperatorCode(NamedTuple):
    code: int
    name: str
    version: int

    @property
    def is_custom(self) -> bool:
        return self.code == _CUSTOM

    @property
    def is_builtin(self) -> bool:
        return self.code in OPERATORS and not self.is_custom


def operator_codes(root: Table) -> list[OperatorCode]:
    """Every entry, used or not: a runtime refuses the model if it lacks any builtin among them."""
    codes = []
    for entry in root.tables(1):
        # Old files have only the field of one byte.
        code = max(entry.number(0, "b"), entry.number(3, "i"))
        name = (code == _CUSTOM and entry.text(1)) or OPERATORS.get(code, f"BUILTIN_{code}")
        codes.append(OperatorCode(code, name, entry.number(2, "i", 1)))
    return codes


def dtype_of(tensor: Table) -> str:
    return TYPES.get(tensor.number(1, "b"), "unknown")


def _opaque(name: str, table: Table, slot: int) -> Attribute:
    """Bytes that only their operator understands. They can be a whole compiled model."""
    start, length = table.vector(slot)
    whole = table.buffer.holds(start, length, table.start) and length <= _DIGESTED_BYTES
    data = table.buffer.read(start, length, table.start) if whole else None
    return Attribute(name, f"{length:,} bytes", digest=data and hashlib.sha256(data).digest())


def options_of(operator: Table) -> Iterator[Attribute]:
    for kind_slot, kinds in _OPTIONS.items():
        table = operator.table(kind_slot + 1)
        for name, slot, code, default in kinds.get(operator.number(kind_slot, "B"), ()):
            if len(code) == 1:
                value = table.number(slot, code, bool(default) if code == "?" else default)
                yield Attribute(name, value, value == default, _LABELS.get(name, {}).get(value))
            elif table.has(slot) and code == "[B":
                yield _opaque(name, table, slot)
            elif table.has(slot):
                yield Attribute(name, table.text(slot) if code == "text" else table.numbers(slot, code[1]))
    if operator.has(5):
        yield _opaque("custom_options", operator, 5)
