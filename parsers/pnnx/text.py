"""Reads a `.pnnx.param` into records, one for each operator."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from parsers.limits import MAX_NODES, MAX_RANK, MAX_STRUCTURE_BYTES, require_within
from parsers.model import Dim, Setting, Type
from parsers.pnnx.recognition import MAGIC, UTF16_MARKS
from parsers.problems import Cause, Diagnosis, Malformed, Problem, RuleId
from parsers.upload import File

TRUNCATED = Diagnosis(Cause.CUT_DOWNLOAD, "The download or copy probably stopped early. Copy the file again.")
_DTYPES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"c{bits}": f"complex{bits}" for bits in (32, 64, 128)},
    "bf16": "bfloat16",
    "u8": "uint8",
    "bool": "bool",
}
_WORDS: dict[str, Setting] = {"None": None, "()": None, "[]": None, "True": True, "False": False}
_COUNT = re.compile(r"[0-9]{1,18}")
_INTEGER = re.compile(r"-?[0-9]{1,19}")
_FLOAT = re.compile(r"-?[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?")
_LIST = re.compile(r"[(\[][^@(]*[)\]]")
_TYPE = re.compile(r"\((.*)\)(\w*)")


@dataclass(slots=True)
class Record:
    op: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    offset: int
    settings: dict[str, Setting] = field(default_factory=dict)
    stored: dict[str, Type] = field(default_factory=dict)
    """The `@` items. One with no dtype has no data."""
    declared: dict[str, Type] = field(default_factory=dict)
    """The `#` items, by operand."""
    arguments: dict[str, str] = field(default_factory=dict)
    """The `$` items: operands by argument name."""


@dataclass(slots=True)
class Text:
    records: list[Record] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    partial: bool = False


def read_text(file: File) -> Text:
    require_within(file.size, MAX_STRUCTURE_BYTES, f"bytes in {file.path}")
    text, data = Text(), file.read(0, file.size)
    if data.startswith(UTF16_MARKS):
        data = data.decode("utf-16", "replace").encode()
        message = f"{file.path} is UTF-16 text, which the PNNX loader cannot read."
        text.problems.append(Problem(RuleId.CORRUPT, message, "Save it as UTF-8.", file=file.path, offset=0))
    if b"\r" in data.rstrip() and b"\n" not in data:
        data = data.replace(b"\r", b"\n")
        message = f"The lines of {file.path} end in CR without LF, so the PNNX loader sees one line."
        hint = "Save it with LF or CRLF line ends."
        text.problems.append(Problem(RuleId.CORRUPT, message, hint, file.path, cause=Cause.LINE_ENDS))
    lines = _lines(data, file, text)
    if lines and lines[0][2] == [MAGIC]:
        del lines[0]
    else:
        message = f"The first line of {file.path} is not {MAGIC} alone."
        text.problems.append(Problem(RuleId.CORRUPT, message, file=file.path, offset=0))
    if not lines or len(lines[0][2]) != 2 or not all(map(_COUNT.fullmatch, lines[0][2])):
        offset = lines[0][1] if lines else file.size
        raise Malformed(f"{file.path} has no line with its operator and operand counts.", offset)
    operators, operands = map(int, lines.pop(0)[2])
    errors = []
    for number, offset, fields in lines:
        try:
            text.records.append(_record(fields, offset))
        except Malformed as error:
            message = f"Line {number:,} of {file.path} {error}."
            node = fields[1] if fields[1:] else None
            errors.append(Problem(RuleId.CORRUPT, message, file=file.path, offset=offset, node=node))
    text.partial = bool(errors) or len(lines) < operators
    ended = any(record.op == "pnnx.Output" for record in text.records)
    if len(lines) < operators and not ended and not data.endswith(b"\n"):
        message = f"{file.path} is truncated after {len(lines):,} of its {operators:,} operators."
        text.problems.append(Malformed(message, file.size).problem(file.path).explained(TRUNCATED))
    else:
        text.problems += errors[:1] or _count_problems(file, text.records, operators, operands)
    return text


def _lines(data: bytes, file: File, text: Text) -> list[tuple[int, int, list[str]]]:
    """The number, offset and fields of each line that has any."""
    require_within(data.count(b"\n"), MAX_NODES, f"lines in {file.path}")
    lines: list[tuple[int, int, list[str]]] = []
    offset = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    for number, line in enumerate(data[offset:].split(b"\n"), 1):
        if fields := line.split():
            lines.append((number, offset, [item.decode(errors="backslashreplace") for item in fields]))
        offset += len(line) + 1
    blank = next((index for index, line in enumerate(lines, 1) if line[0] != index), None)
    if blank:
        message = f"Line {blank:,} of {file.path} is blank, so the PNNX loader drops the last line."
        text.problems.append(Problem(RuleId.CORRUPT, message, "Delete the blank lines.", file=file.path))
    return lines


def _count_problems(file: File, records: Sequence[Record], operators: int, operands: int) -> list[Problem]:
    made = sum(len(record.outputs) for record in records)
    if operators != len(records):
        problem = f"declares {operators:,} operators, but {len(records):,} follow."
        if operators < len(records):
            problem += f" The loader drops those from {records[operators].name} on."
    elif operands < made:
        problem = f"declares {operands:,} operands, but its operators make {made:,}."
    else:
        return []
    return [Problem(RuleId.COUNT_MISMATCH, f"The header of {file.path} {problem}", file=file.path)]


def _record(fields: Sequence[str], offset: int) -> Record:
    if len(fields) < 4 or not all(map(_COUNT.fullmatch, fields[2:4])):
        raise Malformed("does not start with a type, a name and two counts")
    inputs, outputs = int(fields[2]), int(fields[3])
    operands = fields[4 : 4 + inputs + outputs]
    named = next((index for index, name in enumerate(operands) if "=" in name), len(operands))
    if named < inputs + outputs:
        raise Malformed(f"declares {inputs:,} inputs and {outputs:,} outputs, but names {named:,} operands")
    record = Record(fields[0], fields[1], tuple(operands[:inputs]), tuple(operands[inputs:]), offset)
    for item in fields[4 + named :]:
        key, _, value = item.partition("=")
        if key.startswith("@"):
            record.stored[key[1:]] = _stored_type(value)
        elif key.startswith("#"):
            record.declared[key[1:]] = _type(value)
        elif key.startswith("$"):
            record.arguments[key[1:]] = value
        else:
            record.settings[key] = _setting(value)
    return record


def _setting(value: str) -> Setting:
    if value in _WORDS:
        return _WORDS[value]
    # A list with anything computed in it, `[size(@0,1),2]`, is an expression and stays text.
    if _LIST.fullmatch(value):
        return tuple(_WORDS.get(item, _scalar(item)) for item in value[1:-1].split(",") if item)
    return _scalar(value)


def _scalar(value: str) -> Setting:
    if _INTEGER.fullmatch(value):
        return int(value)
    return float(value) if _FLOAT.fullmatch(value) and math.isfinite(float(value)) else value


def _dim(text: str) -> Dim:
    if _COUNT.fullmatch(text):
        return int(text)
    if text.startswith("%") or text in ("?", "-1"):
        return text[1:] if text.startswith("%") else None
    raise Malformed(f"has {text[:40]!r} for a size")


@lru_cache(maxsize=1024)
def _type(value: str) -> Type:
    parts = _TYPE.fullmatch(value)
    if not parts:
        raise Malformed(f"has {value[:60]!r} where a shape and a type belong, such as (1,3)f32")
    if parts[2] not in _DTYPES and parts[2] not in ("null", ""):
        raise Malformed(f"has the element type {parts[2][:40]!r}, which PNNX does not define")
    sizes = parts[1].split(",") if parts[1] else []
    require_within(len(sizes), MAX_RANK, "dimensions")
    return Type(_DTYPES.get(parts[2]), tuple(map(_dim, sizes)))


def _stored_type(value: str) -> Type:
    stored = _type(value)
    if stored.dtype is None and not value.endswith("null"):
        raise Malformed(f"stores a tensor as {value[:60]!r}, with no element type")
    sizes = [size for size in stored.shape or () if isinstance(size, int)]
    if stored.dtype and (tuple(sizes) != stored.shape or math.prod(max(size, 1) for size in sizes) >= 2**58):
        raise Malformed(f"stores a tensor as {value[:60]!r}, which is not a valid size")
    return stored
