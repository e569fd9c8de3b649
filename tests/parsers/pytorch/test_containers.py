"""Zips, streams and tars: what is recognised, and the one finding for each fault."""

import pickle
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest

from parsers import pytorch
from parsers.paths import find_models
from parsers.upload import File
from tests.auditing import audit_folder, errors, findings
from tests.parsers.pytorch import builders as b

PAIR = {"fc.weight": b.tensor(b.storage("0", 6), (2, 3)), "fc.bias": b.tensor(b.storage("1", 2), (2,))}
RECORDS = {"data/0": b.floats(6), "data/1": b.floats(2)}
STREAM = b.stream(PAIR, {"0": b.floats(6), "1": b.floats(2)})


def only_error(folder, data):
    (error,) = errors(audit_folder(b.written(folder, data)))
    return error


def sizes(finding):
    return finding["rule"], finding["tensor"], finding["expected_bytes"], finding["actual_bytes"]


def maxima(folder, data):
    return {tensor["name"]: tensor["max"] for tensor in audit_folder(b.written(folder, data))["tensors"]}


@pytest.mark.parametrize(
    "data",
    [
        b.zipped({"model.json": "{}", "group1-shard1of1.bin": "1234"}),
        b.zipped({"data.pkl": pickle.dumps([1]), "code/train.py": "", "model.onnx": "x"}),
        b.zipped({"model.pt": b.checkpoint(PAIR, RECORDS)}),
        b.zipped({"model.pt": b.checkpoint(PAIR, RECORDS)})[:-60],
        pickle.dumps({"labels": ["torch"]}),
        b"changes\ncall torch._utils._rebuild_tensor_v2 to load it\n",
    ],
    ids=["tfjs", "project", "wrapped", "wrapped-and-cut", "labels", "text"],
)
def test_other_files_are_not_claimed(tmp_path, data):
    assert pytorch.match(File.at("model.pt", b.written(tmp_path, data) / "model.pt")) is None


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (b.floats(5), ("weights.size-mismatch", "fc.weight", 24, 20)),
        (b.floats(7), ("weights.size-mismatch", "fc.weight", 24, 28)),
        (None, ("weights.missing", "fc.weight", 24, 0)),
    ],
    ids=["short", "long", "absent"],
)
def test_record_must_hold_exactly_its_storage(tmp_path, change, expected):
    assert sizes(only_error(tmp_path, b.checkpoint(PAIR, RECORDS | {"data/0": change}))) == expected


def test_view_beyond_its_storage_gives_the_bytes_that_it_needs(tmp_path):
    data = b.checkpoint({"w": b.tensor(b.storage("0", 6), (2, 3), offset=2)}, {"data/0": b.floats(6)})

    assert sizes(only_error(tmp_path, data)) == ("weights.size-mismatch", "w", 32, 24)


def test_record_that_no_tensor_uses_is_a_warning(tmp_path):
    report = audit_folder(b.written(tmp_path, b.checkpoint(PAIR, RECORDS | {"data/2": b.floats(4)})))

    assert "data/2" in findings(report, "weights.unused")[0]["message"]


def test_big_endian_and_deflated_records_give_the_same_values(tmp_path):
    swapped = {name: np.frombuffer(data, "<f4").astype(">f4").tobytes() for name, data in RECORDS.items()}
    data = b.checkpoint(PAIR, swapped | {"byteorder": "big"}, compression=zipfile.ZIP_DEFLATED)

    assert maxima(tmp_path, data) == {"fc.weight": 6, "fc.bias": 2}


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("record", ["data/0", "data.pkl", "version", "extra/notes"])
def test_flipped_bit_in_any_record_fails_its_crc(tmp_path, record, compression):
    data = bytearray(b.checkpoint(PAIR, RECORDS | {"extra/notes": "text"}, compression=compression))
    data[data.index(f"archive/{record}".encode()) + len(f"archive/{record}") + 1] ^= 4

    error = only_error(tmp_path, bytes(data))

    assert error["rule"] == "file.corrupt"
    assert record in error["message"]


def test_cut_zip_keeps_the_tensors_before_the_cut(tmp_path):
    whole = (b.SAMPLES / "dtypes.pt").read_bytes()

    report = audit_folder(b.written(tmp_path, whole[: whole.index(b"data/6F") - 60]))

    (error,) = errors(report)
    assert (report["format"], error["rule"], error["tensor"]) == ("pytorch", "file.corrupt", "int64")
    assert [t["name"] for t in report["tensors"] if t["max"]] == ["bool", "uint8", "int8", "int16", "int32"]


def test_archive_cut_in_its_first_weights_is_torchscript(tmp_path):
    report = audit_folder(b.written(tmp_path, (b.SAMPLES / "cnn-traced.pt").read_bytes()[:700]))

    assert (report["format"], [error["rule"] for error in errors(report)]) == (
        "torchscript",
        ["file.corrupt"],
    )


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b.checkpoint(PAIR, RECORDS, top=""), "not under one folder"),
        (b.checkpoint(PAIR, RECORDS | {"version": None}), "has no version record"),
        (b.checkpoint(PAIR, RECORDS | {"data.pkl": None}), "has no record data.pkl"),
        (b.checkpoint(PAIR, RECORDS | {"byteorder": "middle"}), "middle"),
        (b.checkpoint(b.tensor(b.storage("0", 6), (2, -3)), RECORDS), "negative"),
        (b.zipped({".data/extern_modules": "", ".data/version": "6"}), "torch.package"),
        (b.checkpoint(PAIR, RECORDS) * 2, "directory of another zip"),
        (b.checkpoint(PAIR, RECORDS | {"DATA.pkl": b.dumps({})}), "two records with the same name"),
        (b"PYTORCH1" + bytes(56), "preview"),
        (b.dumps(PAIR), "without its storages"),
    ],
    ids=range(10),
)
def test_unloadable_file_says_why(tmp_path, data, words):
    assert words in only_error(tmp_path, data)["message"]


def test_scales_must_match_the_channels(tmp_path):
    weights = b.Weights()
    scheme = (b.name("torch.per_channel_affine"), weights(3), weights(3), 0)
    stored = b.storage("q", 6, kind="QInt8")
    value = {"w": b.call("torch._utils._rebuild_qtensor", stored, 0, (2, 3), (3, 1), scheme, False, {})}

    error = only_error(tmp_path, b.checkpoint(value, weights.records | {"data/q": bytes(6)}))

    assert (error["rule"], error["tensor"]) == ("weights.shape-mismatch", "w")


def test_the_scales_of_a_model_are_not_all_held_at_once(tmp_path):
    weights, channels, value = b.Weights(), 2**14, {}
    for name in map(str, range(32)):
        scheme = (b.name("torch.per_channel_affine"), weights(channels), weights(channels), 0)
        stored = b.storage("q", channels, kind="QInt8")
        value[name] = b.call("torch._utils._rebuild_qtensor", stored, 0, (channels,), (1,), scheme, False, {})
    b.written(tmp_path, b.checkpoint(value, weights.records | {"data/q": bytes(channels)}))

    tracemalloc.start()
    for _, model in find_models([tmp_path]):
        held = tracemalloc.get_traced_memory()[0]
        keys = [tensor.encoding.key for tensor in model.tensors if tensor.encoding]
    tracemalloc.stop()

    # Stored fingerprints were made from these bytes.
    assert keys == [np.arange(1.0, channels + 1).tobytes() * 2 + b"0"] * 32
    assert held < sum(map(len, keys)) / 2


def test_values_that_share_a_byte_need_room_for_all_whatever_the_strides(tmp_path):
    value = {"w": b.tensor(b.storage("0", 2, kind="QUInt4x2"), (3, 4), strides=(0, 1))}

    error = only_error(tmp_path, b.checkpoint(value, {"data/0": bytes(2)}))

    assert sizes(error) == ("weights.size-mismatch", "w", 6, 2)


def test_sparse_values_must_match_the_indices(tmp_path):
    weights = b.Weights()
    layout = b.call("torch.serialization._get_layout", "torch.sparse_coo")
    value = {"w": b.call("torch._utils._rebuild_sparse_tensor", layout, (weights(2, 3), weights(4), (9, 9)))}

    error = only_error(tmp_path, b.checkpoint(value, weights.records))

    assert (error["rule"], error["tensor"]) == ("weights.shape-mismatch", "w.values")


def test_storage_view_of_a_stream_is_a_slice_of_its_root(tmp_path):
    window = b.storage("0", 6, ("1", 2, 3))
    inside = {"w": b.call("torch._utils._rebuild_tensor", window, 1, (2,), (1,))}

    assert maxima(tmp_path, b.stream(inside, {"0": b.floats(6)})) == {"w": 5}
    beyond = b.stream({"w": b.tensor(window, (4,))}, {"0": b.floats(6)})
    assert sizes(only_error(tmp_path, beyond)) == ("weights.size-mismatch", "w", 24, 20)


@pytest.mark.parametrize(
    ("data", "rule", "tensor"),
    [
        (STREAM[:-3], "file.corrupt", "fc.bias"),
        (STREAM + b"more", "weights.size-mismatch", None),
        (STREAM[:-30] + STREAM[-29:], "weights.size-mismatch", "fc.weight"),
    ],
    ids=["cut", "longer", "byte-lost"],
)
def test_stream_of_the_wrong_length_gives_both_lengths(tmp_path, data, rule, tensor):
    assert sizes(only_error(tmp_path, data)) == (rule, tensor, len(STREAM), len(data))


def test_storage_that_a_stream_leaves_out_is_missing(tmp_path):
    error = only_error(tmp_path, b.stream(PAIR, {"0": b.floats(6)}))

    assert sizes(error) == ("weights.missing", "fc.bias", 8, 0)


def test_stream_cut_anywhere_has_one_error(tmp_path):
    assert {only_error(tmp_path, STREAM[:end])["rule"] for end in range(15, len(STREAM), 7)} == {
        "file.corrupt"
    }


def test_tar_gives_tensors_and_storage_views(tmp_path):
    assert maxima(tmp_path, b.tar_checkpoint()) == {"fc.weight": 6, "fc.bias": 9}


def test_tar_cut_in_its_storages_keeps_what_is_before_the_cut(tmp_path):
    whole = b.tar_checkpoint()
    data = whole[: whole.index(b.floats(9)) + 28]

    assert only_error(tmp_path, data)["rule"] == "file.corrupt"
    assert maxima(tmp_path, data) == {"fc.weight": 6, "fc.bias": None}


def tar_member(name, data=b"", form=tarfile.PAX_FORMAT, **fields):
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for key, value in fields.items():
        setattr(info, key, value)
    return info.tobuf(form, "latin-1") + data + bytes(-len(data) % tarfile.BLOCKSIZE)


@pytest.mark.parametrize(
    "member",
    [
        tar_member("other", b.dumps(b.call("os.getcwd")), pax_headers={"path": "pickle"}),
        tar_member("pickle", type=tarfile.SYMTYPE, linkname="other"),
    ],
    ids=["renamed", "link"],
)
def test_tar_may_not_put_another_member_in_place_of_its_pickle(tmp_path, member):
    sound = b.tar_checkpoint()
    end = -(-len(sound.rstrip(b"\0")) // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE

    error = only_error(tmp_path, sound[:end] + member + bytes(1024))

    assert (error["rule"], error["offset"]) == ("file.corrupt", end)


def test_tar_that_starts_like_a_stream_is_read_as_torch_reads_it(tmp_path):
    first = tar_member(b.dumps(b.MAGIC).decode("latin-1"), form=tarfile.USTAR_FORMAT)

    report = audit_folder(b.written(tmp_path, first + b.tar_checkpoint()))

    assert (report["format_version"], report["summary"]["parameters"]) == ("tar", 8)
