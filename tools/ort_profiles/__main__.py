from pathlib import Path

from parsers.runtimes.ort.table import TABLE
from tools import fact_tables, wheels
from tools.ort_profiles.facts import facts_of

_OLDEST = "1.16"
"""Earlier wheels do not list their schemas and kernels."""
_FIRST_WITH_NUMPY_2 = (1, 19)


def _install(release: str, folder: Path) -> None:
    numpy = "numpy" if wheels.numbers(release) >= _FIRST_WITH_NUMPY_2 else "numpy<2"
    wheels.install(folder, f"onnxruntime=={release}", numpy)


if __name__ == "__main__":
    fact_tables.update(TABLE, lambda: wheels.published("onnxruntime", _OLDEST), _install, facts_of)
