"""The runtime checks the names of an ONNX file's subgraphs, and not those of an ORT file."""

from tests.auditing import audit_folder, errors, write_files
from tests.parsers.onnx.builders import audit, parse, rules, runtime_accepts
from tests.parsers.ort.builders import converted

SOURCE = """g (float[2] x, bool flag) => (y, z) {
    outer = Neg (x)
    z = Abs (outer)
    y = If (flag) <
        then_branch = yes () => (float[2] a) { inner = Exp (z) a = Sin (inner) },
        else_branch = no () => (float[2] b) { b = Cos (z) }>
}"""


def test_a_subgraph_of_an_ort_file_may_reuse_an_outer_name(tmp_path):
    """The runtime's own optimiser writes such files."""
    data = converted(parse(SOURCE), "ORT_DISABLE_ALL").replace(b"inner", b"outer")
    assert errors(audit_folder(write_files(tmp_path, {"model.ort": data}))) == []
    assert runtime_accepts(tmp_path / "model.ort")


def test_a_subgraph_of_an_onnx_file_may_not(tmp_path):
    assert rules(audit(parse(SOURCE.replace("inner", "outer")), tmp_path), "error") == [
        "graph.duplicate-value"
    ]
    assert not runtime_accepts(tmp_path / "model.onnx")
