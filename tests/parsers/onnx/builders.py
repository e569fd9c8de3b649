"""Sample ONNX models, and the verdict of ONNX Runtime on them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, parser

from tests.auditing import audit_folder
from tools.onnx_trial import made_up_inputs

onnxruntime.set_default_logger_severity(4)


def weight(name, shape, dtype="float32"):
    values = np.random.default_rng(list(name.encode())).normal(size=shape)
    return numpy_helper.from_array((values if "float" in dtype else np.abs(values) * 20).astype(dtype), name)


def parse(source, opset=17, domains=(), **weights):
    """A model from ONNX's text syntax. Each keyword is an initializer: a shape, or a dtype and a shape."""
    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    model = parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {source}")
    for name, shape in weights.items():
        dtype, shape = shape if isinstance(shape, tuple) else ("float32", shape)
        model.graph.initializer.append(weight(name, shape, dtype))
    return model


def cnn(batch=1, **weights):
    """Two convolutions and a classifier. Keywords replace the shapes of its weights."""
    source = f"""cnn (float[{batch}, 3, 8, 8] image) => (float[{batch}, 10] scores) {{
        [conv1] c1 = Conv <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (image, w1, b1)
        [relu1] r1 = Relu (c1)
        [conv2] c2 = Conv <strides = [2, 2]> (r1, w2, b2)
        [flatten] flat = Flatten (c2)
        [fc] scores = Gemm <transB = 1> (flat, w3, b3)
    }}"""
    shapes = {"w1": [8, 3, 3, 3], "b1": [8], "w2": [16, 8, 3, 3], "b2": [16], "w3": [10, 144], "b3": [10]}
    return parse(source, **shapes | weights)


def rich():
    """Subgraphs, a function, shape arithmetic, typed fields and a sparse initializer."""
    source = """rich (float[N, 2, 4, 4] x, bool flag) => (float[N, 4] y) <int64 turns = {2}> {
        c = Conv <pads = [1, 1, 1, 1]> (x, w)
        a = Relu (c)
        size = Shape <end = 1> (a)
        rest = Constant <value_ints = [-1]> ()
        target = Concat <axis = 0> (size, rest)
        flat = Reshape (a, target)
        dense = local.Dense <slope = 0.1> (flat, m)
        shifted = Add (dense, sparse)
        y = Loop (turns, "", shifted) <body = body (int64 i, bool go, float[N, 4] v) => (bool more, next) {
            more = Identity (go)
            next = If (flag) <
                then_branch = yes () => (float[N, 4] out) {
                    k = Constant <value = float[4] {1, 2, 3, 4}> ()
                    out = Mul (v, k)
                },
                else_branch = no () => (float[N, 4] out) {
                    k = Constant <value_floats = [4.0, 3.0, 2.0, 1.0]> ()
                    out = Add (v, k)
                }>
        }>
    }
    <domain: "local", opset_import: ["": 17]>
    Dense <slope> (input, matrix) => (output) {
        product = MatMul (input, matrix)
        output = LeakyRelu <alpha: float = @slope> (product)
    }"""
    model = parse(source, domains=["local"], w=[2, 2, 3, 3], m=[32, 4])
    model.graph.sparse_initializer.append(sparse("sparse", [1, 3], [4]))
    return model


def sparse(name, indices, shape, count=None):
    values = weight(name, [len(indices) if count is None else count])
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices, np.int64)), shape)


def named(model, name):
    return next(item for item in (*model.graph.initializer, *model.graph.node) if item.name == name)


def externalise(model, name, **keys):
    """Marks a weight as external and gives the bytes that it had."""
    tensor = named(model, name)
    data = tensor.raw_data
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in keys.items():
        tensor.external_data.add(key=key, value=str(value))
    return data


def save(model, folder):
    path = folder / "model.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return path


def audit(model, folder, **input_shapes):
    save(model, folder)
    return audit_folder(folder, **input_shapes)


def rules(report, severity):
    return [finding["rule"] for finding in report["findings"] if finding["severity"] == severity]


def session(path, level="ORT_DISABLE_ALL", optimised=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(optimised or "")
    return onnxruntime.InferenceSession(str(path), options)


def run(path):
    """The outputs for inputs of ones, with 1 for each dynamic size."""
    loaded = session(path)
    return loaded.run(None, made_up_inputs(loaded))


def runtime_accepts(path):
    try:
        run(path)
    except Exception:
        return False
    return True
