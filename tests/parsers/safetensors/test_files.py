import json
import random

import ml_dtypes
import numpy as np
import pytest
import safetensors

from parsers.paths import find_models
from parsers.safetensors import match
from parsers.safetensors.header import DTYPE_NAMES
from parsers.upload import File
from tests.auditing import assert_survives_damage, audit_folder, damaged, errors, findings, write_files
from tests.parsers.safetensors.builders import entry, pack, sample_arrays, write_model

DATA = np.arange(1, 7, dtype=np.float32).tobytes()
PAIR = entry(0, 8, [2])
SPELT = json.dumps(PAIR).encode()


def library_accepts(data):
    try:
        safetensors.deserialize(data)
    except safetensors.SafetensorError:
        return False
    return True


def audit_bytes(folder, data):
    return audit_folder(write_files(folder, {"model.safetensors": data}))


def test_figures_are_those_of_the_saved_arrays(tmp_path):
    write_model(tmp_path, name="weights.DAT")
    report, arrays = audit_folder(tmp_path), sample_arrays()
    assert (report["format"], report["findings"]) == ("safetensors", [])
    assert report["summary"]["parameters"] == sum(array.size for array in arrays.values())
    for tensor in report["tensors"]:
        array = arrays[tensor["name"]]
        assert (tensor["dtype"], tuple(tensor["shape"])) == (array.dtype.name, array.shape)
        assert tensor["mean"] == (pytest.approx(array.mean(dtype=float)) if array.size else None)


@pytest.mark.parametrize(("stored", "name"), DTYPE_NAMES.items())
def test_every_dtype_has_the_size_that_the_library_wants(tmp_path, stored, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    bits = int(stored[1]) if name.startswith(("float4", "float6_")) else 8 * dtype.itemsize
    pattern = np.ones(1, dtype).tobytes()
    ones = sum(int.from_bytes(pattern, "little") << bits * index for index in range(8)).to_bytes(
        bits, "little"
    )
    data = pack({"t": entry(0, bits, [8], stored)}, ones)
    assert library_accepts(data)
    report = audit_bytes(tmp_path, data)
    assert (report["verdict"], report["tensors"][0]["dtype"], report["tensors"][0]["max"]) == (
        "pass",
        name,
        None if name == "complex64" else 1,
    )


@pytest.mark.parametrize(
    "data",
    [
        pack({}, b""),
        pack({"b": entry(8, 24, [4]), "a": PAIR}, DATA),
        pack(b' \n{"a":' + SPELT + b"}\t  ", DATA[:8]),
        pack(b'{"a":' + SPELT + b',"a":' + SPELT + b"}", DATA[:8]),
        pack({"__metadata__": None, "": {**PAIR, "note": 1}}, DATA[:8]),
        pack({"__metadata__": {"notes": "x" * 9000}, "a": PAIR, "none": entry(0, 0, [0, 3])}, DATA[:8]),
    ],
    ids=["empty", "any order", "padded", "repeated", "odd", "long metadata"],
)
def test_what_the_library_accepts_passes(tmp_path, data):
    assert library_accepts(data)
    assert audit_bytes(tmp_path, data)["findings"] == []


@pytest.mark.parametrize(
    ("data", "rule", "words"),
    [
        (
            pack({"a": PAIR, "b": entry(12, 24, [3])}, DATA),
            "file.corrupt",
            "4 bytes that belong to no tensor",
        ),
        (pack({"a": entry(4, 24, [5])}, DATA), "file.corrupt", "the header ends"),
        (pack({"a": PAIR, "b": entry(4, 24, [5])}, DATA), "file.corrupt", "share 4 bytes"),
        (pack({"a": PAIR, "b": PAIR}, DATA[:8]), "file.corrupt", "share 8 bytes"),
        (pack({"a": PAIR}, DATA), "weights.size-mismatch", "16 bytes follow"),
        (
            pack({"a": PAIR, "b": entry(8, 24, [4])}, DATA[:5]),
            "weights.size-mismatch",
            "a has 5 of its 8 bytes",
        ),
        (pack({"a": entry(0, 12, [2]), "b": entry(8, 24, [4])}, DATA), "weights.size-mismatch", "holds 12"),
        (pack({"a": entry(0, 12, [2])}, DATA[:8]), "weights.size-mismatch", "holds 12"),
        (pack({"a": entry(0, 2, [3], "F4")}, b"12"), "weights.size-mismatch", "12 bits"),
        (pack({"a": entry(0, 8, [2], "F31")}, DATA[:8]), "file.corrupt", "'F31'"),
        (pack({"__metadata__": {"epoch": 3}, "a": PAIR}, DATA[:8]), "file.corrupt", "'epoch'"),
        (pack({"a": entry(0, 8, [2.0])}, DATA[:8]), "file.corrupt", "shape"),
        (pack({"a": entry(0, 8, [2, True])}, DATA[:8]), "file.corrupt", "shape"),
        (pack({"a": entry(0, 0, [2**40, 2**40, 0])}, b""), "file.corrupt", "no file can hold"),
        (pack({"a": entry(8, 0, [2])}, DATA[:8]), "file.corrupt", "ends before"),
        (pack({"a": {"dtype": "F32", "shape": [2]}}, DATA[:8]), "file.corrupt", "no data_offsets"),
        (pack({"\ud800": PAIR}, DATA[:8]), "file.corrupt", "Unicode"),
        (pack({"a": {**PAIR, "note": float("nan")}}, DATA[:8]), "file.corrupt", "number"),
        (pack(b'{"a":{"dtype":"F32",' + SPELT[1:] + b"}", DATA[:8]), "file.corrupt", "dtype twice"),
        (pack(b'{"a":' + SPELT + b"}\0", DATA[:8]), "file.corrupt", "valid JSON at byte"),
        (pack(b'{"\xff":' + SPELT + b"}", DATA[:8]), "file.corrupt", "UTF-8 at byte 10"),
        (pack(b"[" * 100_000, b""), "file.corrupt", "nested"),
        (pack({"a": PAIR}, b"")[:20], "file.corrupt", "only 12 follow"),
        ((2**40).to_bytes(8, "little") + b'{"a":' + SPELT + b"}", "file.corrupt", "100,000,000"),
        (bytes(64), "file.corrupt", "header of 0 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_the_library_refuses_is_one_error_that_names_the_fault(tmp_path, data, rule, words):
    assert not library_accepts(data)
    (error,) = errors(audit_bytes(tmp_path, data))
    assert error["rule"] == rule
    assert words in error["message"]


def test_a_range_that_does_not_fit_its_shape_leaves_the_others_measured(tmp_path):
    report = audit_bytes(tmp_path, pack({"a": entry(0, 8, [3]), "b": entry(8, 24, [4])}, DATA))
    (error,) = errors(report)
    assert (error["tensor"], error["expected_bytes"], error["actual_bytes"]) == ("a", 12, 8)
    assert [tensor["max"] for tensor in report["tensors"]] == [None, 6]


def test_the_verdict_on_a_damaged_file_is_the_librarys(tmp_path):
    path = write_model(tmp_path, {name: array.ravel()[:4] for name, array in sample_arrays().items()})
    whole, rng = path.read_bytes(), random.Random(0)
    for _ in range(600):
        data = damaged(whole, rng)
        path.write_bytes(data)
        ((_, model),) = find_models([path])
        assert (not model.problems) == library_accepts(data), data


def test_only_learned_matrices_are_suspect_when_all_zero(tmp_path):
    square, vector = np.zeros((8, 8), np.float32), np.zeros(8, np.float32)
    rightly_zero = {"fc.bias": vector, "bn.weight": vector, "q.lora_B.weight": square, "mask_token": square}
    write_model(tmp_path, {"fc.weight": square, **rightly_zero})
    assert [f["tensor"] for f in findings(audit_folder(tmp_path), "weights.all-zero")] == ["fc.weight"]


@pytest.mark.parametrize(
    "content",
    [
        b'{"architectures": ["GPT2"], "weights": "model.safetensors"}',
        b'{"metadata": {}, "weight_map": {"a": "pytorch_model-00001-of-00002.bin"}}',
        b'example {"dtype": "F32", "data_offsets": [0, 8]}',
        bytes(4096),
        np.arange(64).tobytes(),
        pack({"name": "some other container"}, DATA),
    ],
    ids=["config", "pytorch index", "text", "zeros", "raw numbers", "other JSON header"],
)
def test_other_files_are_not_claimed(tmp_path, content):
    write_files(tmp_path, {"other": content})
    assert match(File.at("other", tmp_path / "other")) is None


def test_damage_ends_in_a_report(tmp_path):
    write_model(tmp_path)
    assert_survives_damage(tmp_path, seed=1, rounds=80)
