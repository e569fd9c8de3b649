"""Sample safetensors models: written by the library, or byte by byte where it would refuse."""

import json
import struct

import numpy as np
from safetensors.numpy import save_file

INDEX = "model.safetensors.index.json"
SHARDS = ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")


def sample_arrays(seed=0):
    rng = np.random.default_rng(seed)
    return {
        "fc1.weight": rng.normal(size=(16, 8)).astype(np.float32),
        "fc1.bias": rng.normal(size=16).astype(np.float32),
        "fc2.weight": rng.normal(size=(4, 16)).astype(np.float16),
        "steps": np.array(7, np.int64),
        "mask": np.array([True, False, True]),
        "nothing": np.zeros((0, 3), np.float32),
    }


def write_model(folder, arrays=None, name="model.safetensors", metadata=None):
    save_file(sample_arrays() if arrays is None else arrays, folder / name, metadata or {"format": "pt"})
    return folder / name


def write_index(folder, weight_map, name=INDEX):
    (folder / name).write_text(
        json.dumps({"metadata": {"total_size": 715}, "weight_map": weight_map}, indent=2)
    )
    return folder / name


def write_sharded(folder):
    """Two shards and their index. Returns the weight map."""
    arrays = sample_arrays()
    weight_map = {name: SHARDS[not name.startswith("fc1")] for name in arrays}
    for shard in SHARDS:
        write_model(folder, {name: arrays[name] for name in arrays if weight_map[name] == shard}, shard)
    write_index(folder, weight_map)
    return weight_map


def entry(begin, end, shape, dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def pack(header, data):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data
