"""Loads and runs models in whichever onnxruntime is on the path, for onnx_agreement.py.

Reads a pickled list of paths and inputs from its standard input. Prints the release, then a line for each
model when it has loaded and another when it is done, so that a crash loses only that model.
"""

from __future__ import annotations

import json
import pickle
import resource
import signal
import sys

import numpy as np
import onnxruntime

SECONDS = 60
MEMORY_BYTES = 6 * 2**30
DTYPES = {"float": "float32", "string": "object"}


def made_up_inputs(session: onnxruntime.InferenceSession) -> dict[str, np.ndarray]:
    """Ones, with 1 for each dynamic size."""
    inputs = {}
    for value in session.get_inputs():
        name = value.type.removeprefix("tensor(").removesuffix(")")
        shape = [size if isinstance(size, int) else 1 for size in value.shape]
        inputs[value.name] = np.full(shape, "1" if name == "string" else 1, DTYPES.get(name, name))
    return inputs


def say(stage: str, reason: object = "") -> None:
    print(json.dumps([stage, " ".join(str(reason).split())]), flush=True)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(4)
    say("release", onnxruntime.__version__)
    for path, inputs in pickle.load(sys.stdin.buffer):
        signal.alarm(SECONDS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:
            say("refused", error)
            continue
        say("loaded")
        try:
            session.run(None, pickle.loads(inputs) if inputs else made_up_inputs(session))
        except Exception as error:
            say("loads", error)
        else:
            say("runs")


if __name__ == "__main__":
    main()
