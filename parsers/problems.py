"""What can be wrong with a model: rule ids, likely causes, and ways to keep reports of them short."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from parsers.phrases import same_problem

Severity = Literal["error", "warning", "info"]


class RuleId(enum.StrEnum):
    """audit/rules/catalogue.py describes each. Users' policies hold the values, so those never change."""

    UNRECOGNIZED = "file.unrecognized"
    CORRUPT = "file.corrupt"
    LFS_POINTER = "file.lfs-pointer"
    AMBIGUOUS = "file.ambiguous"
    LIMIT = "file.limit"
    UNSUPPORTED = "file.unsupported"
    CONFIG_MISMATCH = "config.mismatch"
    SIZE_MISMATCH = "weights.size-mismatch"
    SHAPE_MISMATCH = "weights.shape-mismatch"
    WEIGHTS_MISSING = "weights.missing"
    NAN = "weights.nan"
    INF = "weights.inf"
    HOLE = "weights.hole"
    OUTLIER = "weights.outlier"
    BAD_SCALE = "weights.bad-scale"
    UNTRAINED = "weights.untrained"
    ALL_ZERO = "weights.all-zero"
    UNUSED_WEIGHT = "weights.unused"
    DUPLICATE_WEIGHT = "weights.duplicate"
    FP16_RANGE = "weights.fp16-range"
    CYCLE = "graph.cycle"
    UNDEFINED_INPUT = "graph.undefined-input"
    MISSING_OUTPUT = "graph.missing-output"
    DUPLICATE_VALUE = "graph.duplicate-value"
    DUPLICATE_NODE = "graph.duplicate-node"
    COUNT_MISMATCH = "graph.count-mismatch"
    INVALID_NODE = "graph.invalid-node"
    SHAPE_CONFLICT = "graph.shape-conflict"
    UNKNOWN_OP = "graph.unknown-op"
    DEAD_NODE = "graph.dead-node"
    DEBUG_OP = "graph.debug-op"
    TRAINING_OP = "graph.training-op"
    CODE_EXECUTION = "security.code-execution"
    PATH_ESCAPE = "security.path-escape"
    EMBEDDED_CODE = "security.embedded-code"
    UNKNOWN_CLASS = "security.unknown-class"
    INCOMPLETE = "audit.incomplete"
    AUDIT_FAILED = "audit.failed"
    MAX_BYTES = "policy.max-bytes"
    MAX_PARAMETERS = "policy.max-parameters"
    MAX_GROWTH = "policy.max-growth"
    MAX_SHRINK = "policy.max-shrink"
    INTERFACE_CHANGED = "policy.interface-changed"
    DTYPE = "policy.dtype"
    DENIED_OP = "policy.denied-op"
    MAX_OPSET = "policy.max-opset"
    MAX_IR_VERSION = "policy.max-ir-version"
    TARGET_UNSUPPORTED = "target.unsupported"


class Cause(enum.StrEnum):
    """Why a file is damaged, where its bytes show that. Reports hold the values, so those never change."""

    CUT_DOWNLOAD = "cut-download"
    EMPTY_FILE = "empty-file"
    SERVER_REPLY = "server-reply"
    LFS_POINTER = "lfs-pointer"
    LINE_ENDS = "line-ends"
    WRITTEN_TWICE = "written-twice"
    FLOAT_WIDTH = "float-width"
    PADDING = "padding"
    LAYER_ADDED = "layer-added"
    LAYER_REMOVED = "layer-removed"
    LAYER_CHANGED = "layer-changed"
    MIXED_VERSIONS = "mixed-versions"


class Diagnosis(NamedTuple):
    cause: Cause | None
    hint: str
    """The evidence and the fix, in whole sentences."""


@dataclass(frozen=True, slots=True)
class Problem:
    """Something wrong that was seen in the model."""

    rule: RuleId
    message: str
    """Whole sentences that name the place and both numbers."""
    hint: str | None = None
    """The likely cause and the fix, where the evidence supports one."""
    file: str | None = None
    offset: int | None = None
    node: str | None = None
    tensor: str | None = None
    expected_bytes: int | None = None
    actual_bytes: int | None = None
    severity: Severity | None = None
    """Only where it differs from the rule's own."""
    in_weights: bool = False
    """For `file.corrupt`: the file is truncated, and ends inside weight data."""
    graph: Hashable = field(default=None, compare=False, repr=False)
    """The Graph that it is in, or None. Needed where neither the node's name nor its tensor tells that."""
    members: tuple[Problem, ...] = ()
    """Where one problem is reported for many: each of them, so that a waiver can tell them apart."""
    cause: Cause | None = None
    """The cause that the hint names."""
    imported: str | None = None
    """The name in a pickle that it is about, such as `mylib.Config`. A policy may allow it."""

    def explained(self, diagnosis: Diagnosis | None) -> Problem:
        return replace(self, hint=diagnosis.hint, cause=diagnosis.cause) if diagnosis else self

    def sized(self, expected: int | None, actual: int | None) -> Problem:
        return replace(self, expected_bytes=expected, actual_bytes=actual)

    def as_warning(self) -> Problem:
        return replace(self, severity="warning")


class Malformed(Exception):
    """A file cannot be read any further."""

    def __init__(self, message: str, offset: int | None = None) -> None:
        super().__init__(message)
        self.offset = offset

    def problem(self, file: str, *, in_weights: bool = False) -> Problem:
        return Problem(RuleId.CORRUPT, str(self), file=file, offset=self.offset, in_weights=in_weights)


def as_one(problems: Sequence[Problem], message: str) -> Problem:
    """The first of some problems, with a message about them all."""
    return replace(problems[0], message=message, members=tuple(problems) if len(problems) > 1 else ())


def first_few(problems: Sequence[Problem], noun: str, most: int = 1) -> list[Problem]:
    """For many problems of one kind: the first `most`, of which the last counts the `noun`s left out."""
    if len(problems) <= most:
        return list(problems)
    rest = problems[most - 1 :]
    return [*problems[: most - 1], as_one(rest, rest[0].message + same_problem(len(rest) - 1, noun))]


class Names:
    """Hands out each name once. One that is taken gets a number: `name#2`."""

    def __init__(self, separator: str = "#") -> None:
        self._separator = separator
        self._uses: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._uses

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}{self._separator}{self._uses[wanted]}"
        self._uses[name] = 1
        return name
