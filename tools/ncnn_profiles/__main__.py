"""Adds to parsers/runtimes/ncnn.txt the releases of ncnn that it lacks."""

from functools import cache
from pathlib import Path
from typing import Any

from parsers.runtimes.ncnn import TABLE
from tools import fact_tables, trials, wheels
from tools.ncnn_profiles.facts import facts_of, reference_results

_OLDEST, _FIRST_CURRENT = "20210525", "20241226"
_REFERENCE = "20261020"
"""Raise it with a trial of a newer setting."""
_WHEEL = "1.0."


def _environment(release: str) -> trials.Environment:
    return trials.OLD if release < _FIRST_CURRENT else trials.CURRENT


def _install(release: str, folder: Path) -> None:
    python, numpy = _environment(release)
    wheels.install(folder, f"ncnn=={_WHEEL}{release}", numpy, python=python)


@cache
def _expected() -> dict[str, Any]:
    with wheels.scratch() as folder:
        _install(_REFERENCE, folder)
        return reference_results(folder)


if __name__ == "__main__":
    fact_tables.update(
        TABLE,
        lambda: [version.removeprefix(_WHEEL) for version in wheels.published("ncnn", _WHEEL + _OLDEST)],
        _install,
        lambda release, folder: facts_of(folder, _expected(), _environment(release).python),
    )
