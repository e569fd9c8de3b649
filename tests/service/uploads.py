"""Small ncnn models to upload."""

import struct

WEIGHT_BYTES = 4 + 4 * 32
"""Of the default model's one weight: a tag, and 32 float32 values."""


def sound(outputs=4, layer="dense", start=1):
    graph = f"7767517\n2 2\nInput in 0 1 x 0=8\nInnerProduct {layer} 1 1 x y 0={outputs} 2={8 * outputs}\n"
    values = [(start + index) / 8 for index in range(8 * outputs)]
    return {"net.param": graph.encode(), "net.bin": struct.pack(f"<I{len(values)}f", 0, *values)}


def cut(**options):
    files = sound(**options)
    return files | {"net.bin": files["net.bin"][:100]}
