"""Damaged files end in a report."""

import json
import random
import re

import pytest

from tests.auditing import assert_survives_damage, audit_folder, damaged, findings
from tests.parsers.pytorch import builders as b

ROUNDS = 25
FILES = {
    "zip": (b.SAMPLES / "quantized.pt").read_bytes(),
    "stream": (b.SAMPLES / "views-stream.pt").read_bytes(),
    "tar": b.tar_checkpoint().rstrip(b"\0"),
    "script": (b.SAMPLES / "int8-frozen.pt").read_bytes(),
}
ARCHIVES = {
    "legacy": b.zipped(b.legacy_records()),
    **{
        name: (b.SAMPLES / f"{name}.pt").read_bytes()
        for name in ("quantized", "sparse", "cnn-module", "language", "int8", "shapes")
    },
}
_WORD = re.compile(rb"[\w.]+")


def swapped(code, rng):
    """Source with one word in place of another, which mostly still parses."""
    words = list(_WORD.finditer(code))
    old, new = rng.choice(words), rng.choice(words)
    return code[: old.start()] + rng.choice((new[0], new[0], b"None", b"[]", b"-1", b"0")) + code[old.end() :]


def assert_survives_damage_inside(folder, archive, seed, rounds):
    """Damage behind a valid CRC reaches the readers of pickles, JSON and code."""
    rng, records = random.Random(seed), b.unzipped(archive)
    names = [name for name in records if name.endswith((".pkl", ".py", ".json")) and len(records[name]) > 20]
    for round_number in range(rounds):
        name = rng.choice(names)
        change = swapped if not name.endswith(".pkl") and rng.random() < 0.8 else damaged
        b.written(folder, b.zipped(records | {name: change(records[name], rng)}))
        report = audit_folder(folder, **rng.choice(({}, {"input": (2, 3, 10, 9), "x": (2, 4, 5, 7)})))
        assert not findings(report, "audit.failed"), f"{name}, round {round_number}"
        json.dumps(report, allow_nan=False, ensure_ascii=False).encode()


@pytest.mark.parametrize("kind", FILES)
def test_damaged_file_ends_in_a_report(tmp_path, kind):
    assert_survives_damage(b.written(tmp_path, FILES[kind]), seed=1, rounds=ROUNDS)


@pytest.mark.parametrize("kind", ARCHIVES)
def test_damaged_record_ends_in_a_report(tmp_path, kind):
    assert_survives_damage_inside(tmp_path, ARCHIVES[kind], seed=1, rounds=ROUNDS)
