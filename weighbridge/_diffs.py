"""A diff as read-only objects, with the field names of its JSON form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from weighbridge._errors import AuditFailed
from weighbridge._reports import Finding, Port

_Status = Literal["changed", "added", "removed", "converted", "same"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """One figure of both models. None where the files do not give it."""

    before: int | None
    after: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class InterfaceChange:
    """An input or an output that differs."""

    kind: Literal["input", "output"]
    status: Literal["added", "removed", "renamed", "changed"]
    before: Port | None
    after: Port | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Moved:
    """How a tensor's statistics changed: after minus before."""

    min: float
    max: float
    mean: float
    std: float
    relative: float
    """The largest of the four, as a fraction of the wider of the two ranges."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ValueDifference:
    """How far the second model's values are from the first's."""

    relative: float
    """The norm of the difference over the norm of the first."""
    max: float
    """The largest difference between two finite values."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Conversion:
    """What a converter did to a tensor."""

    id: str
    """Such as `quantised`, `cast`, `folded` or `transposed`."""
    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ConversionTotal:
    """A conversion, and how much of the model it was applied to."""

    id: str
    text: str
    tensors: int
    elements: int


@dataclass(frozen=True, slots=True, kw_only=True)
class TensorChange:
    """A tensor, by its name in each model."""

    before: str | None
    after: str | None
    status: _Status
    unreadable: bool
    """Its values, or the file that may hold its partner, could not be read. Its status is then `changed`."""
    moved: Moved | None
    note: str | None
    """What differs besides the values, such as `float32 to float16`."""
    error: ValueDifference | None
    """None where the values were not compared."""
    renamed: bool
    conversions: tuple[Conversion, ...]
    layer: str
    elements: int
    weight: bool
    """False for what is not learned: indices, masks, counters and other constants."""
    part: str | None
    """In a diff of several models, the entry of the one that holds it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FindingChanges:
    """The findings that only one of the models has."""

    new: tuple[Finding, ...]
    fixed: tuple[Finding, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Lineage:
    """Whether the two models have weights in common."""

    relation: Literal["same-weights", "shared-tensors", "unrelated"]
    similar: bool
    """Most weights are close, as after fine-tuning, or agree in figures while values were not compared."""
    before: float | None
    """The fraction of this model's weight elements that the other model has too."""
    after: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class LayerError:
    """The error of a layer's worst tensor."""

    layer: str
    error: ValueDifference
    status: _Status
    elements: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Elements:
    """The number of weight elements in each model. None if it could not be read."""

    before: int | None
    after: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class LeftOut:
    """The names of each model's scales, zero points and constants that are not in `tensors`."""

    before: tuple[str, ...]
    after: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeDifference:
    """One thing that differs in a node, as text. None where a model lacks it."""

    kind: Literal["operator", "attribute", "constant", "input"]
    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeChange:
    """A node, by its name in each model."""

    before: str | None
    after: str | None
    op: str
    graph: str
    part: str | None
    differences: tuple[NodeDifference, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class GraphDiff:
    """The nodes that differ. Each list holds at most 200."""

    skipped: str | None
    """Why the graphs were not compared node by node."""
    counts: Mapping[str, int]
    changed: tuple[NodeChange, ...]
    added: tuple[NodeChange, ...]
    removed: tuple[NodeChange, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class FileChange:
    """A companion file that differs."""

    path: str
    status: Literal["changed", "added", "removed"]


@dataclass(frozen=True, slots=True, kw_only=True)
class SettingChange:
    """A setting that differs, as text. None where a model lacks it."""

    file: str
    key: str
    before: str | None
    after: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class ArchitectureChange:
    """The name of each model's architecture."""

    before: str | None
    after: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class TemplateChange:
    """A chat template that differs."""

    name: str
    status: Literal["changed", "added", "removed"]


@dataclass(frozen=True, slots=True, kw_only=True)
class RunsOnChange:
    """Some release of a runtime loads only one of the models."""

    runtime: str
    before: str | None
    """The oldest known release that loads it. None if none does."""
    after: str | None
    narrowed: bool
    """A release that loads the first model refuses the second."""
    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class PartChange:
    """One of several models, by its entry on each side."""

    before: str | None
    after: str | None
    status: Literal["changed", "unreadable", "added", "removed", "same"]
    answer: str | None
    error: ValueDifference | None
    interface: tuple[InterfaceChange, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Diff:
    """How two models differ. `str()` gives the text that `weighbridge diff` prints."""

    answer: str
    """The result in a few short sentences."""
    differs: bool | None
    """None if no difference was found, and something could not be compared."""
    failures: tuple[str, ...]
    """Why it does not meet `max_error` or `require_same`. Empty if neither was given."""
    basis: Literal["values", "figures"]
    error: ValueDifference | None
    """Over all paired weights."""
    layers: tuple[LayerError, ...] = field(repr=False)
    """The largest error first."""
    conversions: tuple[ConversionTotal, ...]
    elements: Elements
    left_out: LeftOut = field(repr=False)
    unreadable: tuple[Literal["before", "after"], ...]
    graph: GraphDiff | None = field(repr=False)
    scales: tuple[str, ...] = field(repr=False)
    """Those of `left_out` that only one model has, where there is no graph."""
    files: tuple[FileChange, ...]
    settings: tuple[SettingChange, ...] = field(repr=False)
    architecture: ArchitectureChange | None
    chat_templates: tuple[TemplateChange, ...]
    parts: tuple[PartChange, ...] = field(repr=False)
    runs_on: tuple[RunsOnChange, ...]
    bytes: Change
    weight_bytes: Change
    parameters: Change
    nodes: Change
    macs: Change
    ops: Mapping[str, int]
    """For each operator whose count changed, after minus before."""
    interface: tuple[InterfaceChange, ...]
    findings: FindingChanges = field(repr=False)
    lineage: Lineage
    counts: Mapping[str, int]
    """The number of tensors of each status."""
    tensors: tuple[TensorChange, ...] = field(repr=False)
    text: str = field(repr=False)

    @property
    def passed(self) -> bool:
        """Whether it meets `max_error` and `require_same`. The diff is true only then."""
        return not self.failures

    def raise_for_verdict(self) -> None:
        """Raises `AuditFailed`, with the text of the diff as its message, unless it passed."""
        __tracebackhide__ = True  # pytest then shows the failure at the caller's line.
        if not self.passed:
            raise AuditFailed(self.text.rstrip())

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.text
