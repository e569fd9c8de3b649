"""Turns the trials on one release into the facts of its table."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from parsers.ncnn.catalogue import LEFT_OUT, TYPES
from tools import wheels
from tools.ncnn_profiles.trials import Trial, trials
from tools.trials import failure

_PROBE = Path(__file__).with_name("probe.py")
_ROOT = Path(__file__).parents[2]


def _probe(folder: Path, models: Iterable[Trial], python: str = sys.executable) -> Any:
    with wheels.scratch() as scratch:
        jobs = [trial.write(scratch / str(number)) for number, trial in enumerate(models)]
        (scratch / "jobs.json").write_text(json.dumps({"layers": TYPES, "run": jobs}))
        return wheels.probe([folder, _ROOT], _PROBE, str(scratch / "jobs.json"), python=python)


def reference_results(folder: Path) -> dict[str, Any]:
    """What each trial must give, from a release that has every setting or its replacement."""
    runs = dict(
        zip(
            trials(), _probe(folder, (each.for_reference() for each in trials().values()))["run"], strict=True
        )
    )
    if failed := [name for name, steps in runs.items() if len(steps) < 2]:
        raise SystemExit(f"The reference release cannot run these trials: {', '.join(failed)}.")
    return {name: results for name, (_, results) in runs.items()}


def facts_of(folder: Path, expected: Mapping[str, Any], python: str = sys.executable) -> set[str]:
    found = _probe(folder, trials().values(), python)
    layers = {name: index for name, index in found["layers"].items() if index >= 0 and name not in LEFT_OUT}
    if moved := [name for name, index in layers.items() if TYPES.index(name) != index]:
        raise SystemExit(
            f"{moved[0]} has another index in this release, so binary graphs need a rule of their own."
        )
    facts = {f"layer {name}" for name in layers}
    for name, steps in zip(trials(), found["run"], strict=True):
        kind, op, *_ = name.split()
        lacks_layer = kind in ("operation", "setting") and op not in layers
        if not lacks_layer and (how := failure([(steps, expected[name])])):
            facts.add(f"{name} {how}")
    return facts
