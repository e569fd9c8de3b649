"""PNNX: a text graph of PyTorch operators, with its weights in a zip."""

from __future__ import annotations

import re

from parsers.model import Model
from parsers.pnnx.recognition import MAGIC, UTF16_MARKS
from parsers.upload import File, Upload

_OPENING = re.compile(rf"\s*(?:{MAGIC}\b|\d+[ \t]+\d+\s+pnnx\.)")
_INPUT = re.compile(r"^[ \t]*pnnx\.Input\s", re.M)
_NCNN_INPUT = re.compile(r"^[ \t]*Input\s", re.M)
# The converter leaves operators that ncnn lacks in its ncnn graphs, but never these items or this operator.
_OWN_MARKS = re.compile(r"\s[#@]\S+=\(|^pnnx\.Output\s", re.M)
_NO_RECORD = re.compile(r"[\d\s]*(?:p[\w.]*)?")


def match(file: File) -> str | None:
    text = file.head.decode("utf-16" if file.head.startswith(UTF16_MARKS) else "utf-8-sig", "replace")
    if not _OPENING.match(text):
        return None
    marked = _INPUT.search(text) or (_OWN_MARKS.search(text) and not _NCNN_INPUT.search(text))
    truncated = file.name.lower().endswith(".pnnx.param") and _NO_RECORD.fullmatch(text)
    return "pnnx" if marked or truncated else None


def open_model(file: File, upload: Upload) -> Model:
    from parsers.pnnx.graph import read_model

    return read_model(file, upload)
