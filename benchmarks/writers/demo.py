"""One of the small models of the demo."""

from __future__ import annotations

from pathlib import Path

from service.demo.samples import demo_uploads


def write(_size: int, folder: Path, name: str) -> None:
    for path, data in next(files for model, _, files in demo_uploads() if model == name).items():
        (folder / path).write_bytes(data)
