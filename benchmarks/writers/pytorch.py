"""A PyTorch checkpoint."""

from __future__ import annotations

import struct
import zipfile
from pathlib import Path

from benchmarks.writers.values import ELEMENTS, WIDTH, layers


def _text(text: str) -> bytes:
    return b"X" + struct.pack("<I", len(text)) + text.encode()


def _numbers(*numbers: int) -> bytes:
    return b"".join(b"J" + struct.pack("<i", number) for number in numbers)


def write(size: int, folder: Path) -> None:
    """A state dict as torch.save writes it, with the pickle spelt out in opcodes."""
    items = b""
    with zipfile.ZipFile(folder / "model.pt", "w") as archive:
        for n, layer in enumerate(layers(size)):
            archive.writestr(f"model/data/{n}", layer)
            storage = [
                _text("storage"),
                b"ctorch\nFloatStorage\n",
                _text(str(n)),
                _text("cpu"),
                _numbers(ELEMENTS),
            ]
            items += (
                _text(f"fc{n}.weight") + b"ctorch._utils\n_rebuild_tensor_v2\n((" + b"".join(storage) + b"tQ"
            )
            items += _numbers(0) + _numbers(WIDTH, WIDTH) + b"\x86" + _numbers(WIDTH, 1) + b"\x86"
            items += b"\x89ccollections\nOrderedDict\n)RtR"
        archive.writestr("model/data.pkl", b"\x80\x02}(" + items + b"u.")
        archive.writestr("model/version", "3\n")
