"""A safetensors file, or several shards with their index."""

from __future__ import annotations

import json
import struct
from itertools import islice
from pathlib import Path

from benchmarks.writers.values import ELEMENTS, WIDTH, element_bytes, layers, pruned

_TYPES = {
    "float32": "F32",
    "bfloat16": "BF16",
    "float16": "F16",
    "float8_e4m3fn": "F8_E4M3",
    "int8": "I8",
}


def write(
    size: int,
    folder: Path,
    dtype: str = "float32",
    one_tensor: bool = False,
    shards: int = 1,
    prune: bool = False,
) -> None:
    data, owners = map(pruned, layers(size, dtype)) if prune else layers(size, dtype), {}
    count = size // (ELEMENTS * element_bytes(dtype)) // shards
    rows = count * WIDTH if one_tensor else WIDTH
    step = rows * WIDTH * element_bytes(dtype)
    for shard in range(shards):
        name = f"model-{shard + 1:05}-of-{shards:05}.safetensors" if shards > 1 else "model.safetensors"
        entries = {
            f"fc{len(owners) + n}.weight": {
                "dtype": _TYPES[dtype],
                "shape": [rows, WIDTH],
                "data_offsets": [n * step, (n + 1) * step],
            }
            for n in range(1 if one_tensor else count)
        }
        owners |= dict.fromkeys(entries, name)
        header = json.dumps(entries).encode()
        header += b" " * (-len(header) % 8)
        with (folder / name).open("wb") as stream:
            stream.write(struct.pack("<Q", len(header)) + header)
            stream.writelines(islice(data, count))
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": owners}))
