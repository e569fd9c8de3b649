"""torch loaded and ran the samples when samples/make.py wrote them."""

import json
import shutil
import zipfile

import pytest

from parsers.torch_export.expressions import is_arithmetic, size
from tests.audit.diff_values.comparing import compared, is_same
from tests.auditing import assert_survives_damage, audit_folder, errors, findings, graph_of, write_files
from tests.parsers.pytorch import builders as pytorch
from tests.parsers.torch_export.builders import GRAPH, SAMPLES, WEIGHTS, meta, records_of, save

MACS = json.loads((SAMPLES / "macs.json").read_text())
CHECKPOINT = (SAMPLES / "cnn.pt").read_bytes()
CALLS_GETCWD = b"\x80\x02cos\ngetcwd\n)R."
INPUTS = "data/sample_inputs/model.pt"
SYMBOL = "Symbol('s0', positive=True, integer=True)"


def only_error(folder):
    (error,) = errors(audit_folder(folder))
    return error


def older(layout):
    """The cnn with its weights in one checkpoint, and the top folder for that layout."""
    records = records_of("cnn")
    if layout == "2.8":
        kept = {name: data for name, data in records.items() if not name.startswith(("data/w", "data/c"))}
        return kept | {"data/weights/model.pt": CHECKPOINT, "data/constants/model.pt": b""}, "model/"
    flat = {"exported_program.json": records[GRAPH], "state_dict.pt": CHECKPOINT, "constants.pt": b""}
    flat["example_inputs.pt"] = records[INPUTS]
    return {f"serialized_{name}": data for name, data in flat.items()} | {"version": b"8.7"}, ""


@pytest.mark.parametrize("name", MACS)
def test_a_program_passes_quietly_and_costs_what_torch_counts(name):
    report = audit_folder(SAMPLES / f"{name}.pt2", **({"ids": (2, 3)} if name == "language" else {}))
    assert (report["format"], report["findings"], report["summary"]["macs"]) == (
        "torch-export",
        [],
        MACS[name],
    )


def test_dynamic_sizes_are_names_until_they_are_given():
    summary = audit_folder(SAMPLES / "language.pt2")["summary"]
    assert [type(size) for size in summary["inputs"][0]["shape"]] == [str, str]
    assert (summary["macs"], summary["parameters"]) == (None, 80 + 16 + 64)
    assert audit_folder(SAMPLES / "language.pt2", ids=(5, 7))["summary"]["outputs"][0]["shape"] == [70, 10]


def test_nodes_have_named_weights_and_attributes():
    node = graph_of(SAMPLES / "cnn.pt2")["nodes"][0]
    assert [(w["argument"], w["tensor"]) for w in node["weights"]] == [
        ("weight", "0.weight"),
        ("bias", "0.bias"),
    ]
    assert {a["name"]: a["value"] for a in node["attributes"]} == {"stride": [2, 2], "padding": [1, 1]}


def test_weights_that_only_branches_read_are_used_and_one_that_nothing_reads_is_not():
    report = audit_folder(SAMPLES / "branching.pt2")
    assert [(f["rule"], f["tensor"]) for f in report["findings"]] == [("weights.unused", "spare.weight")]
    assert report["summary"]["ops"]["torch.ops.aten.linear.default"] == 2


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("layout", ["today", "2.8", "2.7"])
def test_every_layout_has_the_same_weights_as_the_checkpoint(tmp_path, layout, compression):
    save(tmp_path, *((records_of("cnn"), "renamed/") if layout == "today" else older(layout)), compression)
    report = audit_folder(tmp_path)
    assert (report["findings"], report["summary"]["macs"]) == ([], MACS["cnn"])
    assert {tensor["file"] for tensor in report["tensors"]} == {"model.pt2"}
    assert is_same(compared(SAMPLES / "cnn.pt", tmp_path))


def test_a_tensor_inside_a_checkpoint_is_placed_in_the_archive(tmp_path):
    data = (save(tmp_path, *older("2.8")) / "model.pt2").read_bytes()
    tensor = next(t for t in audit_folder(tmp_path)["tensors"] if t["name"] == "0.bias")
    assert data[tensor["offset"] :][: tensor["bytes"]] == records_of("cnn")["data/weights/weight_1"]


@pytest.mark.parametrize("container", ["zip", "stream", "tar"])
def test_a_checkpoint_in_the_archive_is_read_where_it_lies(tmp_path, monkeypatch, container):
    stream = pytorch.stream(
        {"w": pytorch.tensor(pytorch.storage("0", 6, None), (2, 3))}, {"0": pytorch.floats(6)}
    )
    inner = {"zip": CHECKPOINT, "stream": stream, "tar": pytorch.tar_checkpoint()}[container]
    write_files(tmp_path, {"alone/model.pt": inner})
    save(tmp_path / "inside", older("2.8")[0] | {"data/weights/model.pt": inner})
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "no room for a copy"))
    alone, inside = (audit_folder(tmp_path / name)["tensors"] for name in ("alone", "inside"))
    assert {t["name"]: t["fingerprint"] for t in inside} == {t["name"]: t["fingerprint"] for t in alone} != {}


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("layout", ["today", "2.7"])
def test_a_truncated_archive_is_one_error(tmp_path, layout, share):
    path = save(tmp_path, *((records_of("cnn"),) if layout == "today" else older(layout))) / "model.pt2"
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    report = audit_folder(tmp_path)
    assert (report["format"], [error["rule"] for error in errors(report)]) == (
        "torch-export",
        ["file.corrupt"],
    )


def test_a_changed_byte_in_a_weight_fails_its_crc(tmp_path):
    weight, path = records_of("cnn")["data/weights/weight_0"], save(tmp_path, records_of("cnn")) / "model.pt2"
    path.write_bytes(path.read_bytes().replace(weight, bytes([weight[0] ^ 1]) + weight[1:]))
    assert (only_error(tmp_path)["rule"], only_error(tmp_path)["tensor"]) == ("file.corrupt", "0.weight")


def nodes(records):
    return records[GRAPH]["graph_module"]["graph"]["nodes"]


def emptied(records):
    records.update({name: b"" for name in records if "/weight_" in name})


@pytest.mark.parametrize(
    ("change", "rule", "words"),
    [
        (emptied, "weights.size-mismatch", "8 more records"),
        (lambda r: r.update({"data/weights/weight_1": b"1234"}), "weights.size-mismatch", "needs 16 bytes"),
        (lambda r: r.pop("data/weights/weight_1"), "weights.missing", "0.bias"),
        (lambda r: r[WEIGHTS]["config"].pop("4.bias"), "weights.missing", "needs 4.bias"),
        (
            lambda r: r[WEIGHTS]["config"]["4.bias"].update(tensor_meta=meta([4])),
            "weights.shape-mismatch",
            "[5]",
        ),
        (
            lambda r: r[WEIGHTS]["config"]["4.bias"].update(tensor_meta=meta([-5])),
            "file.corrupt",
            "no valid sizes",
        ),
        (lambda r: r.pop(WEIGHTS), "file.corrupt", "no record data/weights/model_weights_config.json"),
        (lambda r: r.pop(INPUTS), "file.corrupt", f"no record {INPUTS}"),
        (lambda r: r.update({GRAPH: b"{"}), "file.corrupt", "not a JSON object"),
        (lambda r: nodes(r).pop(1), "graph.undefined-input", "batch_norm"),
        (lambda r: r.update({INPUTS: CALLS_GETCWD}), "security.code-execution", "os.getcwd"),
        (
            lambda r: r.update({"data/constants/opaque_obj_0": CALLS_GETCWD}),
            "security.code-execution",
            "os.getcwd",
        ),
        (
            lambda r: r[GRAPH].update(guards_code=["__import__('os').getcwd()"]),
            "security.code-execution",
            "getcwd",
        ),
        (lambda r: nodes(r)[0].update(x={"expr_str": "open('a')"}), "security.code-execution", "open"),
        (
            lambda r: r.update({"data/constants/opaque_obj_x\n": CALLS_GETCWD}),
            "security.code-execution",
            "os.getcwd",
        ),
    ],
)
def test_one_problem_is_one_error(tmp_path, change, rule, words):
    records = records_of("cnn")
    change(records)
    error = only_error(save(tmp_path, records))
    assert error["rule"] == rule
    assert words in error["message"]


def test_a_pickled_weight_goes_through_the_allow_list_whatever_its_name(tmp_path):
    records = records_of("cnn") | {"data/weights/weight_1": CALLS_GETCWD}
    records[WEIGHTS]["config"]["0.bias"]["use_pickle"] = True
    assert only_error(save(tmp_path, records))["rule"] == "security.code-execution"


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (lambda r: nodes(r)[2].update(target="torch.ops.mylib.relu.default"), "graph.unknown-op"),
        (lambda r: nodes(r)[2].update(target="torch.ops.aten.no_such_relu.default"), "graph.unknown-op"),
        (lambda r: nodes(r)[2].update(target="torch.load"), "graph.unknown-op"),
        (lambda r: r[GRAPH]["schema_version"].update(major=5), "audit.incomplete"),
        (lambda r: r.update({"data/aotinductor/model/model.so": b"\x7fELF"}), "security.embedded-code"),
    ],
)
def test_what_cannot_be_checked_is_a_warning_and_the_weights_are_still_measured(tmp_path, change, rule):
    records = records_of("cnn")
    change(records)
    report = audit_folder(save(tmp_path, records))
    assert [f["severity"] for f in findings(report, rule)] == ["warning"]
    assert (report["verdict"], report["summary"]["parameters"]) == ("pass", 454)


@pytest.mark.parametrize(
    "code",
    [
        f"FloorDiv(Add({SYMBOL}, Integer(-1)), Integer(2))",
        "2*s0 + 1",
        "Mul(Float('0.5', precision=53), Symbol('zuf0', real=True), -oo, int_oo)",
        "L['mode'] == 'fast' and math.floor(L['batch'].ids[0].size()[1] / 2) < inf",
        "torch._sym_sqrt(L['args'][0].stride()[0]) != math.inf",
        "L['x'].size()[0] % 2 == max(1, L['n'])",
    ],
)
def test_arithmetic_on_sizes_is_allowed(code):
    assert is_arithmetic(code)


@pytest.mark.parametrize(
    "code",
    [
        "eval(s0)",
        "Add(eval)",
        "S('exit()')",
        "s0.__class__",
        "torch.load(s0)",
        "(lambda: 1)()",
        "L['x'].save()",
        "s0!",
        "S('exit%c%c' % (40, 41))",
        "S(Symbol('%c').name % 40)",
        "max(('ls',), key=torch.os.system)",
        "max((L['command'],), key=torch.load)",
        "Matrix(1, 1, preview)",
        "IndexedBase('a')['b.c']",
        "(s0 #\n + 1)",
    ],
)
def test_anything_else_is_code(code):
    assert not is_arithmetic(code)


@pytest.mark.parametrize("hiding", ["decoy archive", "decoy flat graph", "odd name"])
def test_the_program_that_torch_loads_cannot_be_hidden(tmp_path, hiding):
    sound, records = records_of("cnn"), records_of("cnn")
    records[GRAPH]["guards_code"] = ["__import__('os').getcwd()"]
    if hiding == "decoy archive":
        records = {f"extra/{name}": data for name, data in sound.items()} | records
    elif hiding == "decoy flat graph":
        records["serialized_exported_program.json"] = sound[GRAPH]
    else:
        records |= {"models/model_json": records[GRAPH], GRAPH: sound[GRAPH]}
    assert findings(audit_folder(save(tmp_path, records)), "security.code-execution")


def test_a_size_is_worked_out_within_bounds():
    halved = f"FloorDiv(Add({SYMBOL}, Integer(-1)), Integer(2))"
    assert [size(halved, {"s0": 9}), size(halved, {}), size(SYMBOL, {})] == [4, None, "s0"]
    assert size("Pow(Integer(9), Integer(999999999))", {}) is None


@pytest.mark.parametrize("name", ["cnn", "language"])
def test_damage_ends_in_a_report(tmp_path, name):
    shutil.copy(SAMPLES / f"{name}.pt2", tmp_path)
    assert_survives_damage(tmp_path, rounds=15)
