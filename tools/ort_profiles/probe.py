"""Runs as a script beside one release of onnxruntime, with no other library but NumPy. It prints JSON.

With no argument it lists the schemas and kernels. With a folder, it loads and runs each model in it.
With `--as-ort-file` after the folder, it saves each as an ORT file and loads that.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as state

_DTYPES = {"float": "float32", "double": "float64"}


def _parameters(parameters):
    return [[p.name, p.typeStr, p.option.name, p.isHomogeneous] for p in parameters]


def _schema(schema):
    return {
        "domain": schema.domain,
        "op": schema.name,
        "since": schema.since_version,
        "deprecated": schema.deprecated,
        "inputs": [schema.min_input, schema.max_input, _parameters(schema.inputs)],
        "outputs": [schema.min_output, schema.max_output, _parameters(schema.outputs)],
        "attributes": {
            n: [a.type.name, a.required, a._default_value.hex()] for n, a in schema.attributes.items()
        },
        "types": {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints},
    }


def registry():
    return {
        "version": onnxruntime.__version__,
        "schemas": [_schema(schema) for schema in state.get_all_operator_schema()],
        "kernels": [
            [kernel.domain, kernel.op_name, kernel.version_range, kernel.type_constraints]
            for kernel in state.get_all_opkernel_def()
            if kernel.provider == "CPUExecutionProvider"
        ],
    }


def _session(path, save_as=""):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.optimized_model_filepath = str(save_as)
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def ort_file_outcome(path):
    """`unsaved` or `refused` with the runtime's message, or `loads`."""
    stage = "unsaved"
    try:
        _session(path, path.with_suffix(".ort"))
        stage = "refused"
        _session(path.with_suffix(".ort"))
    except Exception as error:
        return [stage, str(error)]
    return ["loads", ""]


def outcome(path):
    """`refused` or `fails` with the runtime's message, or `runs`. Every input is fed ones."""
    stage = "refused"
    try:
        session = _session(path)
        stage = "fails"
        names = {each: each.type.removeprefix("tensor(").rstrip(")") for each in session.get_inputs()}
        session.run(None, {each.name: np.ones(each.shape, _DTYPES.get(n, n)) for each, n in names.items()})
    except Exception as error:  # The runtime's errors share no narrower class.
        return [stage, str(error)]
    return ["runs", ""]


if __name__ == "__main__":
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(4)
    if len(sys.argv) > 1:
        tried = ort_file_outcome if "--as-ort-file" in sys.argv else outcome
        print(json.dumps({path.stem: tried(path) for path in sorted(Path(sys.argv[1]).iterdir())}))
    else:
        print(json.dumps(registry()))
