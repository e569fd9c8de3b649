"""Scores the verdicts on ONNX models against a real onnxruntime, with that release as the target.

    python -m tools.onnx_agreement                       # the installed release, on onnx's backend tests
    pip install --target build/ort-1.17 onnxruntime==1.17.3 "numpy<2"
    python -m tools.onnx_agreement --runtime build/ort-1.17 [FOLDER...]

The runtime runs every model in the folders, so name only files that you trust.
"""

from __future__ import annotations

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from audit.analysis import analyse_model
from audit.judgement import is_failing, judge
from audit.policy import parse_policy
from parsers.paths import find_models

SHIPPED = Path(onnx.__file__).parent / "backend/test/data"
TRIAL = Path(__file__).with_name("onnx_trial.py")


class Sample(NamedTuple):
    path: Path
    inputs: bytes | None = None
    """Pickled arrays by name. Without them, the model is run on ones."""


class Outcome(NamedTuple):
    stage: str
    """`refused`: no session can be created. `loads`: the run fails, perhaps for its inputs. `runs`."""
    reason: str


@dataclass
class Score:
    """Each list has a line for each model."""

    models: int = 0
    found: int = 0
    misses: list[str] = field(default_factory=list)
    false_alarms: list[str] = field(default_factory=list)
    unconfirmed: list[str] = field(default_factory=list)
    """Failing verdicts on models that load, and whose run fails."""

    @property
    def refusals(self) -> int:
        return self.found + len(self.misses)


def _sample(path: Path, model: onnx.ModelProto, values: Sequence[Any]) -> Sample:
    def array(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        return np.asarray(value) if isinstance(value, np.generic) else value

    stored = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in stored]
    return Sample(path, pickle.dumps(dict(zip(names, map(array, values), strict=False))))


def backend_samples(folder: Path) -> Iterator[Sample]:
    """The node tests, which onnx generates and this saves in the folder, then the tests that it ships."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    for case in cases:
        path = folder / f"{case.name}.onnx"
        onnx.save(case.model, path)
        yield _sample(path, case.model, case.data_sets[0][0])
    for path in sorted(SHIPPED.glob("*/*/model.onnx")):
        inputs = sorted(path.parent.glob("test_data_set_0/input_*.pb"))
        yield _sample(path, onnx.load(path), [onnx.load_tensor(each) for each in inputs])


def try_in_runtime(samples: Sequence[Sample], runtime: Path | None = None) -> tuple[str, list[Outcome]]:
    """The release, and what it does with each model. `runtime` is a folder in which it is installed."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(runtime or "")}
    release, outcomes = "", []
    while len(outcomes) < len(samples):
        jobs = pickle.dumps([(str(path), inputs) for path, inputs in samples[len(outcomes) :]])
        child = subprocess.run([sys.executable, TRIAL], input=jobs, capture_output=True, env=environment)
        lines = [Outcome(*json.loads(line)) for line in child.stdout.splitlines() if line.startswith(b'["')]
        if not lines or child.returncode > 0:
            raise RuntimeError(f"onnxruntime could not be tried: {child.stderr.decode()}")
        release = lines[0].reason
        outcomes += [line for line in lines[1:] if line.stage != "loaded"]
        if len(outcomes) < len(samples):
            stage = "loads" if lines[-1].stage == "loaded" else "refused"
            outcomes.append(Outcome(stage, f"The runtime ended with signal {-child.returncode}."))
    return release, outcomes


def score(samples: Sequence[Sample], outcomes: Sequence[Outcome], release: str) -> Score:
    policy = parse_policy(f'targets = ["onnxruntime@{release}"]', "the target")
    result = Score(len(samples))
    for (path, _), (stage, reason) in zip(samples, outcomes, strict=True):
        models = find_models([path], side_files=False)
        reports = [judge(analyse_model(model, graphs=False), policy) for _, model in models]
        errors = [f["message"] for r in reports for f in r["findings"] if is_failing(f, policy.fail_on)]
        if stage == "refused" and errors:
            result.found += 1
        elif stage == "refused":
            result.misses.append(f"{path}: {reason}")
        elif stage == "runs" and errors:
            result.false_alarms.append(f"{path}: {errors[0]}")
        elif errors:
            result.unconfirmed.append(f"{path}: {errors[0]} The runtime says: {reason}")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path, help="with .onnx and .ort files to score instead")
    parser.add_argument("--runtime", type=Path, help="a folder in which another release is installed")
    arguments = parser.parse_args()
    paths = sorted(path for folder in arguments.folders for path in folder.rglob("*"))
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.folders:
            samples = [Sample(path) for path in paths if path.suffix in (".onnx", ".ort") and path.is_file()]
        else:
            samples = list(backend_samples(Path(scratch)))
        if not samples:
            parser.error("the folders have no .onnx or .ort file")
        release, outcomes = try_in_runtime(samples, arguments.runtime)
        result = score(samples, outcomes, release)
    kinds = {"Missed": result.misses, "Unconfirmed": result.unconfirmed, "False alarm": result.false_alarms}
    for kind, lines in kinds.items():
        for line in lines:
            print(f"{kind}: {line.removeprefix(scratch + os.sep)}")
    print(
        f"onnxruntime {release} refuses {result.refusals:,} of {result.models:,} models. "
        f"Found: {result.found:,} ({result.found / max(result.refusals, 1):.1%}). "
        f"False alarms: {len(result.false_alarms):,}. Unconfirmed: {len(result.unconfirmed):,}."
    )


if __name__ == "__main__":
    main()
