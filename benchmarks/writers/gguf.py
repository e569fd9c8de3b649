"""A GGUF file of matrices in one block type."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType, GGUFWriter, quantize

from benchmarks.writers.values import WIDTH
from parsers.gguf.blocks import TYPES
from parsers.reading import Array

_ROWS = 2 * WIDTH
_BY_PACKAGE = ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "tq1_0", "tq2_0", "mxfp4")
_SCALES_AT = {"q2_k": (80, 82), "q3_k": (108,), "q5_k": (0, 2), "q8_1": (0, 2), "iq1_m": (54,)}
"""Where a block has the 16 bits that set its magnitude, if not only at its start."""


def _halves(values: Array) -> Array:
    return values.astype("<f2").reshape(-1, 1).view(np.uint8)


def _steps(values: Array, step: Array, low: int, high: int) -> Array:
    """The nearest multiples of `step`, as the bytes of integers from `low` to `high`."""
    ratio = np.divide(values, step, out=np.zeros_like(values), where=step != 0)
    return ratio.round().clip(low, high).astype(np.int8).view(np.uint8)


def _peak(values: Array) -> Array:
    return np.take_along_axis(values, np.abs(values).argmax(-1, keepdims=True), -1)


def _q4_k(values: Array) -> Array:
    groups = values.reshape(-1, 8, 32)
    depth = -groups.min(2).clip(max=0)
    step = (groups.max(2) + depth) / 15
    d, dmin = (
        (each.max(1, keepdims=True) / 63).astype(np.float16).astype(np.float32) for each in (step, depth)
    )
    scales, mins = _steps(step, d, 0, 63), _steps(depth, dmin, 0, 63)
    integers = _steps(groups + (dmin * mins)[..., None], (d * scales)[..., None], 0, 15)
    packed = [each[:, :4] | each[:, 4:] >> 4 << 6 for each in (scales, mins)]
    packed.append(scales[:, 4:] & 15 | mins[:, 4:] << 4)
    nibbles = integers[:, ::2] | integers[:, 1::2] << 4
    return np.hstack([_halves(d), _halves(dmin), *packed, nibbles.reshape(-1, 128)])


def _q6_k(values: Array) -> Array:
    groups = values.reshape(-1, 16, 16)
    step = _peak(groups)[..., 0] / -32
    d = (_peak(step) / -128).astype(np.float16).astype(np.float32)
    scales = _steps(step, d, -128, 127)
    integers = (_steps(groups, (d * scales.view(np.int8))[..., None], -32, 31) + 32).reshape(-1, 2, 4, 32)
    low = integers[:, :, :2] & 15 | integers[:, :, 2:] << 4
    high = np.bitwise_or.reduce(integers >> 4 << np.arange(0, 8, 2, dtype=np.uint8)[:, None], axis=2)
    return np.hstack([low.reshape(-1, 128), high.reshape(-1, 64), scales, _halves(d)])


def blocks(kind: str, elements: int) -> Array:
    """One row of bytes for each block.

    They hold normal values where there is a quantiser, and else random integers under small random scales.
    """
    block = next(block for block in TYPES.values() if block.name == kind)
    random = np.random.default_rng(0)
    if kind in ("q4_k", "q6_k", *_BY_PACKAGE):
        values = random.standard_normal((elements // 256, 256), np.float32) * np.float32(0.02)
        if kind in _BY_PACKAGE:
            return quantize(values, GGMLQuantizationType[kind.upper()]).reshape(-1, block.nbytes)
        return _q4_k(values) if kind == "q4_k" else _q6_k(values)
    rows = random.integers(0, 256, (elements // block.elements, block.nbytes), np.uint8)
    for at in _SCALES_AT.get(kind, (0,)):
        rows[:, at : at + 2] = _halves(random.uniform(1e-4, 2e-4, len(rows)))
    if kind == "q8_k":
        rows[:, :4] = random.uniform(1e-4, 2e-4, (len(rows), 1)).astype("<f4").view(np.uint8)
    if kind == "nvfp4":
        rows[:, :4] = random.integers(1, 16, (len(rows), 4))
    return rows


def write(size: int, folder: Path, kind: str = "q4_k") -> None:
    """Each matrix is a new rotation of the first one's blocks, so no two are equal."""
    code = next(code for code, block in TYPES.items() if block.name == kind)
    rows = blocks(kind, _ROWS * WIDTH)
    count = max(round(size / rows.nbytes), 1)
    writer = GGUFWriter(folder / "model.gguf", "benchmark")
    for number in range(count):
        # With any dtype but uint8, the writer takes the shape as one of elements.
        writer.add_tensor_info(f"fc{number}.weight", (_ROWS, WIDTH), np.dtype(np.float32), rows.nbytes, code)  # type: ignore[arg-type]
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for number in range(count):
        writer.write_tensor_data(np.roll(rows, number, axis=0))
    writer.close()
