"""What the findings of a weights file say of its length, for its byte map."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from audit.report import Finding, Severity
from parsers.phrases import count_of
from parsers.problems import RuleId

_LABELS: dict[str, str] = {
    RuleId.SIZE_MISMATCH: "Wrong size",
    RuleId.WEIGHTS_MISSING: "Missing weights",
    RuleId.CORRUPT: "Damaged",
    RuleId.HOLE: "Has a hole",
    RuleId.LFS_POINTER: "A Git LFS pointer",
}
"""For an error that says nothing of where the file should end."""


@dataclass(frozen=True, slots=True)
class Length:
    """What a finding says of the length of a file."""

    label: str | None = None
    short: bool = False
    needed: int | None = None
    """The size that it should have, where that is known."""
    at_least: bool = False
    """A truncated file has lost the records that would give its full size."""
    severity: Severity = "error"
    waived: bool = False


def length_of(own: Sequence[Finding], size: int, reach: int | None) -> Length:
    """`reach` is the end of the last tensor that could not be read, if the sizes of all are known."""
    lengths = [replace(found, waived=f["waived"]) for f in own if (found := _length(f, size, reach))]
    lengths += [
        Length(_LABELS[f["rule"]], waived=f["waived"])
        for f in sorted(own, key=lambda f: f["waived"])
        if f["severity"] == "error" and f["rule"] in _LABELS
    ]
    return next(iter(lengths), Length())


def _length(finding: Finding, size: int, reach: int | None) -> Length | None:
    rule, offset = finding["rule"], finding["offset"]
    expected, actual = finding["expected_bytes"], finding["actual_bytes"]
    if rule not in (RuleId.SIZE_MISMATCH, RuleId.CORRUPT, RuleId.INCOMPLETE):
        return None
    corrupt = rule == RuleId.CORRUPT
    truncated = Length("Truncated", short=True, at_least=True, severity=finding["severity"])
    if expected is None or actual is None or expected == actual:
        if offset != size:
            return None
        # A zip without its directory may just as well be damaged at its end.
        return replace(truncated, label="Truncated or damaged") if actual is None else truncated
    # The numbers are those of the file, of all the shards of a group, or of one tensor.
    if actual == size and (finding["tensor"] is None or offset != 0):
        if corrupt and expected > size:
            return replace(truncated, needed=expected)
        return replace(_exact(size, expected), severity=finding["severity"])
    if finding["tensor"] is None and offset is None:
        amount = count_of(abs(actual - expected), "byte")
        return Length(f"The shards have {amount} too {'many' if actual > expected else 'few'}")
    if offset is None or actual > expected or not (offset >= size or offset + actual == size):
        return None
    if corrupt:
        return truncated
    if reach is None or reach <= size:
        return Length("Too short", short=True)
    return _exact(size, max(reach, offset + expected))


def _exact(size: int, needed: int) -> Length:
    amount = count_of(abs(needed - size), "byte")
    return Length(f"{amount} {'short' if needed > size else 'left over'}", needed > size, needed)
