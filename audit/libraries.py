"""The libraries whose behaviour decides verdicts."""

import importlib
import platform
from importlib import metadata

from audit.statistics.patterns import HAS_IHIST

_DISTRIBUTIONS = {
    "gguf": "gguf",
    "google.protobuf": "protobuf",
    "h5py": "h5py",
    "ml_dtypes": "ml-dtypes",
    "numpy": "numpy",
    "onnx": "onnx",
    "xxhash": "xxhash",
    "zlib_ng": "zlib-ng",
} | ({"ihist": "ihist"} if HAS_IHIST else {})
"""By module. Some platforms have no ihist."""


def library_versions() -> dict[str, str | None]:
    """As this process has loaded them. None for one that it cannot load."""
    return {"python": platform.python_version()} | {
        distribution: _version(module, distribution) for module, distribution in _DISTRIBUTIONS.items()
    }


def _version(module: str, distribution: str) -> str | None:
    try:
        # The metadata may be that of another copy than the one that is imported.
        return getattr(importlib.import_module(module), "__version__", None) or metadata.version(distribution)
    except Exception:
        return None
