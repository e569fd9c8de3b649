"""The JSON documents of an audit: the analysis that files determine, and the report that judges it."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

SCHEMA_VERSION = 1
MAIN_GRAPH = "main"
BUNDLE = "bundle"
"""The `format` of an upload that holds several models."""

Severity = Literal["error", "warning", "info"]
Verdict = Literal["pass", "fail"]
Dims = list[int | str | None]


class FileEntry(TypedDict):
    path: str
    bytes: int
    sha256: str
    archive: str | None
    """The path of the archive that holds the file, if any."""
    auxiliary: NotRequired[bool]
    """It holds neither graph nor weights: a config, a tokenizer, labels or training state."""


class Port(TypedDict):
    name: str
    dtype: str | None
    shape: Dims | None


class Summary(TypedDict):
    nodes: int | None
    parameters: int | None
    weight_bytes: int | None
    ops: dict[str, int]
    function_ops: dict[str, int]
    """Operators in the bodies of functions, each body counted once."""
    runtime_ops: dict[str, int] | None
    macs: int | None
    inputs: list[Port]
    outputs: list[Port]
    opsets: dict[str, int]
    ir_version: int | None


class Histogram(TypedDict):
    """Counts of finite values in equal bins from the tensor's `min` to its `max`."""

    counts: list[int]
    sampled: bool
    """The counts are of a fixed sample of a large tensor, not of all its values."""


class TensorEntry(TypedDict):
    """The figures are of finite values, and null where the values could not be read."""

    name: str
    dtype: str
    shape: list[int]
    count: int
    bytes: int
    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    zeros: int | None
    nan: int | None
    inf: int | None
    histogram: Histogram | None
    fingerprint: str | None
    """Equal for tensors of the same type and the same stored values, whatever their names and shapes."""
    role: str
    encoding: str | None
    node: str | None
    graph: NotRequired[str | None]
    """The path of the graph that holds `node`."""
    file: str | None
    offset: int | None
    part: NotRequired[str | None]
    """In a bundle, the `entry` of the part that holds it."""


class Finding(TypedDict):
    """Audits that earlier releases stored lack the fields that are not required."""

    rule: str
    severity: Severity
    message: str
    hint: str | None
    cause: NotRequired[str | None]
    """The id of the likely cause that the hint names, such as `cut-download`. Null if none is known."""
    waived: bool
    waiver: str | None
    """The reason given for the waiver."""
    waived_until: NotRequired[str | None]
    """The last day on which the waiver holds, as in 2027-06-30. Null if it has no end."""
    file: str | None
    offset: int | None
    node: str | None
    graph: NotRequired[str | None]
    """The graph that it is in: `main`, a function, or a subgraph such as `choose/then_branch`."""
    tensor: str | None
    expected_bytes: int | None
    actual_bytes: int | None
    in_weights: bool
    """The file is truncated, and ends inside weight data."""
    parts: NotRequired[list[str]]
    """In a bundle, the `entry` of each part that has it. Empty for a part that only the baseline has."""
    imported: NotRequired[str | None]
    """The name in a pickle that it is about, as `allowed_globals` takes it: `mylib.Config`."""


class Edge(Port):
    """A value at a node. `name` is the value's; `argument` is what the operator calls it."""

    argument: str | None


class WeightLink(TypedDict):
    argument: str | None
    tensor: str


class AttributeEntry(TypedDict):
    name: str
    value: Any
    default: bool
    label: str | None


class NodeEntry(TypedDict):
    name: str
    op: str
    domain: str
    category: str
    inputs: list[Edge]
    """Values that flow in. Stored tensors are under `weights`."""
    outputs: list[Edge]
    after: list[str]
    weights: list[WeightLink]
    attributes: list[AttributeEntry]
    fused: list[str]
    parameters: int
    macs: int | None
    graphs: "list[GraphEntry]"


class GraphEntry(TypedDict):
    name: str
    path: NotRequired[str]
    """Unique in the model. The `graph` of a finding or a tensor refers to it."""
    inputs: list[Port]
    outputs: list[Port]
    nodes: list[NodeEntry]


class GraphView(GraphEntry):
    """A main graph with all that is needed to show it."""

    functions: list[GraphEntry]
    docs: dict[str, str]
    """What each operator does, by `op`."""


class ArchitectureEntry(TypedDict):
    name: str
    """As the config or the metadata gives it: `LlamaForCausalLM`, or in a GGUF file `llama`."""
    model_type: str | None
    checked: bool
    """Whether the tensors were compared with those that the settings call for."""
    reason: str | None
    """Why they were not."""


class ReleaseRange(TypedDict):
    """Consecutive known releases that treat the model alike."""

    first: str
    last: str
    loads: bool
    reasons: list[str]
    """What they lack, such as `IR version 10`. At most five."""


class RunsOn(TypedDict):
    """The releases of one runtime that load a model."""

    runtime: str
    """As a target spells it."""
    oldest: str | None
    """Null if no known release loads the model."""
    newest: str | None
    reason: str | None
    """What keeps out the release before `oldest`. Null if none is known: older ones may load it too."""
    ranges: list[ReleaseRange]
    """All known releases, oldest first. There may be gaps between `oldest` and `newest`."""
    text: str
    """As in `onnxruntime 1.18 to 1.32; IR version 10 sets the bound`."""


class Part(TypedDict):
    """One model of a bundle. Its findings and tensors are among the bundle's."""

    entry: str
    format: str | None
    verdict: NotRequired[Verdict]
    """Every part of a report has one."""
    format_version: str | None
    producer: str | None
    metadata: dict[str, str]
    architecture: ArchitectureEntry | None
    settings: dict[str, dict[str, str]]
    chat_templates: dict[str, str]
    files: list[FileEntry]
    summary: Summary
    runs_on: NotRequired[list[RunsOn] | None]


class Description(TypedDict):
    """What an analysis and a report share."""

    entry: str | None
    """The path of the model's main file. Null for a bundle."""
    format: str | None
    format_version: str | None
    producer: str | None
    metadata: dict[str, str]
    files: list[FileEntry]
    summary: Summary
    tensors: list[TensorEntry]
    findings: list[Finding]
    architecture: NotRequired[ArchitectureEntry | None]
    settings: NotRequired[dict[str, dict[str, str]]]
    """For each config file, by path, its values as text under dotted keys."""
    chat_templates: NotRequired[dict[str, str]]
    """The SHA-256 of each chat template, by name."""
    runs_on: NotRequired[list[RunsOn] | None]
    """For each runtime that reads the format. Null if the model is broken, or its needs are not known."""
    parts: NotRequired[list[Part]]
    """Only if `format` is `bundle`."""


class PackedFindings(TypedDict):
    folded_into: int | None
    """The position of the listed finding that stands for these. None for those past a rule's limit."""
    data: str
    """A JSON list, compressed with zlib, in Base64."""
    part: NotRequired[str]
    """In a bundle, the part's entry. `folded_into` then counts that part's findings."""


class NeedEntry(TypedDict):
    """A `parsers.runtimes.Need`."""

    facts: list[Any]
    node: str | None
    """The first that has it."""
    graph: str | None
    nodes: int
    """How many have it."""


class Analysis(Description):
    """Depends only on the files, the entry, the input shapes and the analyser's version."""

    analyser: str
    graph: GraphView | None
    runtime_graph: GraphView | None
    unlisted: NotRequired[list[PackedFindings]]
    """What `findings` leaves out. Waivers apply to these too, so any of them may end up in a report."""
    needs: NotRequired[list[NeedEntry] | None]
    """What a runtime must support to load the model. Null where that is not known."""
    part_needs: NotRequired[dict[str, list[NeedEntry] | None]]
    """In a bundle, the `needs` of each part, by its entry."""
    reusable: NotRequired[bool]
    """False if a part of a bundle ran out of memory, which the files alone do not determine."""
    passed_over: NotRequired[list[str]]
    """The uploaded files that hold other models than the one that `entry` names. A bundle has none."""


class PolicyUsed(TypedDict):
    source: str
    """`default`, `stored`, `uploaded`, or the path of a policy file."""
    text: str | None
    fail_on: str
    targets: NotRequired[list[str]]
    """Those of the policy, and those that the command or the upload added."""
    pattern: NotRequired[str | None]
    """Set if the stored policy is that of this name pattern, and not the model's own."""
    ignored: NotRequired[list[str]]
    """What the service did not use: `uploaded-policy`, `team-policy`, `team-waivers`."""


class Report(Description):
    schema_version: int
    verdict: Verdict
    analyser: str
    policy: PolicyUsed
    baseline: str | None
    """What the model was compared with: `NAME@VERSION`, or a path."""


def model_bytes(model: Description | Part) -> int:
    """The size of the files that hold the graph and the weights, unpacked."""
    archives = {file["archive"] for file in model["files"]}
    return sum(f["bytes"] for f in model["files"] if f["path"] not in archives and not f.get("auxiliary"))


def model_hashes(model: Description) -> list[str]:
    return sorted(file["sha256"] for file in model["files"] if not file.get("auxiliary"))


def overall_verdict(reports: Sequence[Report]) -> Verdict:
    return "fail" if any(report["verdict"] == "fail" for report in reports) else "pass"
