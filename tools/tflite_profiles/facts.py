"""Turns the trials on one release into the facts of its table."""

from __future__ import annotations

import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from parsers.runtimes.facts import FactTable
from parsers.tflite.schema import OPERATORS, TYPES
from tools import fact_tables, trials, wheels
from tools.tflite_profiles.trials import MAX_CODE, MAX_VERSION, loading_trials, running_trials

_LIBRARIES = (
    r"_interpreter_wrapper\.so$|/libpywrap_(tflite|litert)_common\.so$|/libLiteRt(RuntimeCApi)?\.so$"
    r"|/libtensorflow_framework\.so\.2$"
)
"""The interpreter's native module and what it is linked to."""
_LINKED_TO_TENSORFLOW = ("tensorflow-cpu", (2, 19))
"""Only in this line does it need the rest of TensorFlow, which is most of a gigabyte."""
_PROBE = Path(__file__).with_name("probe.py")
_ROOT = Path(__file__).parents[2]


@cache
def _jobs() -> str:
    load = {name: model.hex() for name, model in loading_trials().items()}
    run = [(each.model.hex(), each.input.tolist(), each.input.dtype.name) for each in running_trials()]
    return json.dumps({"load": load, "run": run})


def _operators(loading: Sequence[str]) -> Iterator[str]:
    versions = defaultdict(list)
    for _, code, version in (name.split() for name in loading if name.startswith("operator ")):
        versions[int(code)].append(int(version))
    for code, found in versions.items():
        if code == MAX_CODE or found[-1] == MAX_VERSION:
            raise SystemExit(f"Operator {code} loads in version {found[-1]}, so the trials must go higher.")
        yield f"operator {code} {OPERATORS.get(code, 'unnamed')} {','.join(map(str, found))}"


def facts_of(folder: Path, python: str = sys.executable) -> set[str]:
    with wheels.scratch() as scratch:
        (scratch / "jobs.json").write_text(_jobs())
        found = wheels.probe([folder, _ROOT], _PROBE, str(folder), str(scratch / "jobs.json"), python=python)
    runs = defaultdict(list)
    for trial, attempts in zip(running_trials(), found["run"], strict=True):
        runs[trial.fact] += [(steps, trial.expected) for steps in attempts]
    failures = {fact: trials.failure(each) for fact, each in runs.items()}
    failures |= {f"type {name}": "refused" for name in TYPES.values() if f"type {name}" not in found["load"]}
    return {*_operators(found["load"]), *(f"{fact} {how}" for fact, how in failures.items() if how)}


def update(table: FactTable, oldest: str, first_current: str) -> None:
    """Releases before `first_current` need the old Python and NumPy."""

    def environment(release: str) -> trials.Environment:
        return trials.OLD if wheels.numbers(release) < wheels.numbers(first_current) else trials.CURRENT

    def install(release: str, folder: Path) -> None:
        python, numpy = environment(release)
        is_linked = (table.package, wheels.numbers(release)[:2]) == _LINKED_TO_TENSORFLOW
        members = _LIBRARIES + (r"|/lib[^/]*\.so[.\d]*$" if is_linked else "")
        wheels.unpack(folder, f"{table.package}=={release}", members, python)
        wheels.install(folder, numpy, python=python)

    fact_tables.update(
        table,
        lambda: sorted({*table.releases, *wheels.published(table.package, oldest)}, key=wheels.numbers),
        install,
        lambda release, folder: facts_of(folder, environment(release).python),
    )
