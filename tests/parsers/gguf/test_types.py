"""Types that the gguf package cannot decode, and types newer than any that are known here."""

import struct

import numpy as np
import pytest

from parsers.paths import find_models
from parsers.reading import read_values
from tests.auditing import audit_folder, errors, write_files
from tests.parsers.gguf.builders import pack

ONES = np.ones(8, np.float32).tobytes()
NEW = 77
BLOCKS = bytes(range(64))


def audit(folder, entries, data):
    return audit_folder(write_files(folder, {"model.gguf": pack(entries, data)}))


@pytest.mark.parametrize(
    ("code", "dtype", "byte", "levels"),
    [(42, "q2_0", 0b11_10_01_00, [-1, 0, 1, 2]), (41, "q1_0", 0b0000_0110, [-1, 1, 1, -1, -1, -1, -1, -1])],
)
def test_blocks_of_one_and_two_bits_decode_as_in_ggml(tmp_path, code, dtype, byte, levels):
    blocks = b"".join(struct.pack("<e", scale) + bytes([byte] * 16) for scale in (0.5, -3))
    report = audit(
        tmp_path, [("w", [16 * len(levels), 2], code, 0), ("v", [8], 0, 64)], blocks.ljust(64) + ONES
    )
    assert report["findings"] == []
    ((_, model),) = find_models([tmp_path])
    tensor = model.tensors[0]
    assert (tensor.dtype, tensor.nbytes) == (dtype, 36)
    assert read_values(tensor, 999).tolist() == [scale * n for scale in (0.5, -3) for n in levels * 16]


@pytest.mark.parametrize(("code", "layout", "length"), [(9, "<ee32b", 32), (15, "<f256b16h", 256)])
def test_q8_1_and_q8_k_are_a_scale_times_integers_whatever_their_sums(tmp_path, code, layout, length):
    integers, scales = list(range(-128, 128, 256 // length)), (0.5, -3)
    fields = [np.nan, *integers] if code == 9 else [*integers, *range(16)]
    blocks = b"".join(struct.pack(layout, scale, *fields) for scale in scales)
    report = audit(tmp_path, [("w", [length, 2], code, 0)], blocks)
    assert (report["findings"], report["tensors"][0]["max"], report["tensors"][0]["zeros"]) == ([], 384, 2)
    ((_, model),) = find_models([tmp_path])
    assert read_values(model.tensors[0], 999).tolist() == [scale * n for scale in scales for n in integers]


@pytest.mark.parametrize("order", ["wab", "awb", "abw"])
def test_a_newer_type_is_incomplete_and_its_neighbours_are_measured(tmp_path, order):
    entries, data = [], b""
    for name in order:
        entries.append((name, [256], NEW, len(data)) if name == "w" else (name, [8], 0, len(data)))
        data += BLOCKS if name == "w" else ONES
    report = audit(tmp_path, entries, data)
    (finding,) = report["findings"]
    assert (report["verdict"], finding["rule"], finding["tensor"]) == ("pass", "audit.incomplete", "w")
    assert f"type {NEW}" in finding["message"]
    assert {t["name"]: (t["bytes"], t["mean"]) for t in report["tensors"]} == {
        "a": (32, 1),
        "b": (32, 1),
        "w": (64, None),
    }


@pytest.mark.parametrize(
    ("entries", "data"),
    [
        ([("a", [8], 0, 0), ("w", [256], NEW, 32)], ONES[:20]),
        ([("a", [8], 0, 0), ("w", [256], NEW, 32)], ONES),
        ([("w", [256], NEW, 0), ("a", [8], 0, 64)], BLOCKS[:40]),
        ([("w", [256], NEW, 0), ("a", [8], 0, 64)], BLOCKS + ONES * 2),
        ([("a", [16], 0, 0), ("w", [256], NEW, 32)], ONES + BLOCKS),
        ([("w", [256], NEW, 0), ("a", [8], 0, 0)], ONES),
    ],
    ids=["cut before it", "cut at its start", "cut in it", "too long", "overlapped", "no room"],
)
def test_a_newer_type_hides_no_wrong_size(tmp_path, entries, data):
    assert [error["rule"] for error in errors(audit(tmp_path, entries, data))] == ["weights.size-mismatch"]


@pytest.mark.parametrize("code", [4, 31, 2**31])
def test_a_removed_type_or_a_wild_number_is_still_corrupt(tmp_path, code):
    report = audit(tmp_path, [("w", [256], code, 0), ("a", [8], 0, 64)], BLOCKS + ONES)
    assert [(error["rule"], error["tensor"]) for error in errors(report)] == [("file.corrupt", "w")]
