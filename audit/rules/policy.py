"""Rules that hold a model to its policy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from audit.findings import finding
from audit.interface import change_text, interface_changes
from audit.policy import FLOAT_DTYPES, Policy
from audit.report import Description, Finding, TensorEntry, model_bytes
from parsers.phrases import count_of
from parsers.problems import RuleId

TENSOR_FIELDS = ("name", "dtype", "shape", "count", "role", "node", "graph", "file", "offset", "part")
"""All that judging a model or a bundle reads of its tensors."""

_BULK = 0.1
_NO_BASELINE = "was not applied: this model has no baseline to compare with."


def _limits(model: Description, policy: Policy) -> Iterator[Finding]:
    summary = model["summary"]
    size = model_bytes(model)
    for rule, found, limit, statement in (
        (RuleId.MAX_BYTES, size, policy.max_bytes, "The model's files take {:,} bytes"),
        (
            RuleId.MAX_PARAMETERS,
            summary["parameters"],
            policy.max_parameters,
            "The model has {:,} parameters",
        ),
        (RuleId.MAX_OPSET, summary["opsets"].get("ai.onnx"), policy.max_opset, "The operator set is {}"),
        (RuleId.MAX_IR_VERSION, summary["ir_version"], policy.max_ir_version, "The IR version is {}"),
    ):
        if found is not None and limit is not None and found > limit:
            yield finding(rule, f"{statement.format(found)}, and the policy allows {limit:,}.")


def _wide_weights(tensors: Sequence[TensorEntry], allowed: tuple[str, ...]) -> list[TensorEntry]:
    """Converters leave biases, scales, statistics and small constants wide on purpose.

    Weights behind a custom operator or under an odd name pass for those, so they count once they have bulk.
    """
    wide = [t for t in tensors if t["count"] > 1 and t["dtype"] in FLOAT_DTYPES and t["dtype"] not in allowed]
    has_weights = any(tensor["role"] == "weight" for tensor in tensors)

    def is_doubtful(tensor: TensorEntry) -> bool:
        odd_bias = tensor["role"] == "bias" and (len(tensor["shape"]) > 1 or not has_weights)
        return odd_bias or tensor["role"] == "constant"

    bulk = sum(t["count"] for t in filter(is_doubtful, wide)) >= _BULK * sum(t["count"] for t in tensors)
    return [tensor for tensor in wide if tensor["role"] == "weight" or (bulk and is_doubtful(tensor))]


def _dtypes(model: Description, allowed: tuple[str, ...]) -> Iterator[Finding]:
    choices = ", ".join(allowed) or "no floats"
    for tensor in _wide_weights(model["tensors"], allowed):
        yield finding(
            RuleId.DTYPE,
            f"{tensor['name']} is {tensor['dtype']}, and the policy allows {choices}.",
            file=tensor["file"],
            offset=tensor["offset"],
            node=tensor["node"],
            graph=tensor.get("graph"),
            tensor=tensor["name"],
        )


def _size_changes(model: Description, baseline: Description | None, policy: Policy) -> Iterator[Finding]:
    before = baseline["summary"]["weight_bytes"] if baseline else None
    after = model["summary"]["weight_bytes"]
    for rule, key, percent, sign, verb in (
        (RuleId.MAX_GROWTH, "max_growth_percent", policy.max_growth_percent, 1, "grew"),
        (RuleId.MAX_SHRINK, "max_shrink_percent", policy.max_shrink_percent, -1, "shrank"),
    ):
        if percent is None:
            continue
        if before is None:
            yield finding(rule, f"{key} {_NO_BASELINE}", severity="info")
        elif after is not None and (change := sign * (after - before)) * 100 > before * percent:
            share = f" by {change / before:.1%}," if before else ""
            sizes = f"from {before:,} to {after:,} bytes"
            yield finding(rule, f"The weights {verb}{share} {sizes}, and the policy allows {percent:g}%.")


def _interface(model: Description, baseline: Description | None) -> Iterator[Finding]:
    if baseline is None:
        yield finding(RuleId.INTERFACE_CHANGED, f"stable_interface {_NO_BASELINE}", severity="info")
        return
    for change in interface_changes(baseline["summary"], model["summary"]):
        port = change["after"] or change["before"]
        yield finding(RuleId.INTERFACE_CHANGED, change_text(change), tensor=port["name"] if port else None)


def _violations(model: Description, policy: Policy, baseline: Description | None) -> Iterator[Finding]:
    yield from _limits(model, policy)
    if policy.allowed_dtypes is not None:
        yield from _dtypes(model, policy.allowed_dtypes)
    for op, count in (Counter(model["summary"]["ops"]) + Counter(model["summary"]["function_ops"])).items():
        if any(fnmatchcase(op, pattern) for pattern in policy.denied_ops):
            message = f"The model has {count_of(count, f'{op} node')}, and the policy denies that operator."
            yield finding(RuleId.DENIED_OP, message, node=op)
    yield from _size_changes(model, baseline, policy)
    if policy.stable_interface:
        yield from _interface(model, baseline)


def check(model: Description, policy: Policy, baseline: Description | None) -> Iterator[Finding]:
    if model["format"] is None:
        return
    for violation in _violations(model, policy, baseline):
        violation["file"] = violation["file"] or model["entry"]
        yield violation
