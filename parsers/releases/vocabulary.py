"""The ids that a tokenizer's files give."""

from __future__ import annotations

from typing import NamedTuple

from parsers.upload import File


class AddedToken(NamedTuple):
    id: int
    content: str
    special: bool
    file: File


class Vocabulary(NamedTuple):
    file: File
    size: int
    """One more than the highest id, without the added tokens."""
    added: tuple[AddedToken, ...] = ()
