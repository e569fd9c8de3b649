"""A TorchScript module of matrix products."""

from __future__ import annotations

from pathlib import Path

from benchmarks.writers.pytorch import weight, write_zip
from benchmarks.writers.values import LAYER_BYTES
from tests.parsers.pytorch.builders import script_records


def write(size: int, folder: Path) -> None:
    parameters = {f"w{n}": weight(n) for n in range(size // LAYER_BYTES)}
    body = "".join(f"x = torch.matmul(x, self.{name})\n" for name in parameters) + "return x"
    write_zip(size, folder, script_records(body, parameters))
