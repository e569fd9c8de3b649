"""The table of what ONNX Runtime ships agrees with ONNX Runtime."""

from onnx import defs
from onnxruntime.capi._pybind_state import get_all_operator_schema

from parsers.onnx import contrib
from tests.parsers.onnx.builders import parse, runtime_accepts, save


def test_every_operator_of_the_runtime_is_known():
    unknown = [
        (schema.domain, schema.name)
        for schema in get_all_operator_schema()
        if not schema.deprecated
        and not defs.has(schema.name, schema.since_version, schema.domain)
        and not contrib.is_shipped(schema.domain, schema.name, schema.since_version)
    ]
    assert unknown == []


def test_the_newest_versions_are_those_that_the_runtime_loads(tmp_path):
    def loads(ir_version, opset):
        model = parse("g (float[2] x) => (float[2] y) { y = Relu (x) }", opset)
        model.ir_version = ir_version
        return runtime_accepts(save(model, tmp_path))

    ir_version, opset = contrib.MAX_IR_VERSION, contrib.MAX_OPSETS[""]
    assert loads(ir_version, opset)
    assert not loads(ir_version + 1, opset)
    assert not loads(ir_version, opset + 1)
