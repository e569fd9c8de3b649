"""What both methods of comparing weights share: the row of each tensor, and the totals over the rows."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache
from typing import TypeVar, get_args

from audit.diff.likeness import is_integer
from audit.diff.streamed import tally
from audit.diff.weights import (
    STATUSES,
    Basis,
    ConversionId,
    ConversionTotal,
    Elements,
    LayerError,
    LeftOut,
    Lineage,
    Side,
    TensorChange,
    ValueDifference,
    WeightsDiff,
)
from audit.report import Description, Finding, TensorEntry
from parsers.problems import RuleId
from parsers.roles import role_from_name

SAME_WEIGHTS = 0.99
TELLING_FLOATS = 8
TELLING_INTEGERS = 1024
"""Smaller tensors are shapes, indices and literals, which unrelated models have in common."""
_MASKED = -1e4
_UNREAD = {
    RuleId.UNRECOGNIZED,
    RuleId.CORRUPT,
    RuleId.LFS_POINTER,
    RuleId.AMBIGUOUS,
    RuleId.LIMIT,
    RuleId.UNSUPPORTED,
    RuleId.AUDIT_FAILED,
    RuleId.WEIGHTS_MISSING,
}
_USE = re.compile(
    r"[./](weights?|kernel|bias|gamma|beta|slope|mean|variance|(running|moving)_\w+)(_data)?(:\d+)?$"
)
_Name = TypeVar("_Name", bound=Hashable)


def may_lack_tensors(model: Description) -> bool:
    """Whether the list of its tensors may be incomplete, because a file could not be read."""
    auxiliary = {file["path"] for file in model["files"] if file.get("auxiliary")}

    @cache
    def read() -> set[str | None]:
        return {t["file"] for t in model["tensors"]} | ({model["entry"]} if has_graph(model) else set())

    def stops_reading(finding: Finding) -> bool:
        if finding["rule"] not in _UNREAD or finding["severity"] != "error" or finding["file"] in auxiliary:
            return False
        # What a runtime refuses in a file that was read whole, such as its opset, has no place in it.
        refused = (
            finding["rule"] == RuleId.CORRUPT and finding["offset"] is None and finding["file"] in read()
        )
        return finding["in_weights"] or (finding["tensor"] is None and not refused)

    return model["summary"]["parameters"] is None or any(map(stops_reading, model["findings"]))


def has_graph(model: Description) -> bool:
    return model["summary"]["nodes"] is not None


def _is_mask(tensor: TensorEntry) -> bool:
    """Zeros and ones, or zeros and one huge negative number. Only two values give this deviation."""
    low, high = tensor["min"] or 0.0, tensor["max"] or 0.0
    if not ((low, high) == (0, 1) or (high == 0 and low <= _MASKED)):
        return False
    mean, std = tensor["mean"] or 0.0, tensor["std"] or 0.0
    plain = len(tensor["shape"]) > 2 or (tensor["role"] == "constant" and len(tensor["shape"]) == 2)
    return plain and math.isclose(std * std, (mean - low) * (high - mean), rel_tol=1e-6)


def is_weight(tensor: TensorEntry, in_graph: bool) -> bool:
    """Whether it may be learned. Without a graph nothing shows that a float tensor is not."""
    if is_integer(tensor):
        large = tensor["count"] >= TELLING_INTEGERS
        plain = tensor["role"] in ("weight", "bias") or large
        return plain and tensor["dtype"] not in ("bool", "int64")
    if tensor["dtype"] == "string" or _is_mask(tensor):
        return False
    if not in_graph or tensor["role"] != "constant":
        return True
    varied = tensor["count"] >= TELLING_FLOATS and (tensor["min"] is None or tensor["min"] != tensor["max"])
    return varied or role_from_name(tensor["name"], tuple(tensor["shape"])) != "constant"


def layer_in(name: str) -> str | None:
    """The layer that a name such as `head.weight` tells of."""
    use = _USE.match(name, max(name.rfind("."), name.rfind("/")))
    return name[: use.start()] or None if use else None


def without_swaps(pairs: Mapping[_Name, _Name]) -> dict[_Name, _Name]:
    """Tensors that trade places have changed, though each one's values are still in the model."""
    kept = {}
    targets = set(pairs.values())
    for name in (name for name in pairs if name not in targets):
        while name in pairs:
            kept[name] = pairs[name]
            name = pairs[name]
    return kept


def note(before: tuple[str, Sequence[int]], after: tuple[str, Sequence[int]], unreadable: bool) -> str | None:
    """Each is a type and a shape."""
    both = (before[0], after[0]), (list(before[1]), list(after[1]))
    notes = [f"{old} to {new}" for old, new in both if old != new]
    if unreadable:
        notes.append("values could not be read")
    return ", ".join(notes) or None


def lone_row(
    name: str, elements: int, side: Side, layer: str, weight: bool, other_unread: bool
) -> TensorChange:
    """The row of a tensor that has no partner."""
    return TensorChange(
        before=name if side == "before" else None,
        after=name if side == "after" else None,
        status="changed" if other_unread else "removed" if side == "before" else "added",
        unreadable=other_unread,
        moved=None,
        note="the other model could not be read in full" if other_unread else None,
        error=None,
        renamed=False,
        conversions=[],
        layer=layer,
        elements=elements,
        weight=weight,
        part=None,
    )


def rank(row: TensorChange) -> tuple[int, bool, bool, float]:
    """Within a status: weights first, and what differs most."""
    if row["before"] is None or row["after"] is None:
        size: float = row["elements"]
    else:
        measure = row["error"] or row["moved"]
        size = measure["relative"] if measure else 0
    return STATUSES.index(row["status"]), row["unreadable"], not row["weight"], -size


def _layers(rows: Iterable[TensorChange]) -> list[LayerError]:
    layers: dict[str, LayerError] = {}
    for row in rows:
        if row["weight"] and (error := row["error"]) and error["relative"]:
            first = LayerError(layer=row["layer"], error=error, status=row["status"], elements=0)
            layer = layers.setdefault(row["layer"], first)
            layer["error"] = max(layer["error"], error, key=lambda e: e["relative"])
            layer["elements"] += row["elements"]
    return sorted(layers.values(), key=lambda layer: -layer["error"]["relative"])


def _conversions(rows: Iterable[TensorChange]) -> list[ConversionTotal]:
    totals: dict[str, ConversionTotal] = {}
    for row in rows:
        for conversion in row["conversions"]:
            total = totals.setdefault(conversion["text"], {**conversion, "tensors": 0, "elements": 0})
            total["tensors"] += 1
            total["elements"] += row["elements"]
    order = get_args(ConversionId)
    return sorted(totals.values(), key=lambda total: (order.index(total["id"]), -total["elements"]))


def weights_diff(
    basis: Basis,
    ranked: list[TensorChange],
    lineage: Lineage,
    elements: Elements,
    unreadable: list[Side],
    error: ValueDifference | None = None,
    left_out: LeftOut | None = None,
) -> WeightsDiff:
    """The rows are in the order of `rank`, and may be streamed."""
    if unreadable and lineage["relation"] == "unrelated":
        lineage = Lineage(relation="unrelated", similar=False, before=None, after=None)
    elif unreadable:
        lineage["relation"], lineage["similar"] = "shared-tensors", False
    counts, measured = tally(ranked), ranked if basis == "values" else ()
    return WeightsDiff(
        basis=basis,
        lineage=lineage,
        counts={status: counts[status] for status in STATUSES},
        tensors=ranked,
        error=error,
        layers=_layers(measured),
        conversions=_conversions(measured),
        elements=elements,
        left_out=left_out or LeftOut(before=[], after=[]),
        unreadable=unreadable,
    )
