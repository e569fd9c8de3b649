import struct

import gguf
import numpy as np
import pytest

from parsers.gguf import match
from parsers.gguf.blocks import TYPES
from parsers.paths import find_models
from parsers.reading import read_values
from parsers.upload import File
from tests.auditing import assert_survives_damage, audit_folder, errors, findings, write_files
from tests.parsers.gguf.builders import Kind, pack, sample_tensors, write_model

DECODED = [
    kind
    for kind, (elements, _) in gguf.GGML_QUANT_SIZES.items()
    if elements > 1 and kind not in (Kind.Q8_1, Kind.Q8_K, Kind.Q1_0)
]
ONES = np.ones(8, np.float32).tobytes()
PARAMETERS = 3 * 6 * 64 + 13


def model_at(path):
    ((_, model),) = find_models([path])
    return model


def audit_bytes(folder, data):
    return audit_folder(write_files(folder, {"model.gguf": data}))


def test_tensors_lie_where_the_gguf_package_finds_them(tmp_path):
    (path,) = write_model(tmp_path, describe=lambda writer: writer.add_custom_alignment(128))
    found = [(t.name, t.shape[::-1], t.offset, t.nbytes) for t in model_at(path).tensors]
    assert found == [
        (t.name, tuple(t.shape), t.data_offset, t.n_bytes) for t in gguf.GGUFReader(path).tensors
    ]
    report = audit_folder(tmp_path)
    assert (report["format"], report["format_version"], report["findings"]) == ("gguf", "3", [])
    assert report["summary"]["parameters"] == PARAMETERS


def test_block_sizes_are_those_of_the_gguf_package():
    sizes = {kind.value: size for kind, size in gguf.GGML_QUANT_SIZES.items()} | {Kind.Q8_1.value: (32, 36)}
    sizes[42] = (64, 18)  # Q2_0, which ggml has and the package does not yet.
    assert {code: (block.elements, block.nbytes) for code, block in TYPES.items()} == sizes


@pytest.mark.parametrize("kind", DECODED, ids=lambda kind: kind.name)
def test_blocks_decode_to_the_values_of_the_gguf_package(tmp_path, kind):
    rows = np.random.default_rng(1).integers(0, 256, (40, 3 * gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    (path,) = write_model(tmp_path, {"w": (rows, kind)})
    (tensor,) = model_at(path).tensors
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(rows, kind)
    assert (tensor.dtype, tensor.shape) == (kind.name.lower(), expected.shape)
    np.testing.assert_array_equal(read_values(tensor, tensor.count), expected.ravel())


def test_a_nan_scale_far_into_a_large_tensor_is_found(tmp_path):
    rows = gguf.quantize(np.random.default_rng(2).normal(size=(600, 512)).astype(np.float32), Kind.Q8_0)
    rows[-1, :2] = np.array([np.nan], np.float16).view(np.uint8)
    write_model(tmp_path, {"output.weight": (rows, Kind.Q8_0)})
    report = audit_folder(tmp_path)
    assert [finding["rule"] for finding in errors(report)] == ["weights.nan"]
    assert report["tensors"][0]["nan"] == 32
    assert report["tensors"][0]["mean"] == pytest.approx(
        np.nanmean(gguf.dequantize(rows, Kind.Q8_0), dtype=float)
    )


def test_every_block_type_is_measured(tmp_path):
    for code, block in TYPES.items():
        report = audit_bytes(tmp_path, pack([("w", [block.elements], code, 0)], b"\1" * block.nbytes))
        assert findings(report, "audit.incomplete") == []
        assert (report["tensors"][0]["nan"], report["summary"]["weight_bytes"]) == (0, block.nbytes)


def test_big_endian_numbers_are_read_and_blocks_are_only_sized(tmp_path):
    write_model(tmp_path, endianess=gguf.GGUFEndian.BIG)
    report = audit_folder(tmp_path)
    assert report["tensors"][1]["max"] == sample_tensors()["blk.0.attn_norm.weight"][0].max()
    assert {finding["rule"] for finding in report["findings"]} == {"audit.incomplete"}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_version_is_read(tmp_path, version):
    report = audit_bytes(tmp_path, pack([("w", [4, 2], 0, 0)], ONES, version=version))
    assert (report["verdict"], report["tensors"][0]["shape"]) == ("pass", [2, 4])


def test_metadata_is_kept_short_and_a_large_vocabulary_is_stepped_over(tmp_path):
    words = b"".join(struct.pack("<Q", size) + b"x" * size for size in (*range(40), 3_000_000, 0))
    vocabulary = struct.pack("<IQ", 8, 150_042) + words + (struct.pack("<Q", 5) + b"token") * 150_000
    nested = struct.pack("<IQIQhIQ", 9, 2, 3, 1, -5, 8, 0)
    metadata = [
        ("tokens", 9, vocabulary),
        ("template", 8, struct.pack("<Q", 5000) + b"t" * 5000),
        ("nested", 9, nested),
        ("epsilon", 6, struct.pack("<f", 1e-5)),
        ("sections", 9, struct.pack("<IQ2i", 5, 2, 16, -24)),
    ]
    write_files(tmp_path, {"model.gguf": pack([("w", [8], 0, 0)], ONES, metadata)})
    model = model_at(tmp_path)
    assert (model.problems, read_values(model.tensors[0], 8).sum()) == ((), 8)
    assert audit_folder(tmp_path)["metadata"] == {
        "tokens": "150,042 items",
        "template": "t" * 199 + "…",
        "nested": "2 items",
        "epsilon": "1e-05",
        "sections": "16, -24",
    }


def test_a_vocabulary_with_no_tensors_passes(tmp_path):
    write_model(tmp_path, {})
    assert audit_folder(tmp_path)["findings"] == []


def test_every_cut_before_the_last_padding_is_one_error(tmp_path):
    (path,) = write_model(tmp_path)
    whole, last = path.read_bytes(), gguf.GGUFReader(path).tensors[-1]
    end = int(last.data_offset + last.n_bytes)
    for length in (*range(4, end, 13), end - 1):
        path.write_bytes(whole[:length])
        model = model_at(path)
        assert model.format == "gguf"
        assert [problem.rule for problem in model.problems] in (["file.corrupt"], ["weights.size-mismatch"])
    assert (model.problems[0].expected_bytes, model.problems[0].actual_bytes) == (end, end - 1)
    assert end < len(whole)
    assert audit_bytes(tmp_path, whole[:end])["findings"] == []


@pytest.mark.parametrize(
    ("data", "rule", "words"),
    [
        (pack([("w", [8], 0, 0)], ONES, version=4), "file.corrupt", "version 4"),
        (pack([("w", [8], 9999, 0), ("v", [8], 0, 32)], ONES * 2), "file.corrupt", "type 9,999"),
        (pack([("w", [16, 2], 8, 0)], bytes(34)), "file.corrupt", "rows of 16"),
        (pack([("w", [8], 0, 0), ("v", [7], 0, 36)], ONES * 2), "file.corrupt", "alignment, 32"),
        (pack([("w", [8], 0, 32)], ONES * 2), "file.corrupt", "not at 0"),
        (pack([("w", [8], 0, 0), ("w", [8], 0, 32)], ONES * 2), "file.corrupt", "named w"),
        (pack([("w", [2**40, 2**40], 0, 0)], ONES), "file.corrupt", "no file can hold"),
        (pack([], b"", [("a", 0, b"1"), ("a", 0, b"1")]), "file.corrupt", "repeats a key"),
        (pack([], b"", [("a", 13, b"1")]), "file.corrupt", "value type 13"),
        (pack([], b"", [("a", 9, struct.pack("<IQ", 8, 2**60))]), "file.corrupt", "entry 1 of 1 ('a')"),
        (pack([], b"", [("general.alignment", 4, struct.pack("<I", 24))]), "file.corrupt", "power of two"),
        (
            pack([("w", [16], 0, 0), ("v", [8], 0, 32)], ONES * 2),
            "weights.size-mismatch",
            "needs 64 bytes, but 32",
        ),
        (
            pack([("w", [16], 1, 0), ("v", [8], 0, 64)], ONES * 3),
            "weights.size-mismatch",
            "needs 32 bytes, but 64",
        ),
        (pack([("w", [8], 0, 0)], ONES * 2), "weights.size-mismatch", "32 bytes follow"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_problem_is_one_error_that_names_it(tmp_path, data, rule, words):
    (error,) = errors(audit_bytes(tmp_path, data))
    assert error["rule"] == rule
    assert words in error["message"]


def test_tensors_stored_out_of_order_are_a_warning(tmp_path):
    report = audit_bytes(tmp_path, pack([("w", [8], 0, 32), ("v", [8], 26, 0)], ONES * 2))
    assert report["verdict"] == "pass"
    assert "llama.cpp" in findings(report, "file.corrupt")[0]["message"]


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_the_parts_of_a_split_are_one_model_from_any_of_them(tmp_path, small_first_shard):
    paths = write_model(tmp_path, split_max_tensors=2, small_first_shard=small_first_shard)
    report = audit_folder(tmp_path)
    assert (report["findings"], report["summary"]["parameters"]) == ([], PARAMETERS)
    model = model_at(paths[-1])
    assert [file.path for file in model.files] == [path.name for path in paths]
    assert model.metadata["general.name"] == "sample"


@pytest.mark.parametrize("lost", [0, 1])
def test_an_absent_part_is_named(tmp_path, lost):
    path = write_model(tmp_path, split_max_tensors=2)[lost]
    path.unlink()
    assert [(e["rule"], e["file"]) for e in errors(audit_folder(tmp_path))] == [
        ("weights.missing", path.name)
    ]


@pytest.mark.parametrize(
    ("content", "rule"),
    [
        (lambda _: b"version https://git-lfs.github.com/spec/v1\nsize 900\n", "file.lfs-pointer"),
        (lambda other: other, "weights.missing"),
        (lambda other: other[:30], "file.corrupt"),
        (lambda other: other[:6], "file.corrupt"),
    ],
)
@pytest.mark.parametrize("spoilt", [0, 1])
def test_a_part_that_is_something_else_is_one_error(tmp_path, content, rule, spoilt):
    paths = write_model(tmp_path, split_max_tensors=2)
    paths[spoilt].write_bytes(content(paths[1 - spoilt].read_bytes()))
    assert [(e["rule"], e["file"]) for e in errors(audit_folder(tmp_path))] == [(rule, paths[spoilt].name)]


def test_parts_that_hold_too_few_tensors_are_found(tmp_path):
    first, _ = write_model(tmp_path, split_max_tensors=2)
    kept = first.read_bytes()
    write_model(tmp_path, split_max_tensors=3)
    first.write_bytes(kept)
    (error,) = errors(audit_folder(tmp_path))
    assert "declares 4 tensors in all, but the parts hold 3" in error["message"]
    assert error["cause"] == "mixed-versions"


def test_a_renamed_part_is_not_taken_for_the_whole(tmp_path):
    first, second = write_model(tmp_path, split_max_tensors=2)
    first.rename(tmp_path / "model.gguf")
    second.unlink()
    (error,) = errors(audit_folder(tmp_path))
    assert "part 1 of 2" in error["message"]


def test_text_that_starts_with_the_magic_is_not_claimed(tmp_path):
    write_files(tmp_path, {"README.md": "GGUF files of this model\n"})
    assert match(File.at("README.md", tmp_path / "README.md")) is None


@pytest.mark.parametrize("split_max_tensors", [0, 2])
def test_damage_ends_in_a_report(tmp_path, split_max_tensors):
    write_model(tmp_path, split_max_tensors=split_max_tensors)
    assert_survives_damage(tmp_path, seed=1, rounds=60)
