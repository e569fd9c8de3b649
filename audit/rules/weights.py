"""Rules on the values of tensors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping

from audit.learned import Learned
from audit.phrases import size_text
from audit.rules import holes, scales, untrained
from audit.scan import Scan
from audit.statistics.figures import LARGE, Figures
from parsers.dtypes import DTYPES
from parsers.model import Model, Tensor
from parsers.phrases import count_of, listed
from parsers.problems import Problem, RuleId, Severity
from parsers.reading import is_readable

_FLOAT16_MAX = 65_504
_WIDER_THAN_FLOAT16 = ("bfloat16", "float32", "float64")
_DUPLICATE_BYTES = 4096
_OUTLIER_RATIO = 4096
_AS_INFINITY = 1e30


def _at(
    tensor: Tensor, rule: RuleId, message: str, hint: str | None = None, severity: Severity | None = None
) -> Problem:
    return Problem(
        rule, message, hint, tensor.file, tensor.offset, tensor.node, tensor.name, severity=severity
    )


def _infinity_hint(tensor: Tensor, figures: Figures) -> str | None:
    if tensor.role == "scale":
        return "A quantiser gives an infinite scale to a channel whose weights are all zero."
    if tensor.role != "weight" and figures.min == figures.max:
        return "It looks like a mask, where infinity is normal. If so, waive this finding."
    if tensor.dtype == "float16":
        return "Values beyond 65,504 overflow when converted to float16. Keep this tensor in float32."
    return None


def _is_mask(tensor: Tensor, figures: Figures) -> bool:
    """Zeros at most beside one value, which is negative or stands for infinity."""
    if figures.min is None or figures.max is None or figures.mean is None:
        return False
    extreme = max(figures.min, figures.max, key=abs)
    finite = tensor.count - (figures.nan or 0) - (figures.inf or 0)
    is_single = math.isclose(figures.mean / extreme * finite, finite - (figures.zeros or 0), rel_tol=1e-9)
    return is_single and not 0 < extreme < _AS_INFINITY


def _outlier(tensor: Tensor, figures: Figures, learned: Learned) -> Problem | None:
    info = DTYPES.get(tensor.dtype)
    # Integers, and floats of 8 bits or fewer, are not the values until a scale is applied.
    if not figures.usual or not (tensor.encoding or (info and info.kind == "float" and info.bits > 8)):
        return None
    limit = max(LARGE, _OUTLIER_RATIO * figures.usual)
    extreme = max(figures.min or 0, figures.max or 0, key=abs)
    if abs(extreme) < limit:
        return None
    if not learned.is_factor(tensor):
        # In a bias, a large negative value bars a token.
        extreme = figures.max or 0
        if extreme < limit or not learned.is_bias(tensor):
            return None
    message = (
        f"{tensor.name} holds {extreme:.6g}, but nearly all its values are below {figures.usual:.3g} in size."
    )
    hint = "A bit was flipped or some bytes were overwritten, in memory or on disk, or training diverged."
    return _at(tensor, RuleId.OUTLIER, message, hint)


def _values(tensor: Tensor, figures: Figures, learned: Learned, is_corrupt: bool) -> Iterator[Problem]:
    """`is_corrupt`: its checksum failed, and that error explains a wild value too."""
    has_error = is_corrupt or bool(figures.nan)
    name, total = tensor.name, count_of(tensor.count, "value")
    # Graphs spell out a NaN or an infinity to compare with, clamp to or fill in.
    literal = tensor.count == 1 and tensor.role == "constant"
    extreme = max(figures.min or 0, figures.max or 0, key=abs)
    is_wide = abs(extreme) > _FLOAT16_MAX and tensor.dtype in _WIDER_THAN_FLOAT16 and tensor.role != "scale"
    is_learned = bool(figures.inf or is_wide) and learned.is_factor(tensor)
    # One value beside the infinities makes a mask, whatever reads it.
    overflowed = figures.inf and is_learned and (figures.min is None or figures.min != figures.max)
    if figures.nan and literal:
        yield _at(tensor, RuleId.NAN, f"The constant {name} is NaN.", severity="warning")
    elif figures.nan:
        yield _at(tensor, RuleId.NAN, f"{name} holds {figures.nan:,} NaN among {total}.")
    if figures.inf and not literal:
        message = f"{name} holds {count_of(figures.inf, 'infinite value')} among {total}."
        severity: Severity | None = "error" if overflowed and not has_error else None
        yield _at(tensor, RuleId.INF, message, _infinity_hint(tensor, figures), severity)
    if not (has_error or overflowed) and (outlier := _outlier(tensor, figures, learned)):
        yield outlier
    elif is_wide and (is_learned or not _is_mask(tensor, figures)):
        yield _at(tensor, RuleId.FP16_RANGE, f"{name} reaches {extreme:.6g}; the largest float16 is 65,504.")
    if tensor.role == "weight" and tensor.count > 1 and figures.zeros == tensor.count:
        yield _at(tensor, RuleId.ALL_ZERO, f"All {total} of {name} are zero.")
    if tensor.strides is not None and tensor.data is not None and not is_readable(tensor):
        message = f"{name} was not measured: it is a view that repeats its stored values to make {total}."
        yield _at(tensor, RuleId.INCOMPLETE, message)


def _duplicates(measured: Mapping[Tensor, Figures]) -> Iterator[Problem]:
    groups: dict[str, dict[object, Tensor]] = {}
    for tensor, figures in measured.items():
        if figures.fingerprint and tensor.nbytes >= _DUPLICATE_BYTES and figures.min != figures.max:
            # Views of one storage in different shapes are equal, and stored once.
            place = tensor if isinstance(tensor.data, bytes) else tensor.data
            groups.setdefault(figures.fingerprint, {}).setdefault(place, tensor)
    for first, *copies in map(dict.values, groups.values()):
        if copies:
            names, spare = listed([t.name for t in copies]), size_text(sum(t.nbytes for t in copies))
            message = f"{first.name} is stored again as {names}, which wastes {spare}."
            yield _at(first, RuleId.DUPLICATE_WEIGHT, message)


def check(model: Model, scanned: Scan, others: Iterable[Problem]) -> Iterator[Problem]:
    """The problems of values, with those `others` that are no effect of a hole."""
    problems, learned = list(others), Learned(model)
    found = holes.find(model, scanned, learned, problems)
    damaged = holes.tensors_in(found)
    intact = {tensor: figures for tensor, figures in scanned.figures.items() if tensor not in damaged}
    bad_scales = list(scales.check(model.quantisation(), intact))
    reported = {problem.tensor for problem in bad_scales}
    corrupt = scanned.corrupt()
    for tensor, figures in scanned.figures.items():
        if tensor.name not in reported:
            problems += _values(tensor, figures, learned, tensor.name in corrupt)
    problems += (*bad_scales, *untrained.check(intact), *_duplicates(intact))
    return holes.explain(found, problems)
