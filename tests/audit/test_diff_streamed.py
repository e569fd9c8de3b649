"""Diffs of many tensors: their rows are made, stored and read in batches."""

import json
import tracemalloc

import numpy as np
import pytest

from audit.analysis import analyse_model
from audit.diff import diff, rows, streamed_diff
from audit.diff.lines import from_lines, lines_of, unparsed_rows
from audit.diff.streamed import Streamed, in_memory, tally
from audit.parts import join
from store.queues.comparisons import pack, unpacked_lines
from store.results.analyses import compress
from tests.audit.diff_values.comparing import in_memory as model_of
from tests.audit.diffing import diff_of, saved

COUNT = 1100
ARRAYS = np.random.default_rng(0).normal(size=(COUNT, 16)).astype(np.float32)


def analysis(arrays, entry="model"):
    return analyse_model(model_of(arrays), graphs=False) | {"entry": entry}


def named(arrays, prefix="w"):
    return {f"{prefix}{n}": array for n, array in enumerate(arrays)}


def test_every_renamed_and_cast_tensor_finds_its_source():
    after = named(ARRAYS[::-1].astype(np.float16), "v")
    found = diff(analysis(named(ARRAYS)), analysis(after))
    assert {(row["before"], row["after"], row["status"]) for row in found["tensors"]} == {
        (f"w{n}", f"v{COUNT - 1 - n}", "converted") for n in range(COUNT)
    }
    assert found["lineage"] == {"relation": "shared-tensors", "similar": True, "before": 1, "after": 1}


def test_streamed_rows_of_a_bundle_are_ranked_and_counted_as_a_list_is():
    first = named(ARRAYS[:300]) | {"gone": ARRAYS[300, :9], "old": ARRAYS[301]}
    second = named(ARRAYS[:300] * np.arange(1, 301, dtype=np.float32)[:, None]) | {"new": ARRAYS[301]}
    lone = {"index": np.arange(99), "small": ARRAYS[302, :8], "large": ARRAYS[303]}
    before = join([analysis(first, "a"), analysis(second, "b")])
    after = join([analysis(second, "a"), analysis(first, "b"), analysis(lone, "c")])
    found = streamed_diff(before, after, None)["tensors"]
    listed = list(found)
    assert listed == sorted(found, key=rows.rank) and len(found) == len(listed)
    expected = {"changed": 598, "added": 4, "removed": 1, "same": 4, "renamed": 2}
    assert +tally(found) == +tally(listed) == expected


def test_a_diff_by_figures_keeps_no_entry_and_no_row():
    base, count = analysis(named(ARRAYS[:1])), 20_000

    def side(prefix):
        def entries():
            for n in range(count):
                yield base["tensors"][0] | {"name": f"{prefix}{n}", "fingerprint": f"{n:032x}"}

        return base | {"tensors": Streamed(entries, count)}

    diff(base, base)
    tracemalloc.start()
    found = streamed_diff(side("a"), side("b"), None)
    renamed = sum(row["after"] == f"b{row['before'][1:]}" for row in found["tensors"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert renamed == count
    assert peak < 700 * count


@pytest.mark.parametrize("count", [0, COUNT])
def test_a_stored_diff_is_json_and_is_read_back_in_batches(tmp_path, count):
    sides = (saved(named(arrays[:count], "]\n\u2028é")) for arrays in (ARRAYS, ARRAYS * 1.1))
    found = diff_of(tmp_path, *sides)
    assert len(found["layers"]) == count
    document = pack(lines_of(unparsed_rows(json.dumps(found).encode())))
    assert json.loads("".join(unpacked_lines(document))) == found
    for stored in (document, compress(found)):
        read = from_lines(lambda stored=stored: unpacked_lines(stored))
        assert (len(read["layers"]), len(read["tensors"])) == (count, count)
        assert in_memory(read) == in_memory(read) == found
