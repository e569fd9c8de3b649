"""The `id=value` items at the end of a layer's line, read by the runtime's own grammar."""

from __future__ import annotations

import re
from collections.abc import Iterator

from parsers.ncnn.records import ARRAY_KEY, IDS, MAX_TEXT, Item
from parsers.ncnn.settings import fields_of
from parsers.phrases import clipped

COMMENT_STARTS = (b"#", b"//", b";")

_TOKEN = re.compile(rb'([-+]?\d{1,14})=("[^"]*"?\S*|\S*)|\S+')
_INTEGER = re.compile(rb"[-+]?\d+")
_FLOAT = re.compile(rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_MAX_NUMBER_CHARACTERS = 127
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103


class BadItem(Exception):
    """The message completes the sentence "Line 7 of net.param ..."."""


class Comment(Exception):
    """The rest of the line is a comment."""


def decoded(token: bytes) -> str:
    return token.decode(errors="backslashreplace")


def quoted(token: bytes) -> str:
    return repr(clipped(decoded(token[:200]), 40))


def keyed_items(text: bytes) -> Iterator[tuple[int, Item, bool]]:
    """Each id and value, and whether that is an array without its length."""
    for token in _TOKEN.finditer(text):
        if token[0].startswith(COMMENT_STARTS):
            raise Comment
        if token[1] is None:
            raise BadItem(f"has {quoted(token[0])} where an id=value item should be")
        key = int(token[1])
        counted = key <= ARRAY_KEY
        number = ARRAY_KEY - key if counted else key
        if not 0 <= number < IDS:
            raise BadItem(f"has the key {key}, but ids run from 0 to {IDS - 1}")
        try:
            value = _counted_array(token[2]) if counted else _value(token[2])
        except BadItem as error:
            raise BadItem(f"has the item {quoted(token[0])}, in which {error}") from None
        yield number, value, isinstance(value, tuple) and not counted


def positional_items(op: str, text: bytes) -> Iterator[tuple[int, Item]]:
    """The form of 2017: a value's position is its id, and an array is its length and then its elements."""
    arrays = {f.id for f in fields_of(op) if f.kind in ("ints", "floats")}
    tokens = iter(text.split())
    for number, token in enumerate(tokens):
        if token.startswith(COMMENT_STARTS):
            raise Comment
        try:
            value: Item = _number(token)
            if number in arrays and isinstance(value, int):
                value = tuple(_number(element) for _, element in zip(range(value), tokens, strict=False))
        except BadItem as error:
            raise BadItem(f"has a value that cannot be read: {error}") from None
        # The sizes of an input were then given as c, h, w.
        yield 2 - number if op == "Input" and number <= 2 else number, value


def _value(text: bytes) -> Item:
    if text[:1] == b'"' or text[:1].isalpha():
        return _string(text)
    if b"," not in text:
        return _number(text)
    elements = [_number(element) for element in text.removesuffix(b",").split(b",")]
    if isinstance(elements[0], float):
        return tuple(map(float, elements))
    if any(isinstance(element, float) for element in elements):
        raise BadItem("an array that starts with an integer goes on with a float")
    return tuple(elements)


def _string(text: bytes) -> str:
    if text[:1] == b'"':
        text, closed, rest = text[1:].partition(b'"')
        if not closed or rest:
            raise BadItem("text follows the closing quote" if closed else "the quote is never closed")
    if len(text) > MAX_TEXT:
        raise BadItem(f"the string has {len(text):,} characters, and {MAX_TEXT} are allowed")
    return decoded(text)


def _counted_array(text: bytes) -> Item:
    length, *elements = map(_number, text.split(b","))
    if isinstance(length, float) or length != len(elements):
        raise BadItem(f"the array declares a length of {length:,} but holds {len(elements):,}")
    return tuple(elements)


def _number(text: bytes) -> int | float:
    if len(text) <= _MAX_NUMBER_CHARACTERS:
        if _INTEGER.fullmatch(text):
            if not -(2**31) <= int(text) < 2**31:
                raise BadItem(f"{quoted(text)} does not fit a 32-bit integer")
            return int(text)
        if _FLOAT.fullmatch(text):
            if abs(float(text)) >= _FLOAT32_OVERFLOW:
                raise BadItem(f"{quoted(text)} does not fit a 32-bit float")
            return float(text)
    raise BadItem(f"{quoted(text)} is not a number" if text else "a number is missing")
