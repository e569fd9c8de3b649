import numpy as np
import pytest

from audit.bundles import judge_upload
from audit.parts import join
from audit.policy import parse_policy
from audit.rules.policy import TENSOR_FIELDS
from audit.slim_tensors import slim_tensors
from tests.audit.models import analysis_of, tensor


def test_a_field_that_was_left_out_does_not_pass_for_a_null():
    (slim,) = slim_tensors([{"name": "w", "min": 1.0}], ["name", "part"])
    assert (slim["name"], slim.get("name"), slim.get("part")) == ("w", "w", None)
    with pytest.raises(AttributeError, match="min"):
        slim.get("min")


def test_equal_shapes_are_kept_once():
    first, second, third = slim_tensors([{"shape": [2, 3]}, {"shape": [2, 3]}, {"shape": [3]}], ["shape"])
    assert first["shape"] is second["shape"]
    assert (second["shape"], third["shape"]) == ([2, 3], [3])


@pytest.mark.parametrize("entries", [["a"], ["a", "b"]])
def test_the_fields_for_judging_give_the_findings_of_whole_tensors(entries):
    model = analysis_of(tensors=[tensor(name, np.arange(4, dtype=np.float32)) for name in ("w", "b")])
    model["tensors"][1] |= {"role": "bias", "shape": [2, 2]}
    analysis = join(model | {"entry": entry} for entry in entries)
    policy = parse_policy('allowed_dtypes = ["int8"]', "stored")
    findings = judge_upload(analysis, policy)["findings"]
    assert sum(finding["rule"] == "policy.dtype" for finding in findings) >= 2
    slim = analysis | {"tensors": slim_tensors(analysis["tensors"], TENSOR_FIELDS)}
    assert judge_upload(slim, policy)["findings"] == findings
