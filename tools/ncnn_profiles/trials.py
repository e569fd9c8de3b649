"""Small models that each use one setting which some release of ncnn lacks.

A release ignores an id that it does not know, so only a model's results show whether a setting works.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from parsers.ncnn.fields import ENUMERATIONS
from tests.parsers.ncnn.builders import param_text, write_model

IMAGE, ROWS = (4, 4, 6), (3, 32)
"""Early wheels misread an array unless each channel has a multiple of four values."""


class Trial(NamedTuple):
    layers: str
    """Separated by semicolons. The inputs are x, y and z, and the last blob is the result."""
    shapes: tuple[tuple[int, ...], ...] = (IMAGE,)
    like: str | None = None
    """Layers that compute the same, if the reference release no longer has the setting."""
    values: tuple[float, float] = (0.1, 0.95)
    form: str = "text"
    storage: str = "float32"

    def write(self, folder: Path) -> tuple[str, str, list[Any]]:
        """The graph file, the weights file and the inputs."""
        inputs = [f"Input {name} 0 1 {name}" for name in "xyz"[: len(self.shapes)]]
        lines = [*inputs, *self.layers.split("; ")]
        write_model(folder, lines, binary=self.form == "binary", storage=self.storage)
        graph = folder / ("model.param.bin" if self.form == "binary" else "model.param")
        if self.form == "text-2017":
            graph.write_text(param_text(lines).partition("\n")[2])
        rng = np.random.default_rng(0)
        return (
            str(graph),
            str(folder / "model.bin"),
            [rng.uniform(*self.values, s).tolist() for s in self.shapes],
        )

    def for_reference(self) -> Trial:
        return self._replace(layers=self.like, form="text") if self.like else self


def _one(op: str, settings: str, *shapes: tuple[int, ...], **others: Any) -> Trial:
    shapes = shapes or (IMAGE,)
    return Trial(
        f"{op} layer {len(shapes)} 1 {' '.join('xyz'[: len(shapes)])} out {settings}", shapes, **others
    )


def _operations() -> Iterator[tuple[str, Trial]]:
    for number, name in enumerate(ENUMERATIONS["unary"].split(", ")):
        values = (1.1, 3.0) if name == "acosh" else (0.1, 0.95)
        yield f"UnaryOp {number}", _one("UnaryOp", f"0={number}", values=values)
    for number, _ in enumerate(ENUMERATIONS["binary"].split(", ")):
        yield f"BinaryOp {number}", _one("BinaryOp", f"0={number} 1=1 2=0.4")


def _with_weights_as_input(op: str, number: int) -> Trial:
    """The weights are an input of four axes, which Reshape makes since early wheels take no such array."""
    group, is_1d = " 7=4" if "DepthWise" in op else "", op.endswith("1D")
    inputs = 1 if group else 4
    sizes = f"0=1 1={inputs} 2=4" if is_1d else f"0=1 1=1 11={inputs} 2=4"
    layers = (
        f"Reshape kernel 1 1 y w {sizes}; {op} layer 2 1 x w out 0=4 1=1 6={4 * inputs}{group} {number}=1"
    )
    return Trial(layers, ((4, 6) if is_1d else IMAGE, (4 * inputs,)))


def _settings() -> Iterator[tuple[str, Trial]]:
    for kind in ("", "1D", "DepthWise", "DepthWise1D"):
        yield f"Convolution{kind} dynamic-weights", _with_weights_as_input(f"Convolution{kind}", 19)
        yield f"Deconvolution{kind} dynamic-weights", _with_weights_as_input(f"Deconvolution{kind}", 28)
    for op, sizes in {
        "Convolution": "0=4 1=1 6=16",
        "ConvolutionDepthWise": "0=4 1=1 6=4 7=4",
        "InnerProduct": "0=4 2=384",
    }.items():
        yield f"{op} hard-swish", _one(op, f"{sizes} 9=6 -23310=2,0.166667,0.5")
    for op, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        yield f"{op} int8", _one(op, f"0=4 1={gates * 4 * 32} 8=2", ROWS, values=(-0.02, 0.02))
    yield "LSTM projection", _one("LSTM", "0=4 1=1024 3=8", ROWS)
    yield "Embed int8", _one("Embed", "0=8 1=5 3=40 18=2", (3,), values=(0, 0))
    gemm, attention = "3=1 5=1 8=8 9=32", "0=32 1=2 2=1024"
    yield "Gemm stored-operand", _one("Gemm", gemm, ROWS)
    yield "Gemm transposed-output", _one("Gemm", "14=1", ROWS, (32, 4))
    yield "Gemm int8", _one("Gemm", f"{gemm} 18=2", ROWS)
    yield "Gemm blocks", _one("Gemm", f"{gemm} 18=400", ROWS)
    for name, settings, shapes in (
        ("key-size", f"{attention} 3=8 4=8", (ROWS, (5, 8), (5, 8))),
        ("query-size", "0=16 1=2 2=512 3=32 4=32", (ROWS,)),
        ("mask", f"{attention} 5=1", (ROWS, (3, 3))),
        ("scale", f"{attention} 6=4.0", (ROWS,)),
        ("int8", f"{attention} 18=2", (ROWS,)),
        ("blocks", f"{attention} 18=400", (ROWS,)),
    ):
        yield f"MultiHeadAttention {name}", _one("MultiHeadAttention", settings, *shapes, values=(-2, 2))
    yield "MemoryData depth", Trial("MemoryData data 0 1 a 0=2 1=3 11=4 2=5; Flatten flat 1 1 a out", ())
    yield "MemoryData tagged", Trial("MemoryData data 0 1 a 0=16 21=0; Flatten flat 1 1 a out", ())
    yield "Reshape depth", Trial("Reshape layer 1 1 x a 0=2 1=4 11=4 2=3; Flatten flat 1 1 a out")
    yield "ExpandDims flags", _one("ExpandDims", "1=1", (6,), like="ExpandDims layer 1 1 x out -23303=1,0")
    yield "GridSample permute", _one("GridSample", "3=1", IMAGE, (2, 3, 4), values=(-1, 1))
    yield "Pooling kept-size", _one("Pooling", "7=1 8=-233 18=2")
    yield "Reduction axes", _one("Reduction", "1=0 -23303=1,1 5=1")
    yield (
        "Reduction old-axes",
        _one("Reduction", "1=0 -23303=1,2", like="Reduction layer 1 1 x out 1=0 -23303=1,1 5=1"),
    )
    yield "Softmax old-axes", _one("Softmax", "0=1", like="Softmax layer 1 1 x out 0=1 1=1")
    yield "Slice indices", Trial("Slice layer 1 2 x a out -23302=1,1")
    yield "Tile repeats", _one("Tile", "-23302=3,1,2,2")
    yield "Clip integer", _one("Clip", "0=0 1=6")
    yield "BinaryOp integer", _one("BinaryOp", "0=2 1=1 2=3")


def trials() -> dict[str, Trial]:
    """By the fact that each decides, which is a need as parsers/ncnn/needs.py states it."""
    return {
        "syntax text string": _one("Reshape", '6="0w,-1"'),
        "syntax binary string": _one("Reshape", '6="0w,-1"', form="binary"),
        "syntax text array": _one("Crop", "9=1,1 10=3,3 11=1,2"),
        "syntax text tab": _one("Convolution", "0=4\t1=1\t6=16"),
        "syntax text-2017 header": _one("TanH", "", form="text-2017", like="TanH layer 1 1 x out"),
        "weights bfloat16": _one("InnerProduct", "0=16 2=1536", storage="bfloat16"),
        **{f"operation {name}": trial for name, trial in _operations()},
        **{f"setting {name}": trial for name, trial in _settings()},
    }
