"""GGUF: one file, or the parts of a split model."""

from __future__ import annotations

from parsers.gguf.recognition import MAGIC
from parsers.model import Model
from parsers.upload import File, Upload


def match(file: File) -> str | None:
    if not file.head.startswith(MAGIC):
        return None
    # Text may start with the same four letters, but has no zero byte in its version and first count.
    return "gguf" if b"\0" in file.head[4:16] or file.size < 6 else None


def open_model(file: File, upload: Upload) -> Model:
    from parsers.gguf.splits import open_parts

    return open_parts(file, upload)
