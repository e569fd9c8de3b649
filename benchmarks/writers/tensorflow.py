"""A SavedModel whose checkpoint is in shards, or a frozen graph."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.writers.splicing import MARK, between, save, split_protobuf
from benchmarks.writers.values import LAYER_BYTES, WIDTH, layers
from tests.parsers.tensorflow import builders as tf

_SHARD_LAYERS = 128
_SHAPE = (WIDTH, WIDTH)


def _chain(weights: list[str]) -> list[bytes]:
    values = ["x", *(f"fc{n}" for n in range(len(weights) - 1)), "y"]
    products = (tf.node(values[n + 1], "MatMul", values[n], weight) for n, weight in enumerate(weights))
    return [tf.placeholder("x", 1, WIDTH), *products]


def _write_checkpoint(size: int, folder: Path, names: list[str]) -> None:
    entries, data, shards = {}, zip(names, layers(size), strict=True), -(-len(names) // _SHARD_LAYERS)

    def listed(shard: int) -> Iterator[bytes]:
        for n, (name, layer) in enumerate(islice(data, _SHARD_LAYERS)):
            entries[name] = tf.entry(np.frombuffer(layer, np.float32).reshape(_SHAPE), n * LAYER_BYTES, shard)
            yield layer

    for shard in range(shards):
        save(folder / f"variables/variables.data-{shard:05}-of-{shards:05}", listed(shard))
    save(folder / tf.INDEX, [tf.index(entries, shards)])


def write(size: int, folder: Path, frozen: bool = False) -> None:
    names = [f"w{n}" for n in range(size // LAYER_BYTES)]
    if frozen:
        constants = (tf.literal(name, tf.FLOAT, _SHAPE, tf.field(4, MARK)) for name in names)
        parts = split_protobuf(tf.graph(*constants, *_chain(names)), LAYER_BYTES)
        save(folder / "model.pb", between(parts, layers(size)))
    else:
        reads = {f"{name}/read": tf.node(f"{name}/read", "ReadVariableOp", name) for name in names}
        nodes = [*reads.values(), *_chain([*reads])]
        save(folder / "saved_model.pb", [tf.saved_graph(nodes, dict.fromkeys(names, _SHAPE))])
        _write_checkpoint(size, folder, names)
