"""Torch7 files: one serialised Lua value, binary or ASCII, that holds nn modules or plain data."""

from __future__ import annotations

import re

from parsers.model import Model
from parsers.upload import File, Upload

# There is no magic number: a file starts with the tag of a table, an object or a function, and the index 1.
_START = re.compile(
    rb"[\x03\x04\x07\x08]\0\0\0\x01\0\0\0|\0\0\0[\x03\x04\x07\x08]\0\0\0\x01"
    rb"|(?:\xef\xbb\xbf)?[3478]\r?\n1\r?\n"
    rb"|\x06\0\0\0.{4}\x1bL|6\n\d+\n\x1bL",
    re.DOTALL,
)


def match(file: File) -> str | None:
    if not _START.match(file.head):
        return None
    from parsers.torch7.reader import starts_well

    return "torch7" if starts_well(file) else None


def open_model(file: File, upload: Upload) -> Model:
    from parsers.torch7.assembly import assemble

    return assemble(file, upload)
