"""Verdicts agree with the installed ONNX Runtime on the onnx package's backend tests."""

import pytest

from tests.parsers.onnx.builders import cnn, named, parse, save
from tools.onnx_agreement import Sample, backend_samples, score, try_in_runtime


@pytest.mark.slow
def test_no_model_that_loads_fails_and_most_that_do_not_are_found(tmp_path):
    samples = list(backend_samples(tmp_path))
    release, outcomes = try_in_runtime(samples)
    result = score(samples, outcomes, release)
    assert (result.false_alarms, result.unconfirmed) == ([], [])
    assert result.found >= 0.85 * result.refusals, result.misses
    # A runtime that refused all of them, or none, would show nothing.
    assert result.refusals > 100
    assert sum(outcome.stage == "runs" for outcome in outcomes) > 1000


def test_each_kind_of_disagreement_is_counted(tmp_path):
    not_a_number = cnn()
    named(not_a_number, "b1").raw_data = b"\xff" * 32
    models = {
        "sound": cnn(),
        "found": parse("g (bool[2] x) => (y) { y = Where (x, x, x) }"),
        "missed": parse("g (float[2] x) => (y) { y = acme.Twist (x) }", domains=["acme"]),
        "alarm": not_a_number,
        "unconfirmed": cnn(b1=[7]),
    }
    for name in models:
        (tmp_path / name).mkdir()
    samples = [Sample(save(model, tmp_path / name)) for name, model in models.items()]
    release, outcomes = try_in_runtime(samples)
    result = score(samples, outcomes, release)
    assert [outcome.stage for outcome in outcomes] == ["runs", "refused", "refused", "runs", "loads"]
    assert (result.found, result.refusals) == (1, 2)
    lines = (*result.misses, *result.false_alarms, *result.unconfirmed)
    assert [line.partition(": ")[0] for line in lines] == [str(sample.path) for sample in samples[2:]]
