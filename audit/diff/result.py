"""The JSON document of a diff."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from audit.diff.graphs.changes import GraphDiff
from audit.diff.weights import ValueDifference, WeightsDiff
from audit.interface import InterfaceChange
from audit.report import Finding


class Change(TypedDict):
    before: int | None
    after: int | None


class FindingChanges(TypedDict):
    new: list[Finding]
    fixed: list[Finding]


class FileChange(TypedDict):
    """A companion: a config, a tokenizer, labels or training state."""

    path: str
    status: Literal["changed", "added", "removed"]


class SettingChange(TypedDict):
    file: str
    key: str
    before: str | None
    """As text. Null where that side lacks it."""
    after: str | None


class ArchitectureChange(TypedDict):
    before: str | None
    after: str | None


class TemplateChange(TypedDict):
    name: str
    status: Literal["changed", "added", "removed"]


class CompanionsDiff(TypedDict):
    """Empty where a side's report is too old to tell."""

    files: list[FileChange]
    settings: list[SettingChange]
    """Of config files, of a GGUF file's metadata, and operator set versions. At most 200."""
    architecture: ArchitectureChange | None
    """Null unless it changed."""
    chat_templates: list[TemplateChange]


class RunsOnChange(TypedDict):
    """Some release of a runtime loads only one of the models."""

    runtime: str
    before: str | None
    """The oldest known release that loads it. Null if none does."""
    after: str | None
    narrowed: bool
    """A release that loads the first model refuses the second."""
    text: str


class PartChange(TypedDict):
    before: str | None
    """Its entry in the first bundle."""
    after: str | None
    status: Literal["changed", "unreadable", "added", "removed", "same"]
    answer: str | None
    """That of this part's own diff, if it has a partner."""
    error: ValueDifference | None
    interface: list[InterfaceChange]


class Diff(WeightsDiff, CompanionsDiff):
    answer: str
    """The result in a few short sentences."""
    differs: bool | None
    """Null if no difference was found, and something could not be compared."""
    bytes: Change
    weight_bytes: Change
    parameters: Change
    nodes: Change
    macs: Change
    ops: dict[str, int]
    interface: list[InterfaceChange]
    findings: FindingChanges
    graph: GraphDiff | None
    """Null if neither model has one."""
    scales: list[str]
    """Those of `left_out` that only one side has, where no graph and no conversion accounts for them."""
    parts: list[PartChange]
    """Empty unless a side has several models."""
    runs_on: NotRequired[list[RunsOnChange]]
    """Empty also where a side's `runs_on` is not known."""
