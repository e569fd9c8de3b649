"""The one graph form: what every parser returns, and all that the rules know of a model."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from parsers.problems import Problem, RuleId, Severity
from parsers.tensor import Encoding as Encoding
from parsers.tensor import Role as Role
from parsers.tensor import Tensor as Tensor
from parsers.upload import Extent, File

if TYPE_CHECKING:
    from parsers.quantisation import Quantisation
    from parsers.runtimes import Need

Dim: TypeAlias = int | str | None
"""A size, the name of a dynamic one, or None where nothing is known."""
Shape: TypeAlias = tuple[Dim, ...]
"""Outermost dimension first."""
InputShapes: TypeAlias = Mapping[str, tuple[int, ...]]
Setting: TypeAlias = "bool | int | float | str | tuple[Setting, ...] | None"


class Tail(NamedTuple):
    """What is known of a value whose rank is not: the sizes of its last axes."""

    sizes: Shape = ()
    optional_batch: bool = False
    """At most one axis comes before them."""


@dataclass(frozen=True, slots=True)
class Type:
    """What is known of a value without running the model."""

    dtype: str | None = None
    shape: Shape | None = None
    """None where the rank is unknown."""
    content: tuple[Dim, ...] | None = None
    """The elements of a small integer value, flat, for shape arithmetic."""
    items: tuple[Type, ...] | None = None
    """The members of a list or tuple."""
    tail: Tail | None = None
    """Only where there is no shape."""

    def reported_shape(self) -> Shape | None:
        return self.shape


UNKNOWN = Type()


@dataclass(frozen=True, slots=True)
class Value:
    """A graph input or output, an initializer, or a weight bound to a node."""

    name: str
    type: Type = UNKNOWN
    tensor: Tensor | None = None
    advisory: bool = False
    """The runtime does not hold callers to `type`, so a conflict that rests on it is only a warning."""


@dataclass(frozen=True, slots=True)
class Attribute:
    name: str
    value: Setting
    default: bool = False
    """The value is the operator's default."""
    label: str | None = None
    """The meaning of an enumerated value."""
    digest: bytes | None = None
    """Of the whole stored value, where `value` holds only a part of it."""


class Result(NamedTuple):
    """What an operator's rule knows of one node."""

    outputs: Sequence[Type] = ()
    """There may be fewer than the node has."""
    macs: int | None = None
    """Multiply-accumulates. Only convolutions, matrix products and what is built from them have any."""


NO_RESULT = Result()


COSTLY = ("convolution", "linear", "recurrent", "attention")
"""The categories of operators that cost MACs."""
RULE_ERRORS = (ArithmeticError, LookupError, TypeError, ValueError)
"""What a rule raises on settings that no runtime accepts, such as a stride of zero or text for a size."""


class Misfit(Exception):
    """Raised by an operator's rule: the node cannot run on what it is given."""

    def __init__(
        self,
        rule: RuleId,
        message: str,
        tensor: str | None = None,
        *,
        result: Result = NO_RESULT,
        always: bool = False,
    ) -> None:
        super().__init__(message)
        self.rule = rule
        self.tensor = tensor
        self.result = result
        """What the node's own settings still say of its outputs and its cost."""
        self.always = always
        """Its weights do not fit one another or its settings, so no input would do."""


@dataclass(frozen=True, slots=True)
class Operator:
    """What a format knows of one kind of node."""

    category: str = "other"
    """One of: convolution, linear, recurrent, attention, normalization, activation, pooling, math, shape,
    quantization, control, data, other."""
    doc: str = ""
    inputs: tuple[str, ...] = ()
    """Argument names by position. The last also names any further inputs."""
    rule: Callable[[Node, Sequence[Type], Sequence[Type]], Result] | None = None
    """Takes the types of the inputs, and what is declared of the outputs. See `operators.call.operator`."""
    opaque: bool = False
    """It may cost MACs whatever its category, so its cost is unknown unless its rule gives one."""


PLAIN = Operator()


class Trait(enum.IntFlag):
    NONE = 0
    UNKNOWN = enum.auto()
    """The runtime does not know the operator unless the application registers it."""
    DEBUG = enum.auto()
    TRAINING = enum.auto()
    EFFECT = enum.auto()
    """Never dead: it matters although nothing reads it, or it only holds other nodes together."""
    LOOP_BACK = enum.auto()
    """Its outputs return to the head of a loop, which is no cycle."""
    SHARED_NAME = enum.auto()
    """Other nodes may have its name."""
    UNCOUNTED = enum.auto()
    """No operator record of the file: a further call of a shared layer, or glue that the parser added."""
    NESTED = enum.auto()
    """A layer of a nested model that is laid out in place. It counts as a function's operator does."""


@dataclass(slots=True, eq=False)
class Node:
    """Only its parser may change it. It is not frozen, since that makes it five times as slow to build."""

    name: str
    """Never empty: see `unnamed`."""
    op: str
    inputs: tuple[str, ...] = ()
    """Value names. An empty name is an omitted optional input."""
    outputs: tuple[str, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    weights: tuple[Value, ...] = ()
    """Tensors that belong to the node, named by their use (`weight`, `bias`)."""
    graphs: tuple[Graph, ...] = ()
    """Subgraphs, which may read the values of the graphs around them."""
    after: tuple[str, ...] = ()
    """Control inputs: the names of nodes that must run first."""
    operator: Operator = PLAIN
    traits: Trait = Trait.NONE
    domain: str = ""
    input_names: tuple[str, ...] = ()
    """Argument names, where they are this node's and not its operator's."""
    fused: tuple[str, ...] = ()
    """Activations applied to its result."""
    offset: int | None = None
    """Where its record starts in the model's entry file."""

    def setting(self, name: str, default: Any = None) -> Any:
        return next((a.value for a in self.attributes if a.name == name), default)

    def weight(self, name: str) -> Value | None:
        return next((w for w in self.weights if w.name == name), None)


def unnamed(op: str, index: int) -> str:
    """The name of a node that has none, from its position in its graph."""
    return f"unnamed_{op}_{index}"


@dataclass(frozen=True, slots=True, eq=False)
class Graph:
    name: str
    """For a subgraph, its use in its node: `body`, `then_branch`."""
    nodes: tuple[Node, ...] = ()
    inputs: tuple[Value, ...] = ()
    """What a caller feeds. A node without inputs (ncnn's Input, a Placeholder) may stand for one."""
    outputs: tuple[Value, ...] = ()
    initializers: tuple[Value, ...] = ()
    annotations: tuple[Value, ...] = ()
    """Types that the file declares for inner values. They fill in what no shape rule gives."""
    ordered: bool = False
    """The runtime needs each value to be made by a node stored before its readers."""
    partial: bool = False
    """Nodes or edges are missing, for a reason already reported: nothing is concluded from absence."""

    def walk(self) -> Iterator[Graph]:
        """This graph and all subgraphs in it."""
        yield self
        for node in self.nodes:
            for graph in node.graphs:
                yield from graph.walk()


@dataclass(frozen=True, slots=True)
class Runtime:
    """How strict a format's own runtime is, where runtimes differ."""

    duplicate_node: Severity = "error"
    lazy: bool = False
    """Only what an output needs is run, so a cycle elsewhere is a warning."""
    strict: bool = False
    """ONNX's form: the main graph has outputs, no node writes a name that is already in scope, and a
    subgraph makes the values that it returns."""


class Inferred(NamedTuple):
    """Types that a format's own inference found, by graph and value name."""

    types: Mapping[Graph, Mapping[str, Type]]
    problems: tuple[Problem, ...] = ()


@dataclass(frozen=True, slots=True)
class Checksum:
    """A CRC-32 that a container declares. The scan verifies it."""

    file: str
    record: str
    extent: Extent
    crc32: int
    castagnoli_from: int | None = None
    """If set, it is a CRC-32C that goes on from this value, and `record` names a tensor."""


@dataclass(frozen=True, slots=True)
class Architecture:
    """What a model's config or metadata says that it is."""

    name: str
    """A class such as `LlamaForCausalLM`, or failing that the model type."""
    model_type: str | None = None
    """The family, such as `llama`."""
    checked: bool = False
    """Whether the tensors were compared with those that the settings call for."""
    reason: str | None = None
    """Why they were not, in a whole sentence."""


@dataclass(frozen=True, slots=True, eq=False)
class Model:
    format: str | None
    files: tuple[File, ...]
    """The entry file, then every companion that is present."""
    graph: Graph | None = None
    tensors: tuple[Tensor, ...] = ()
    """Each distinct stored tensor once, in stored order."""
    problems: tuple[Problem, ...] = ()
    """What only the parser can see. Problems of values and of data flow are left to the rules."""
    format_version: str | None = None
    producer: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    opsets: Mapping[str, int] = field(default_factory=dict)
    """Operator set versions by domain; the standard ONNX domain is `ai.onnx`."""
    ir_version: int | None = None
    functions: tuple[Graph, ...] = ()
    """Graphs that nodes call by name. Each sees only its own inputs."""
    runtime: Runtime = Runtime()
    runtime_graph: Graph | None = None
    """The main graph after the runtime's load-time rewrites, for formats that have any."""
    infer: Callable[[InputShapes], Inferred] | None = None
    fed_shape: Callable[[str, tuple[int, ...]], tuple[int, ...]] | None = None
    """From an input's name and the shape that a user gives it, to that shape in the format's terms."""
    checksums: tuple[Checksum, ...] = ()
    auxiliary: frozenset[File] = frozenset()
    """Those of `files` that hold neither graph nor weights: config, tokenizer, labels, training state."""
    architecture: Architecture | None = None
    settings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each config file, by path, its values as text under dotted keys. A diff compares them."""
    chat_templates: Mapping[str, str] = field(default_factory=dict)
    """The text of each, by name. The usual one is `default`."""
    find_quantisation: Callable[[Model], Quantisation] | None = None
    """For a format that stores scales apart from the integers."""
    find_needs: Callable[[], Iterable[Need] | None] | None = None
    """For a format whose runtimes have profiles. It gives None if too little of the model was read."""

    def quantisation(self) -> Quantisation:
        """Worked out anew from the graph at each call. No values are read."""
        from parsers.quantisation import Quantisation

        return self.find_quantisation(self) if self.find_quantisation else Quantisation()

    def with_auxiliary(self, files: Iterable[File], problems: Iterable[Problem] = ()) -> Model:
        new = [file for file in dict.fromkeys(files) if file not in self.files]
        return replace(
            self,
            files=(*self.files, *new),
            auxiliary=self.auxiliary.union(new),
            problems=(*self.problems, *problems),
        )

    def graphs(self) -> Iterator[Graph]:
        for graph in (*([self.graph] if self.graph else []), *self.functions):
            yield from graph.walk()
