import json

import pytest

from parsers import tfjs
from parsers.upload import File
from tests.auditing import audit_folder, errors, write_files
from tests.parsers.tfjs.builders import edit, only_error, rewrite, rules, write_classifier, write_convnet


def late_topology(data):
    return json.dumps({"userDefinedMetadata": {"notes": '{[\\"' * 300_000}, **json.loads(data)}).encode()


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: json.dumps(json.loads(data), indent=2).replace("\n", "\r\n").encode(),
        lambda data: json.dumps(dict(reversed(json.loads(data).items()))).encode(),
        lambda data: data.replace(b'"format": "graph-model", ', b""),
        lambda data: data.replace(b"key_0", b"cl\xe9"),
        late_topology,
    ],
)
def test_the_json_is_read_however_it_was_saved(tmp_path, saved):
    clean = audit_folder(write_classifier(tmp_path))
    rewrite(tmp_path / "model.json", saved)
    (tmp_path / "model.json").rename(tmp_path / "FACE.TXT")
    report = audit_folder(tmp_path)
    assert (report["format"], report["findings"]) == ("tfjs", [])
    assert (report["summary"], report["tensors"]) == (clean["summary"], clean["tensors"])


@pytest.mark.parametrize(
    "text",
    [
        '{"model_type": "bert", "format": "pt"}',
        '{"modelTopology": 17, "weightsManifest": 18}',
        '{"model": {"vocab": {"modelTopology": 17}}}',
        '{"example": {"modelTopology": {}, "weightsManifest": []}}',
        '{"about": "the \\"modelTopology\\": {} key"}',
        '{"format": "graph-model", "labels": ["cat"]}',
        '{"class_name": "Sequential", "config": {"layers": []}}',
        '[{"weights": [0.5, 0.5], "paths": ["a"]}]',
        'Look for "modelTopology": {',
    ],
)
def test_other_json_is_not_a_model(tmp_path, text):
    write_files(tmp_path, {"config.json": text})
    assert tfjs.match(File.at("config.json", tmp_path / "config.json")) is None


@pytest.mark.parametrize("write", [write_classifier, write_convnet])
def test_a_cut_file_keeps_its_format_and_has_one_error(tmp_path, write):
    data = (write(tmp_path) / "model.json").read_bytes()
    for length in range(30, len(data), 23):
        (tmp_path / "model.json").write_bytes(data[:length])
        report = audit_folder(tmp_path)
        assert report["format"] == "tfjs"
        assert [(f["rule"], f["offset"]) for f in report["findings"]] == [("file.corrupt", length)]


def test_a_cut_file_keeps_the_nodes_before_the_cut(tmp_path):
    rewrite(write_classifier(tmp_path) / "model.json", lambda data: data[: data.index(b'"MatMul"')])
    assert audit_folder(tmp_path)["summary"]["ops"] == {
        "Const": 4,
        "Placeholder": 1,
        "_FusedConv2D": 1,
        "Mean": 1,
    }


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (lambda data: data.decode().encode("utf-16"), "UTF-16"),
        (lambda data: data.replace(b'"versions": {}', b'"versions": {"producer": NaN}'), "holds NaN"),
        (lambda data: data.replace(b'"versions": {}', b'\n"versions": {},'), "line 2"),
        (lambda data: data * 2, "Extra data"),
    ],
)
def test_text_that_a_browser_cannot_parse_is_corrupt_but_still_read(tmp_path, saved, words):
    rewrite(write_classifier(tmp_path) / "model.json", saved)
    report = audit_folder(tmp_path)
    (error,) = errors(report)
    assert error["rule"] == "file.corrupt" and words in error["message"]
    assert report["summary"]["nodes"] == 9


@pytest.mark.parametrize("value", ["[" * 200_000, "9" * 5000])
def test_json_beyond_reason_is_past_a_limit(tmp_path, value):
    write_files(tmp_path, {"model.json": '{"modelTopology": {"node": ' + value + "}}"})
    assert only_error(tmp_path)["rule"] == "file.limit"


def test_half_a_surrogate_pair_is_replaced_and_a_whole_one_kept(tmp_path):
    name = rb"a\ud800\\ud800\ud83d\ude00"
    rewrite(write_classifier(tmp_path) / "model.json", lambda data: data.replace(b"conv/bias", name))
    assert audit_folder(tmp_path)["tensors"][1]["name"] == "a\ufffd\\ud800\U0001f600"


@pytest.mark.parametrize("topology", [None, {}, "graph"])
def test_weights_without_a_topology_are_measured_and_the_file_is_corrupt(tmp_path, topology):
    edit(write_classifier(tmp_path), lambda document: document.update(modelTopology=topology))
    assert rules(tmp_path) == [("error", "file.corrupt")]
    assert audit_folder(tmp_path)["tensors"][2]["max"] == 2


def test_a_manifest_by_itself_is_measured_and_says_what_was_not_checked(tmp_path):
    path = write_classifier(tmp_path) / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text())["weightsManifest"]))
    assert rules(tmp_path) == [("warning", "audit.incomplete")]
    assert audit_folder(tmp_path)["summary"]["parameters"] == 1538
