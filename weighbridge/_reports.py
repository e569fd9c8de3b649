"""A report as read-only objects, with the field names of its JSON form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["pass", "fail"]


@dataclass(frozen=True, slots=True, kw_only=True)
class FileEntry:
    """One file of a model."""

    path: str
    bytes: int
    sha256: str
    archive: str | None
    """The path of the archive that holds the file, if any."""
    auxiliary: bool
    """It holds neither graph nor weights: a config, a tokenizer, labels or training state."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Architecture:
    """What a model's config or metadata says that it is."""

    name: str
    model_type: str | None
    checked: bool
    """Whether the tensors were compared with those that the settings call for."""
    reason: str | None
    """Why they were not."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Port:
    """An input or an output of a model."""

    name: str
    dtype: str | None
    shape: tuple[int | str | None, ...] | None
    """A dynamic size is a name or None. The whole shape is None if the rank is unknown."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """A model's size, operators and interface. A figure is None where the files do not give it."""

    nodes: int | None
    parameters: int | None
    weight_bytes: int | None
    ops: Mapping[str, int]
    function_ops: Mapping[str, int]
    """Operators in the bodies of functions, each body counted once."""
    runtime_ops: Mapping[str, int] | None
    """Operators after the runtime has rewritten the graph, in formats whose runtime does that."""
    macs: int | None
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    opsets: Mapping[str, int]
    ir_version: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Histogram:
    """Counts of finite values in equal bins from the tensor's `min` to its `max`."""

    counts: tuple[int, ...]
    sampled: bool
    """The counts are of a fixed sample of a large tensor, not of all its values."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TensorEntry:
    """A stored tensor. Its statistics are of the finite values, and None if they could not be read."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    count: int
    bytes: int
    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    zeros: int | None
    nan: int | None
    inf: int | None
    histogram: Histogram | None = field(repr=False)
    fingerprint: str | None
    """Equal for tensors of the same type and the same stored values, whatever their names and shapes."""
    role: str
    encoding: str | None
    node: str | None
    graph: str | None
    file: str | None
    offset: int | None
    part: str | None
    """In a bundle, the `entry` of the part that holds it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """One problem or remark, and where in the model it is."""

    rule: str
    """A stable id such as `weights.nan`. `weighbridge rules` lists them."""
    severity: Literal["error", "warning", "info"]
    message: str
    hint: str | None
    cause: str | None
    """A stable id of the likely cause, such as `cut-download`, if one is known."""
    waived: bool
    waiver: str | None
    """The reason given for the waiver."""
    waived_until: str | None
    """The last day of the waiver, as in 2027-06-30. None if it has no end."""
    file: str | None
    offset: int | None
    node: str | None
    graph: str | None
    """`main`, a function, or a subgraph such as `choose/then_branch`."""
    tensor: str | None
    expected_bytes: int | None
    actual_bytes: int | None
    in_weights: bool
    """The file is truncated in the middle of weight data."""
    parts: tuple[str, ...]
    """In a bundle, the `entry` of each part that has it."""
    imported: str | None
    """The name in a pickle that it is about, as `allowed_globals` takes it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PolicyUsed:
    """The policy that gave the verdict."""

    source: str
    """`default`, `stored`, `uploaded`, or the path of a policy file."""
    text: str | None
    fail_on: str
    targets: tuple[str, ...]
    """Those of the policy, and those that the call added."""
    pattern: str | None
    """Set if the stored policy is that of this name pattern, and not the model's own."""
    ignored: tuple[str, ...]
    """What the server did not use: `uploaded-policy`, `team-policy`, `team-waivers`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReleaseRange:
    """Consecutive known releases of a runtime that treat a model alike."""

    first: str
    last: str
    loads: bool
    reasons: tuple[str, ...]
    """What they lack, such as `IR version 10`. At most five."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RunsOn:
    """The releases of one runtime that load a model."""

    runtime: str
    oldest: str | None
    """None if no known release loads the model."""
    newest: str | None
    reason: str | None
    """What keeps out the release before `oldest`. None if none is known: older ones may load it too."""
    ranges: tuple[ReleaseRange, ...] = field(repr=False)
    """All known releases, oldest first. There may be gaps between `oldest` and `newest`."""
    text: str = field(repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Part:
    """One model of a bundle. Its findings and tensors are among the bundle's."""

    entry: str
    format: str | None
    verdict: Verdict
    format_version: str | None = field(repr=False)
    producer: str | None = field(repr=False)
    metadata: Mapping[str, str] = field(repr=False)
    architecture: Architecture | None = field(repr=False)
    settings: Mapping[str, Mapping[str, str]] = field(repr=False)
    chat_templates: Mapping[str, str] = field(repr=False)
    files: tuple[FileEntry, ...] = field(repr=False)
    summary: Summary = field(repr=False)
    runs_on: tuple[RunsOn, ...] | None = field(repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """The audit of one model, or of an upload with several: a bundle."""

    verdict: Verdict
    entry: str | None
    """The path of the model's main file. None for a bundle."""
    format: str | None
    format_version: str | None = field(repr=False)
    producer: str | None = field(repr=False)
    metadata: Mapping[str, str] = field(repr=False)
    architecture: Architecture | None = field(repr=False)
    settings: Mapping[str, Mapping[str, str]] = field(repr=False)
    """For each config file, by path, its values as text under dotted keys."""
    chat_templates: Mapping[str, str] = field(repr=False)
    """The SHA-256 of each chat template, by name."""
    parts: tuple[Part, ...] = field(repr=False)
    """Empty unless `format` is `bundle`."""
    files: tuple[FileEntry, ...] = field(repr=False)
    summary: Summary = field(repr=False)
    runs_on: tuple[RunsOn, ...] | None = field(repr=False)
    """For each runtime that reads the format. None if the model is broken, or its needs are not known."""
    tensors: tuple[TensorEntry, ...] = field(repr=False)
    findings: tuple[Finding, ...] = field(repr=False)
    policy: PolicyUsed = field(repr=False)
    baseline: str | None
    """What the model was compared with: `NAME@VERSION`, or a path."""
    analyser: str = field(repr=False)
    schema_version: int = field(repr=False)
