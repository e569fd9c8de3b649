"""The benchmarks' models are what they claim to be, or their figures would mean nothing."""

import importlib

import h5py
import numpy as np
import pytest
from gguf import GGUFReader
from safetensors.numpy import load_file

from benchmarks.memory import LAYOUTS, measured_bytes
from benchmarks.writers.values import ELEMENTS, LAYER_BYTES, WIDTH, element_bytes, layers, pruned
from parsers.formats import FORMATS
from tests.auditing import audit_folder
from tests.parsers.ncnn.runtime import ask
from tests.parsers.onnx.builders import session

SIZE = 2 * LAYER_BYTES
"""Two layers, so that the place of a later one counts too."""
FLOAT32 = [
    pytest.param(name, layout.options, id=f"{name} {layout.title}")
    for name, layouts in LAYOUTS.items()
    for layout in layouts
    if name != "gguf"
]


def write(name, size, folder, **options):
    importlib.import_module(f"benchmarks.writers.{name.replace('-', '_')}").write(size, folder, **options)
    report = audit_folder(folder)
    assert (report["format"], report["verdict"], report["findings"]) == (name, "pass", [])
    assert measured_bytes(report) >= 0.99 * size
    return report


def matrices(prune):
    stored = map(pruned, layers(SIZE)) if prune else layers(SIZE)
    return [np.frombuffer(layer, np.float32).reshape(WIDTH, WIDTH) for layer in stored]


def test_every_format_has_a_row():
    assert LAYOUTS.keys() == FORMATS.keys()


@pytest.mark.parametrize(("name", "options"), FLOAT32)
def test_a_model_passes_with_all_of_its_weights(tmp_path, name, options):
    report = write(name, SIZE, tmp_path, **options)
    assert report["summary"]["parameters"] == 2 * ELEMENTS
    first, second = matrices(options.get("prune"))
    assert {tensor["max"] for tensor in report["tensors"]} == {first.max(), second.max()}
    if name in ("onnx", "ort"):
        (result,) = session(tmp_path / f"model.{name}").run(None, {"v0": first[:1]})
        np.testing.assert_allclose(result, first[:1] @ first @ second, atol=1e-6)
    elif name == "ncnn":
        (answer,) = ask(
            [{"param": tmp_path / "model.param", "bin": tmp_path / "model.bin", "feed": {"b0": [WIDTH]}}]
        )
        assert answer["shapes"]["b2"] == [WIDTH]
    elif name == "safetensors":
        stored = load_file(tmp_path / "model.safetensors")
        assert np.array_equal(np.vstack([stored[key] for key in sorted(stored)]), np.vstack([first, second]))
    elif options.get("form") == "h5":
        with h5py.File(tmp_path / "model.h5") as file:
            assert np.array_equal(file["model_weights/fc1/kernel"], second)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name in ("tflite", "keras", "torch-export")
        for dtype in ("bfloat16", "float16", "float8_e4m3fn", "int8")
        if (name, dtype) != ("keras", "float8_e4m3fn")
    ],
)
def test_a_model_has_the_type_that_is_asked_for(tmp_path, name, dtype):
    report = write(name, ELEMENTS * element_bytes(dtype), tmp_path, dtype=dtype)
    assert [tensor["count"] for tensor in report["tensors"] if tensor["dtype"] == dtype] == [ELEMENTS]


def test_the_gguf_model_passes_and_its_library_reads_it(tmp_path):
    report = write("gguf", 2**20, tmp_path, **LAYOUTS["gguf"][0].options)
    tensors = GGUFReader(tmp_path / "model.gguf").tensors
    assert report["summary"]["parameters"] == sum(tensor.n_elements for tensor in tensors) > 0
