"""A safetensors file whose size is its number of tensors."""

from __future__ import annotations

import json
import struct
from pathlib import Path

import numpy as np

_SHAPE = (16, 16)


def write(count: int, folder: Path, tuned: bool = False) -> None:
    """`tuned` gives the next version, in which every tenth tensor has changed a little."""
    values = np.random.default_rng(0).standard_normal((count, *_SHAPE), np.float32)
    if tuned:
        values[::10] *= 1.01
    step = values[0].nbytes
    entries = {
        f"model.layers.{n // 100}.experts.{n % 100}.weight": {
            "dtype": "F32",
            "shape": _SHAPE,
            "data_offsets": [n * step, (n + 1) * step],
        }
        for n in range(count)
    }
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + values.tobytes())
