"""Runs inside one release: says which of some models load, and what others compute.

It uses the interpreter's native module alone, which needs none of TensorFlow's Python code.
"""

from __future__ import annotations

import ctypes
import importlib.util
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tools.forks import steps_of

DEFAULT, WITHOUT_XNNPACK = 1, 3
"""The ids of operator resolvers."""


def native_module(release: Path) -> Any:
    for name in ("libtensorflow_framework.so.2", "libtensorflow_cc.so.2"):
        for library in release.rglob(name):
            ctypes.CDLL(str(library))
    # TensorFlow 2.20 has a second one further down, which is linked to all of TensorFlow.
    path = min(release.rglob("_pywrap_*_interpreter_wrapper.so"), key=lambda path: len(path.parts))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def interpreter(native: Any, model: bytes, resolver: int = DEFAULT) -> Any:
    """Releases add arguments. The last signature lists them all: switches, and the number of threads."""
    create = native.CreateWrapperFromBuffer
    signature = [line for line in create.__doc__.splitlines() if "->" in line][-1]
    others = [False if "bool" in argument else 1 for argument in signature.split(", arg")[4:]]
    return create(model, resolver, [], [], *others)


def _loading(native: Any, models: dict[str, str]) -> Iterator[str]:
    for name, model in models.items():
        try:
            interpreter(native, bytes.fromhex(model))
        except ValueError:
            continue
        yield name
    yield "done"


def _running(native: Any, model: bytes, values: list[Any], dtype: str, resolver: int) -> Iterator[Any]:
    loaded = interpreter(native, model, resolver)
    loaded.AllocateTensors()
    yield "loaded"
    loaded.SetTensor(int(loaded.InputIndices()[0]), np.array(values, dtype))
    loaded.Invoke()
    yield loaded.GetTensor(int(loaded.OutputIndices()[0])).ravel().tolist()


def main(release: str, jobs: str) -> None:
    native, wanted = native_module(Path(release)), json.loads(Path(jobs).read_text())
    *loading, last = steps_of(_loading, native, wanted["load"])
    assert last == "done", f"The interpreter crashed after {last}."
    runs = [
        [
            steps_of(_running, native, bytes.fromhex(model), values, dtype, resolver)
            for resolver in (DEFAULT, WITHOUT_XNNPACK)
        ]
        for model, values, dtype in wanted["run"]
    ]
    print("\n" + json.dumps({"load": loading, "run": runs}))


if __name__ == "__main__":
    main(*sys.argv[1:])
