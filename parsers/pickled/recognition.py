"""What a pickle starts with and is called, and what its inspection gives."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from parsers.problems import Problem
from parsers.upload import File

if TYPE_CHECKING:
    from parsers.containers.pickle_records import Global

FIRST_OPCODE = re.compile(rb"[()BCFGIJKLMNPSTUVX\]c}\x80\x82-\x84\x88-\x8f\x95-\x97]")
"""Those that need nothing on the stack."""
NPY = b"\x93NUMPY"
_NAMED = re.compile(r"\.(pkl|pickle|joblib)(\.(z|gz|bz2|xz|lzma|lz4|zip|zst))?$", re.I)


class Inspection(NamedTuple):
    is_pickle: bool
    problems: list[Problem]
    imports: frozenset[Global] = frozenset()


def is_named_as_pickle(file: File) -> bool:
    return _NAMED.search(file.name) is not None
