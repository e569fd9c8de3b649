"""Versions of one model, to be compared: as it was trained, fine-tuned, renamed, cast or quantised."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np

_TYPES = {"float32": "F32", "bfloat16": "BF16", "float16": "F16"}


def _layers(count: int, width: int, tuned: bool) -> Iterator[np.ndarray]:
    """Each is another stretch of one run of normal values, so that no two have the same figures."""
    rng, size = np.random.default_rng(0), width * width
    step = min(size, 1001)
    values = rng.normal(0, 0.02, size + count * step).astype(np.float32)
    if tuned:
        values += rng.normal(0, 0.001, values.size).astype(np.float32)
    return (values[n * step : n * step + size].reshape(width, width) for n in range(count))


def _safetensors(path: Path, names: list[str], layers: Iterator[np.ndarray], width: int, dtype: str) -> None:
    kind = np.dtype(getattr(ml_dtypes, dtype, dtype))
    size = width * width * kind.itemsize
    entries = {
        name: {"dtype": _TYPES[dtype], "shape": [width, width], "data_offsets": [n * size, (n + 1) * size]}
        for n, name in enumerate(names)
    }
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as stream:
        stream.write(struct.pack("<Q", len(header)) + header)
        stream.writelines(layer.astype(kind).tobytes() for layer in layers)


def _gguf(path: Path, names: list[str], layers: Iterator[np.ndarray], dtype: str) -> None:
    import gguf

    writer, kind = gguf.GGUFWriter(path, "benchmark"), gguf.GGMLQuantizationType[dtype.upper()]
    for name, layer in zip(names, layers, strict=True):
        writer.add_tensor(name, gguf.quantize(layer.astype(np.float16), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write(
    count: int,
    folder: Path,
    width: int = 2048,
    dtype: str = "float32",
    tuned: bool = False,
    renamed: bool = False,
) -> None:
    """`count` square matrices. A block type, such as q8_0, makes a GGUF file from the float16 values."""
    names = [f"dense_{count - n}/kernel" if renamed else f"model.layers.{n}.fc.weight" for n in range(count)]
    layers = _layers(count, width, tuned)
    if dtype in _TYPES:
        _safetensors(folder / "model.safetensors", names, layers, width, dtype)
    else:
        _gguf(folder / "model.gguf", names, layers, dtype)
