"""The registry of formats. Each is a module with the same two doors, `match` and `open_model`."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from typing import Protocol, cast

from parsers.model import Model
from parsers.upload import File, Upload

# Formats that claim companions come first, and among those the ones that are surest of a file.
_MODULES: tuple[str, ...] = (
    "pnnx",
    "ncnn",
    "tfjs",
    "ort",
    "gguf",
    "safetensors",
    "pytorch",
    "onnx",
    "torch7",
)


class Format(Protocol):
    def match(self, file: File) -> str | None:
        """The name of the format if the file is, or starts as, a model's entry file. Judged by content."""

    def open_model(self, file: File, upload: Upload) -> Model:
        """All of the model that can be placed. Raises Malformed or LimitExceeded only if that is nothing."""


def formats() -> Iterator[Format]:
    """Each is imported when its turn comes, so a model in an early one loads none of the later."""
    return (cast(Format, importlib.import_module(f"parsers.{name}")) for name in _MODULES)
