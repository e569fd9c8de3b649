"""Sample PNNX models: graphs that the converter wrote or that a test spells out, with zips made to fit."""

import io
import math
import re
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np

GRAPH, WEIGHTS = "net.pnnx.param", "net.pnnx.bin"
NUMPY_TYPES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    "bf16": ml_dtypes.bfloat16,
    "u8": "uint8",
    "bool": "bool",
    "c64": "complex64",
    "c128": "complex128",
}


def graph_text(*lines):
    operands = sum(int(line.split()[3]) for line in lines)
    return "\n".join(["7767517", f"{len(lines)} {operands}", *lines, ""])


def convolution(name, source, result, channels, filters):
    return (
        f"nn.Conv2d {name} 1 1 {source} {result} bias=True dilation=(1,1) groups=1 in_channels={channels} "
        f"kernel_size=(3,3) out_channels={filters} padding=(1,1) padding_mode=zeros stride=(1,1) "
        f"@bias=({filters})f32 @weight=({filters},{channels},3,3)f32"
    )


SMALL = graph_text(
    "pnnx.Input in 0 1 0 #0=(1,3,8,8)f32",
    convolution("first", 0, 1, 3, 4) + " #0=(1,3,8,8)f32 #1=(1,4,8,8)f32",
    "F.relu act 1 1 1 2 $input=1",
    convolution("block.second", 2, 3, 4, 6),
    "pnnx.Output out 1 0 3",
)


def converted(name):
    """vision-fixed, vision-dynamic, text-fixed or text-dynamic."""
    return (Path(__file__).parent / "samples" / f"{name}.txt").read_text()


def arrays_for(text):
    rng = np.random.default_rng(0)
    arrays = {}
    for line in text.splitlines():
        for key, sizes, dtype in re.findall(r" @(\S+)=\(([\d,]+)\)(\w+)", line):
            if dtype in NUMPY_TYPES:
                count = math.prod(map(int, sizes.split(",")))
                arrays[f"{line.split()[1]}.{key}"] = rng.uniform(1, 9, count).astype(NUMPY_TYPES[dtype])
    return arrays


def zipped(arrays, wide=True, compression=zipfile.ZIP_STORED):
    """`wide` gives the 64-bit records of today's converter."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=wide) as entry:
                entry.write(array.tobytes())
    return buffer.getvalue()


def write_model(folder, text=SMALL, arrays=None):
    (folder / GRAPH).write_bytes(text.encode())
    (folder / WEIGHTS).write_bytes(zipped(arrays_for(text) if arrays is None else arrays))
    return folder
