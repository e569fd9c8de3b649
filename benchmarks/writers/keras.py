"""A Keras model of dense layers: a .keras zip, or a whole model in HDF5."""

from __future__ import annotations

import json
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import h5py

from benchmarks.writers.splicing import save
from benchmarks.writers.values import ELEMENTS, WIDTH, channel_scales, element_bytes, layers
from tests.parsers.keras.builders import layer, members, sequential

_INT8 = {
    "module": "keras.dtype_policies",
    "class_name": "QuantizedDTypePolicy",
    "config": {"mode": "int8", "source_name": "float32"},
}


def _reserve(group: h5py.Group, name: str, dtype: str) -> int:
    """The offset of a kernel whose room is left as a hole in the file."""
    plan = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plan.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    stored = "V2" if dtype == "bfloat16" else dtype
    kernel = group.create_dataset(name, (WIDTH, WIDTH), stored, dcpl=plan, fill_time="never")
    if dtype == "bfloat16":
        kernel.attrs["dtype"] = dtype
    return kernel.id.get_offset()


def _by_position(file: h5py.File, count: int, dtype: str) -> Iterator[int]:
    for n in range(count):
        group = file.create_group(f"layers/dense_{n}/vars" if n else "layers/dense/vars")
        yield _reserve(group, "0", dtype)
        if dtype == "int8":
            group["1"] = 1 / channel_scales(n)


def _by_list(file: h5py.File, count: int, dtype: str, config: dict) -> Iterator[int]:
    file.attrs.update(keras_version="3.16.0", backend="tensorflow", model_config=json.dumps(config))
    root = file.create_group("model_weights")
    root.attrs.update(keras_version="3.16.0", layer_names=[f"fc{n}" for n in range(count)])
    for n in range(count):
        group = root.create_group(f"fc{n}")
        group.attrs["weight_names"] = ["kernel", "kernel_scale"] if dtype == "int8" else ["kernel"]
        yield _reserve(group, "kernel", dtype)
        if dtype == "int8":
            group["kernel_scale"] = 1 / channel_scales(n)


def _filled(outline: BinaryIO, offsets: list[int], kernels: Iterator[bytes]) -> Iterator[bytes]:
    outline.seek(0)
    for offset, kernel in zip(offsets, kernels, strict=True):
        yield from (outline.read(offset - outline.tell()), kernel)
        outline.seek(offset + len(kernel))
    yield outline.read()


def write(size: int, folder: Path, dtype: str = "float32", form: str = "keras") -> None:
    """`form` is `keras` or `h5`. Keras stores no float8."""
    count = size // (ELEMENTS * element_bytes(dtype))
    settings = {"units": WIDTH, "use_bias": False, "dtype": _INT8 if dtype == "int8" else dtype}
    config = sequential([None, WIDTH], *(layer("Dense", f"fc{n}", **settings) for n in range(count)))
    if form == "keras":
        config |= {"module": "keras", "build_config": {"input_shape": [None, WIDTH]}}
        for each in config["config"]["layers"]:
            each["module"] = "keras.layers"
    with tempfile.NamedTemporaryFile() as outline:
        with h5py.File(outline.name, "w") as file:
            places = (
                _by_list(file, count, dtype, config) if form == "h5" else _by_position(file, count, dtype)
            )
            offsets = list(places)
        content = _filled(outline, offsets, layers(size, dtype))
        if form == "h5":
            save(folder / "model.h5", content)
            return
        with zipfile.ZipFile(folder / "model.keras", "w") as archive:
            for name in ("metadata.json", "config.json"):
                archive.writestr(name, members(config)[name])
            with archive.open("model.weights.h5", "w", force_zip64=True) as stream:
                stream.writelines(content)
