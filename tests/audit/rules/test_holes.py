"""weights.hole finds zeros that a download left, and spares those of padding, pruning and initialisation."""

import json
import struct

import gguf
import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

from audit.holes.rows import Rows
from audit.judgement import has_invalid_size
from audit.scan import scan
from audit.statistics.scanner import Scanner
from parsers.paths import find_models
from parsers.reading import Reader
from parsers.tensor import Tensor
from parsers.upload import Extent
from tests.auditing import analyse, audit_folder, errors, findings
from tests.parsers.ncnn import builders as ncnn
from tests.parsers.onnx import builders as onnx
from tests.parsers.ort.builders import converted
from tests.parsers.pytorch import builders as pytorch
from tests.parsers.tfjs import builders as tfjs

PAGE = 4096
TYPES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "int8": "I8"}


def dense(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 0.1, shape).astype(np.float32)


def sparse(*shape, share=0.6):
    values = dense(*shape)
    return np.where(np.abs(values) > np.quantile(np.abs(values), share), values, 0)


def zeroed(values, *index):
    values = values.copy()
    values[index] = 0
    return values


def write(folder, tensors, start=2056):
    """A safetensors file with the tensors in the given order, the first at byte `start`."""
    header, offset = {}, 0
    for name, values in tensors.items():
        offsets = [offset, offset := offset + values.nbytes]
        header[name] = {"dtype": TYPES[values.dtype.name], "shape": values.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode().ljust(start - 8)
    path = folder / "model.safetensors"
    path.write_bytes(struct.pack("<Q", len(text)) + text + b"".join(v.tobytes() for v in tensors.values()))
    return path


def punch(path, start, stop=None):
    data = bytearray(path.read_bytes())
    data[start:stop] = bytes(len(data[start:stop]))
    path.write_bytes(data)
    return range(len(data))[start:stop]


def assert_one_hole(path, hole):
    report = audit_folder(path.parent)
    (found,) = [f for f in report["findings"] if f["severity"] != "info"]
    assert (found["rule"], found["file"], found["cause"]) == ("weights.hole", path.name, "cut-download")
    assert found["offset"] <= hole.start
    assert hole.stop <= found["offset"] + found["expected_bytes"] <= found["offset"] + len(hole) + 64
    assert has_invalid_size(found)
    return found


def layers(count, make=dense, width=100):
    return {f"model.layers.{n}.proj.weight": make(40 + n, width) for n in range(count)}


def test_a_hole_over_several_tensors_is_one_error_with_its_range(tmp_path):
    path = write(tmp_path, layers(4))
    found = assert_one_hole(path, punch(path, 3 * PAGE, 10 * PAGE))
    assert found["message"] == (
        "model.safetensors has 28,672 zero bytes in a row, from byte 12,288 to byte 40,960. They overwrite "
        "part of model.layers.0.proj.weight, model.layers.1.proj.weight, part of model.layers.2.proj.weight."
    )


def test_the_service_finds_holes_although_it_does_not_hash(tmp_path):
    path = write(tmp_path, layers(2))
    punch(path, PAGE, 2 * PAGE)
    analysis = analyse({path.name: path}, hashes={path.name: "0" * 64})
    assert [f["offset"] for f in findings(analysis, "weights.hole")] == [PAGE]


@pytest.mark.parametrize("start", [5001, 384 * 1024 - 700, 384 * 1024 + 1000])
def test_a_hole_is_found_at_any_byte_and_across_the_blocks_of_the_scan(tmp_path, start):
    path = write(tmp_path, {"a.weight": dense(400, 300)})
    assert_one_hole(path, punch(path, start, start + PAGE))


def test_a_hole_over_a_whole_weight_is_found_where_rows_line_up_with_pages(tmp_path):
    path = write(tmp_path, {f"{name}.weight": dense(64, 64, seed=ord(name)) for name in "abc"}, start=PAGE)
    assert_one_hole(path, punch(path, 3 * PAGE, 10 * PAGE))


def test_each_of_two_holes_is_reported(tmp_path):
    path = write(tmp_path, {"a.weight": dense(100, 100), "b.weight": dense(64, 256)}, start=1216)
    holes = [punch(path, 2 * PAGE, 3 * PAGE), punch(path, 12 * PAGE, 13 * PAGE)]
    assert [f["offset"] for f in errors(audit_folder(tmp_path))] == [hole.start for hole in holes]


GAINS = {"first.norm.weight": 1 + dense(64), "a.weight": dense(64, 64)}
CAUGHT = {
    "in-a-sparse-matrix": (layers(3, sparse), 2 * PAGE, 3 * PAGE),
    "in-narrow-filters": ({"a.weight": dense(600, 1, 3, 3)}, 2 * PAGE, 3 * PAGE),
    "in-an-adapter": (
        {"q.lora_A.weight": dense(8, 64), "q.lora_B.weight": dense(900, 8)},
        2 * PAGE,
        3 * PAGE,
    ),
    "tail-of-a-sparse-model": (layers(3, sparse), 3 * PAGE, None),
    "tail-from-a-first-row": (layers(3), 2056 + 44, None),
    "exactly-the-last-gain": ({**GAINS, "norm.weight": 1 + dense(1024)}, -PAGE, None),
    "half-the-last-gain": ({**GAINS, "LayerNorm.gamma": 1 + dense(2048)}, -PAGE, None),
    "most-of-a-small-head": ({**GAINS, "classifier.weight": dense(2, 768)}, -PAGE, None),
    "last-rows-of-an-inner-layer": (layers(8, width=128), -PAGE, None),
}


@pytest.mark.parametrize(("tensors", "start", "stop"), CAUGHT.values(), ids=CAUGHT)
def test_holes_that_cut_no_dense_row_are_found(tmp_path, tensors, start, stop):
    path = write(tmp_path, tensors)
    assert not errors(audit_folder(tmp_path))
    assert_one_hole(path, punch(path, start, stop))


def sinusoids(positions, width):
    angles = np.arange(positions)[:, None] / 10_000 ** np.linspace(0, 1, width // 2)
    return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)


def blank(*shape):
    return np.zeros(shape, np.float32)


WIDE = dense(24, 2048)
SPARED = {
    "pruned-rows": {"a.weight": zeroed(dense(64, 100), slice(10, 40))},
    "pruned-rows-and-columns": {
        "a.weight": zeroed(zeroed(dense(64, 100), slice(10, 40)), ..., slice(80, None))
    },
    "pruned-block": {"a.weight": zeroed(dense(200, 2048), slice(8, 12), slice(512, 1536))},
    "pruned-by-magnitude": {"a.weight": sparse(100, 1024, share=0.998)},
    "padded-columns": {"a.weight": zeroed(WIDE, ..., slice(1024, None))},
    "padded-vocabulary": {**layers(8), "lm_head.weight": zeroed(dense(64, 128), slice(56, None))},
    "padding-then-zero-layers": {
        "embed.weight": zeroed(dense(50, 100), slice(30, None)),
        "a.weight": blank(30, 30),
        "b.weight": blank(30, 30),
    },
    "ternary": {"a.weight": zeroed(np.rint(dense(200, 96) * 8).clip(-1, 1).astype(np.int8), slice(50, 150))},
    "triangle": {"a.weight": np.tril(WIDE)},
    "sinusoids": {"embed_positions.weight": sinusoids(8, 2048)},
    "sinusoids-after-padding": {"embed_positions.weight": np.vstack([blank(2, 512), sinusoids(8, 512)])},
    "dead-experts": {"model.layers.0.experts.up_proj": zeroed(dense(8, 32, 40), [2, 3, 7])},
    "zero-convolutions": {
        **GAINS,
        "zero.0.weight": blank(32, 32, 1, 1),
        "zero.1.weight": blank(32, 32, 1, 1),
    },
    "gains-that-start-at-zero": {"a.norm.weight": blank(1024), **GAINS, "z.norm.weight": blank(1024)},
    "layer-zeroed-on-purpose": {**GAINS, "z.weight": blank(32, 32), "z.norm.weight": blank(1024)},
    "fused-bias": {**GAINS, "qkv.bias": zeroed(dense(3072), slice(1024, 2048))},
    "optimiser-state": {**GAINS, "optimizer.a.exp_avg": zeroed(dense(100 * 64), slice(1000, 3000))},
    "bfloat16": {"a.weight": zeroed(dense(200, 64), slice(100, None)).astype(ml_dtypes.bfloat16)},
}


@pytest.mark.parametrize("tensors", SPARED.values(), ids=SPARED)
@pytest.mark.parametrize("start", [2056, PAGE])
def test_a_models_own_zeros_are_no_hole(tmp_path, tensors, start):
    path = write(tmp_path, tensors, start)
    assert bytes(PAGE) in path.read_bytes()
    assert errors(audit_folder(tmp_path)) == []


def onnx_model():
    source = "g (float[1, 70] x) => (float[1, 70] y) { p = MatMul(x, a)  q = MatMul(p, b)  y = MatMul(q, c) }"
    return onnx.parse(source, a=[70, 70], b=[70, 70], c=[70, 70])


def as_onnx(folder):
    return onnx.save(onnx_model(), folder)


def as_ort(folder):
    (path := folder / "model.ort").write_bytes(converted(onnx_model()))
    return path


def as_ncnn(folder, storage="float16", more=""):
    lines = [f"InnerProduct fc{n} 1 1 v{n} v{n + 1} 0=100 1=1 2=10000{more}" for n in range(4)]
    return ncnn.write_model(folder, ("Input in 0 1 v0 0=100", *lines), storage=storage) / "model.bin"


def as_int8_ncnn(folder):
    return as_ncnn(folder, more=" 8=1")


def as_gguf(folder):
    kind = gguf.GGMLQuantizationType.Q8_0
    writer = gguf.GGUFWriter(path := folder / "model.gguf", "sample")
    for n in range(3):
        writer.add_tensor(f"blk.{n}.up.weight", gguf.quantize(dense(60, 320, seed=n), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def state_dict():
    stored = {str(n): dense(70, 70, seed=n).tobytes() for n in range(3)}
    return {f"fc{n}.weight": pytorch.tensor(pytorch.storage(n, 4900), (70, 70)) for n in stored}, stored


def as_zip(folder):
    value, stored = state_dict()
    (path := folder / "model.pt").write_bytes(
        pytorch.checkpoint(value, {f"data/{key}": data for key, data in stored.items()})
    )
    return path


def as_tfjs(folder):
    nodes = [tfjs.placeholder("x", 1, 256), tfjs.node("w", "Const"), tfjs.node("y", "MatMul", "x", "w")]
    tfjs.write_graph(folder, nodes, {"w": dense(256, 256)}, outputs=["y"], shard_bytes=2**16)
    return sorted(folder.glob("*.bin"))[1]


@pytest.mark.parametrize("stop", [7 * PAGE, None], ids=["middle", "tail"])
@pytest.mark.parametrize("make", [as_onnx, as_ort, as_ncnn, as_int8_ncnn, as_gguf, as_zip])
def test_a_hole_over_tags_records_and_checksums_is_still_one_error(tmp_path, make, stop):
    path = make(tmp_path)
    before = {f["rule"] for f in audit_folder(tmp_path)["findings"]}
    hole = punch(path, 3 * PAGE, stop)
    report = audit_folder(tmp_path)
    (found,) = [f for f in report["findings"] if f["rule"] not in before]
    assert (found["rule"], found["severity"]) == ("weights.hole", "error")
    assert hole.start - 16 <= found["offset"] <= hole.start


def test_a_shard_of_zeros_is_a_hole_although_it_holds_whole_rows(tmp_path):
    path = as_tfjs(tmp_path)
    assert assert_one_hole(path, punch(path, 0))["message"].startswith("All 65,536 bytes of")


def test_a_flipped_bit_beside_a_zero_row_is_only_a_failed_checksum(tmp_path):
    value, stored = state_dict()
    stored["0"] = bytes(5600) + stored["0"][5600:]
    data = pytorch.checkpoint(value, {f"data/{key}": data for key, data in stored.items()})
    (tmp_path / "model.pt").write_bytes(data.replace(stored["0"][-8:], b"damaged!"))
    assert [f["rule"] for f in errors(audit_folder(tmp_path))] == ["file.corrupt"]


@pytest.mark.parametrize("change", [lambda data: data + bytes(2 * PAGE), lambda data: data[:-5001]])
def test_padding_and_truncation_in_zeros_are_not_called_holes(tmp_path, change):
    model = onnx_model()
    model.graph.initializer[2].CopyFrom(numpy_helper.from_array(blank(70, 70), "c"))
    report = onnx.audit(change(model.SerializeToString()), tmp_path)
    assert [f["rule"] for f in errors(report)] == ["file.corrupt"]


def test_a_tensor_of_blocks_is_judged_by_its_zero_bytes_and_not_its_zero_values(tmp_path):
    path = as_gguf(tmp_path)
    punch(path, 2 * PAGE, 3 * PAGE)
    expected = {
        each.name: int((each.data.view(np.uint8) == 0).sum()) for each in gguf.GGUFReader(path).tensors
    }
    for _, model in find_models([path]):
        figures = scan(model, {}, (), None).figures
        with Reader() as reader:
            assert {t.name: Rows(t, figures[t], reader).zeros for t in model.tensors} == expected
    assert sum(expected.values()) > PAGE


def test_the_zero_bytes_of_a_view_are_counted_over_all_the_storage_that_it_spans(tmp_path):
    storage = zeroed(dense(64, 64) + 1j * dense(64, 64, seed=1), slice(40, 56)).astype(np.complex64)
    (path := tmp_path / "storage").write_bytes(data := storage.tobytes()[: -32 * 8])
    view = Tensor(
        "w", "complex64", (64, 32), 64 * 32 * 8, data=(Extent(path, 0, len(data)),), strides=(64, 1)
    )
    with Reader() as reader:
        assert Rows(view, Scanner(reader).measure(view), reader).zeros == data.count(0)
