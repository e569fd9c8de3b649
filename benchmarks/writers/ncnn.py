"""An ncnn model of fully connected layers."""

from __future__ import annotations

from pathlib import Path

from benchmarks.writers.values import ELEMENTS, WIDTH, layers


def write(size: int, folder: Path) -> None:
    lines = [f"Input input 0 1 b0 0={WIDTH}"]
    with (folder / "model.bin").open("wb") as stream:
        for n, layer in enumerate(layers(size)):
            stream.writelines([bytes(4), layer])
            lines.append(f"InnerProduct fc{n} 1 1 b{n} b{n + 1} 0={WIDTH} 2={ELEMENTS}")
    (folder / "model.param").write_text("\n".join(["7767517", f"{len(lines)} {len(lines)}", *lines, ""]))
