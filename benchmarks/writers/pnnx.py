"""A PNNX model of linear layers."""

from __future__ import annotations

import zipfile
from pathlib import Path

from benchmarks.writers.values import WIDTH, layers
from tests.parsers.pnnx.builders import GRAPH, WEIGHTS, graph_text

_LINEAR = f"bias=False in_features={WIDTH} out_features={WIDTH} @weight=({WIDTH},{WIDTH})f32"


def write(size: int, folder: Path) -> None:
    lines = [f"pnnx.Input in 0 1 0 #0=(1,{WIDTH})f32"]
    with zipfile.ZipFile(folder / WEIGHTS, "w") as archive:
        for n, layer in enumerate(layers(size)):
            with archive.open(f"fc{n}.weight", "w", force_zip64=True) as entry:
                entry.write(layer)
            lines.append(f"nn.Linear fc{n} 1 1 {n} {n + 1} {_LINEAR}")
    (folder / GRAPH).write_text(graph_text(*lines, f"pnnx.Output out 1 0 {len(lines) - 1}"))
