"""The programs that Weighbridge is measured against. Run as a program: NAME FILE."""

import sys
from collections.abc import Iterable
from typing import Any


def sha256(path: str) -> None:
    import hashlib

    with open(path, "rb") as stream:  # noqa: PTH123 - importing pathlib would slow the reference
        print(hashlib.file_digest(stream, "sha256").hexdigest())


def synced_copy(path: str, target: str) -> None:
    import hashlib
    import os

    digest = hashlib.sha256()
    with open(path, "rb") as source, open(target, "xb") as copy:  # noqa: PTH123
        while chunk := source.read(2**20):
            digest.update(chunk)
            copy.write(chunk)
        copy.flush()
        os.fsync(copy.fileno())
    print(digest.hexdigest())


def _figures(arrays: Iterable[Any]) -> None:
    import numpy as np

    for array in arrays:
        counts = np.isnan(array).sum(), np.isinf(array).sum(), (array == 0).sum()
        print(array.min(), array.max(), array.mean(), array.std(), *counts)


def onnx_figures(path: str) -> None:
    import onnx

    model = onnx.load(path)
    onnx.checker.check_model(model)
    _figures(map(onnx.numpy_helper.to_array, model.graph.initializer))


def safetensors_figures(path: str) -> None:
    from safetensors.numpy import load_file

    _figures(load_file(path).values())


if __name__ == "__main__":
    {"sha256": sha256, "copy": synced_copy, "onnx": onnx_figures, "safetensors": safetensors_figures}[
        sys.argv[1]
    ](*sys.argv[2:])
