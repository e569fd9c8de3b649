"""A TFLite model of fully connected layers."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from benchmarks.writers.splicing import MARK, in_flatbuffer, save
from benchmarks.writers.values import ELEMENTS, WIDTH, channel_scales, element_bytes, layers
from tests.parsers.tflite.builders import TYPES, Net, scales

_TYPES = TYPES | {"bfloat16": 18, "float8_e4m3fn": 21}


def write(size: int, folder: Path, dtype: str = "float32", in_file: bool = False) -> None:
    """The buffers follow the flatbuffer, as in every file over 2 GiB, unless they are `in_file`.

    The schema has float8, though LiteRT cannot cast or dequantise it.
    """
    net, step = Net(1, WIDTH), ELEMENTS * element_bytes(dtype)
    for n in range(size // step):
        fields = {1: np.int8(_TYPES[dtype])} | (scales(*channel_scales(n)) if dtype == "int8" else {})
        source, weight = net.last, net.tensor(f"w{n}", (WIDTH, WIDTH), fields=fields, data=MARK)
        if dtype not in ("float32", "int8"):
            weight = net.apply("DEQUANTIZE" if dtype == "float16" else "CAST", [weight], (WIDTH, WIDTH))
        net.apply("FULLY_CONNECTED", [source, weight, -1], (1, WIDTH))

    def tables(start: int) -> bytes:
        places = range(start, start + size // step * step, step)
        net.buffers[1:] = [{1: np.uint64(place), 2: np.uint64(step)} for place in places]
        return net.written()

    if in_file:
        save(folder / "model.tflite", in_flatbuffer(net.written(), layers(size, dtype)))
    else:
        start = -(-len(tables(0)) // 64) * 64
        save(folder / "model.tflite", [tables(start).ljust(start, b"\0")], layers(size, dtype))
