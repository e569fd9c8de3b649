import numpy as np
import pytest

from audit import cores
from tests.audit.diff_values.comparing import compared, normal, outline, relative
from tests.audit.models import save_safetensors


def test_the_result_is_the_same_on_any_number_of_cores(tmp_path, monkeypatch):
    before = {f"l{n}.weight": normal(600, 600, seed=n) for n in range(6)}
    tuned = {name: array + normal(600, 600, seed=9, std=0.001) for name, array in before.items()}
    after = {
        "l0.weight": tuned["l0.weight"],
        "l1.weight": before["l1.weight"].astype(np.float16),
        "l2.weight": np.where(tuned["l2.weight"] > 0.2, np.inf, tuned["l2.weight"]),
        "renamed": tuned["l3.weight"],
        "turned": before["l4.weight"].T.astype(np.float16, order="C"),
        "unrelated": normal(600, 600, seed=10),
    }
    paths = [save_safetensors(tmp_path / name, side) for name, side in (("a", before), ("b", after))]
    found = []
    for count in (1, 4):
        monkeypatch.setattr(cores, "usable_cores", lambda count=count: count)
        found.append(compared(*paths))
    assert found[0] == found[1]
    assert outline(found[1]) == {
        ("l0.weight", "l0.weight"): "changed",
        ("l1.weight", "l1.weight"): "converted cast",
        ("l2.weight", "l2.weight"): "changed",
        ("l3.weight", "renamed"): "changed",
        ("l4.weight", "turned"): "converted cast transposed",
        ("l5.weight", None): "removed",
        (None, "unrelated"): "added",
    }
    errors = {row["after"]: row["error"] for row in found[1]["tensors"]}
    for old, new in (("l1.weight", "l1.weight"), ("l3.weight", "renamed")):
        assert errors[new]["relative"] == pytest.approx(relative(before[old], after[new]), rel=1e-4)
