"""safetensors: one file, or shards that an index JSON holds together."""

from __future__ import annotations

from parsers.model import Model
from parsers.safetensors.recognition import holds_tensors
from parsers.shards import Sharding
from parsers.upload import File, Upload


def _read(file: File, _: Upload) -> Model:
    from parsers.safetensors.layout import read_file

    return read_file(file)


_SHARDING = Sharding("safetensors", ".safetensors", holds_tensors, _read)


def match(file: File) -> str | None:
    return "safetensors" if holds_tensors(file) or _SHARDING.is_index(file) else None


def open_model(file: File, upload: Upload) -> Model:
    return _SHARDING.open(file, upload)
