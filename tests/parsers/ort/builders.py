"""Sample ORT files, written by ONNX Runtime itself."""

import tempfile
from pathlib import Path

from tests.parsers.onnx.builders import save, session


def converted(model, level="ORT_ENABLE_EXTENDED"):
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch, "model.ort")
        session(save(model, Path(scratch)), level, target)
        return target.read_bytes()
