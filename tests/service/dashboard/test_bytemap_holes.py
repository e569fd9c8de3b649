"""A hole is drawn where it lies, and no waived error is drawn in red."""

import random
import re

import pytest

from audit.findings import finding
from service.dashboard.bytemap import byte_maps
from tests.audit.rules.test_holes import PAGE, as_ncnn, punch
from tests.auditing import audit_folder
from tests.service.dashboard.browsing import logged_in_client

WAIVER = '[[waive]]\nrule = "{}"\nreason = "Known"\n'


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_hole_is_shared_among_the_layers_that_it_touches(tmp_path):
    punch(as_ncnn(tmp_path), 4 * PAGE, 6 * PAGE)
    (found,) = byte_maps(audit_folder(tmp_path))
    assert [(hole.start, hole.end) for hole in found.holes] == [(4 * PAGE, 6 * PAGE)]
    assert [layer.held for layer in found.layers] == ["4,020 zeroed", "4,172 zeroed", "all", "all"]
    assert (found.label, found.rows_in_error, found.has_layer_with_error) == ("Has a hole", {0, 1}, False)


@pytest.mark.parametrize("rule", ["weights.hole", "weights.size-mismatch"])
def test_an_error_is_red_until_it_is_waived(service, tmp_path, rule):
    path = as_ncnn(tmp_path)
    if rule == "weights.hole":
        punch(path, 4 * PAGE, 6 * PAGE)
    else:
        path.write_bytes(path.read_bytes()[:-1000])
    pages = logged_in_client(service)
    for tone, policy in (("error", {}), ("waived", {"policy": WAIVER.format(rule)})):
        audit = service.audit(files_of(tmp_path), **policy)
        (drawn,) = re.findall(r'<figure class="bytemap">.*?</figure>', pages.get(audit["url"]).text, re.S)
        assert f"url(#hatched-{tone})" in drawn
        assert ("error" in drawn) == (tone == "error")


def test_holes_are_counted_in_every_layer_that_overlaps_them():
    rng = random.Random(0)
    places = [(rng.randrange(900), rng.choice([1, 10, 100])) for _ in range(200)]
    same = {"node": None, "file": "f", "fingerprint": "read", "dtype": "int8"}
    tensors = [{"name": f"t{n}", "offset": at, "bytes": size, **same} for n, (at, size) in enumerate(places)]
    starts = range(0, 1000, 170)
    holes = [finding("weights.hole", "Zeros.", file="f", offset=at, expected_bytes=30) for at in starts]
    (found,) = byte_maps({"files": [{"path": "f", "bytes": 1000}], "tensors": tensors, "findings": holes})
    zeros = {byte for start in starts for byte in range(start, start + 30)}
    expected = [len(zeros.intersection(range(layer.start, layer.end))) for layer in found.layers]
    assert [layer.zeroed for layer in found.layers] == expected
    assert 0 in expected and 30 in expected
