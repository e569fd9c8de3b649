"""A TF.js layers model in the converter's shards of 4 MiB."""

from __future__ import annotations

from pathlib import Path

from benchmarks.writers.values import LAYER_BYTES, WIDTH, layers
from tests.parsers.tfjs.builders import input_layer, layer, sequential, write_model

_SHARD_BYTES = 2**22


def write(size: int, folder: Path) -> None:
    names, count = [f"fc{n}" for n in range(size // LAYER_BYTES)], size // _SHARD_BYTES
    paths = [f"group1-shard{n + 1}of{count}.bin" for n in range(count)]
    starts = range(0, LAYER_BYTES, _SHARD_BYTES)
    shards = (data[start : start + _SHARD_BYTES] for data in layers(size) for start in starts)
    for path, shard in zip(paths, shards, strict=True):
        (folder / path).write_bytes(shard)
    dense = (layer("Dense", name, units=WIDTH, use_bias=False) for name in names)
    weights = [{"name": f"{name}/kernel", "shape": [WIDTH, WIDTH], "dtype": "float32"} for name in names]
    topology = sequential("net", [input_layer("x", WIDTH), *dense])
    write_model(
        folder, topology, format="layers-model", weightsManifest=[{"paths": paths, "weights": weights}]
    )
