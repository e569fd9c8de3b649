"""Sample GGUF models: written by the gguf package, or byte by byte where it would refuse."""

import struct

import gguf
import numpy as np

Kind = gguf.GGMLQuantizationType


def sample_tensors():
    """By name: the stored array, and its block type if it has one."""
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(6, 64)).astype(np.float32)
    return {
        "token_embd.weight": (matrix.astype(np.float16), None),
        "blk.0.attn_norm.weight": (rng.normal(size=13).astype(np.float32), None),
        "blk.0.attn_q.weight": (gguf.quantize(matrix, Kind.Q8_0), Kind.Q8_0),
        "output.weight": (gguf.quantize(matrix, Kind.Q4_0), Kind.Q4_0),
    }


def write_model(folder, tensors=None, describe=None, **options):
    """`describe` adds metadata. With `split_max_tensors`, the model is written in parts."""
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama", **options)
    writer.add_name("sample")
    writer.add_token_list([f"token{index}" for index in range(20)])
    writer.add_token_scores([0.5] * 20)
    writer.add_array("general.tags", ["small", "test"])
    if describe:
        describe(writer)
    for name, (array, kind) in (sample_tensors() if tensors is None else tensors).items():
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(folder.glob("model*.gguf"))


def pack(entries, data, metadata=(), version=3):
    """Entries are (name, dims as stored, type, offset); metadata is (key, type, the value's bytes)."""
    size = "I" if version == 1 else "Q"

    def text(value):
        return struct.pack(f"<{size}", len(value)) + value.encode()

    header = b"GGUF" + struct.pack(f"<I2{size}", version, len(entries), len(metadata))
    for key, code, value in metadata:
        header += text(key) + struct.pack("<I", code) + value
    for name, dims, code, offset in entries:
        header += text(name) + struct.pack(f"<I{len(dims)}{size}IQ", len(dims), *dims, code, offset)
    return header + bytes(-len(header) % 32) + data
