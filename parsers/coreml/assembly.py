"""Reads an .mlmodel of any kind as one graph, in which the stages of a pipeline follow one another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from parsers.containers.cursor import Cursor, Truncated
from parsers.containers.messages import Document
from parsers.coreml.blobs import Blobs
from parsers.coreml.features import features
from parsers.coreml.network import Network
from parsers.coreml.program import Program
from parsers.coreml.reading import Reading, Stage
from parsers.dialects.coreml.schema import NEWEST_VERSION, Record
from parsers.limits import MAX_DEPTH, require_within
from parsers.model import Graph, Model, Node, Operator, Result, Runtime, Trait, Type, Value
from parsers.operators.dims import merge
from parsers.problems import Malformed, Names, Problem, RuleId
from parsers.quantisation import Quantisation
from parsers.runtimes import Need
from parsers.upload import File, Upload

_FIRST_KIND = 200
_OPAQUE = ("textClassifier", "wordTagger", "gazetteer", "wordEmbedding", "serializedModel", "linkedModel")
_PRETRAINED = ("visionFeaturePrint", "audioFeaturePrint", "customModel")
_VECTORS = {
    "glmRegressor": ("offset",),
    "glmClassifier": ("offset",),
    "scaler": ("shiftValue", "scaleValue"),
}
_PRODUCER = "com.github.apple.coremltools.version"


def _linear_cost(node: Node, *_: object) -> Result:
    return Result(
        macs=sum(each.tensor.count for each in node.weights if each.tensor and each.name != "offset")
    )


_LINEAR = Operator("linear", rule=_linear_cost)


def _interface(model: Record) -> tuple[Record, str]:
    """The description of the default function, and its name."""
    description = model["description"]
    main = description["defaultFunctionName"] or "main"
    return next((each for each in description.each("functions") if each["name"] == main), description), main


class _Assembly:
    def __init__(self, reading: Reading) -> None:
        self.reading, self.blobs = reading, Blobs(reading.file, reading.upload)
        self._program = Program(reading, self.blobs)
        self._names, self._prefixes = Names(), Names()
        self.fed: Mapping[str, Type] = {}
        self.has_program = False
        self.version = 0
        """The highest specification version. Core ML checks that of each stage too."""

    def _vectors(self, node: str, kind: str, params: Record) -> list[Value]:
        """The numbers of a linear model or a scaler."""
        reading = self.reading
        found = {name: reading.numbers(params, name, "float64") for name in _VECTORS.get(kind, ())}
        if kind.startswith("glm"):
            rows = [reading.numbers(row, "value", "float64") for row in params.each("weights")]
            if len({row.count for row in rows}) != 1 or len(rows) != found["offset"].count:
                message = f"{node} needs rows of weights of one length, and one offset for each row."
                reading.report(RuleId.SHAPE_MISMATCH, message, node)
            found |= {f"weights.{index}" if rows[1:] else "weights": row for index, row in enumerate(rows)}
        return [
            Value(
                name, tensor=reading.add(replace(tensor, name=f"{node}/{name}", role="constant", node=node))
            )
            for name, tensor in found.items()
            if tensor.count
        ]

    def _single(self, stage: Stage, kind: str, params: Record, sources: Mapping[str, str]) -> None:
        """A model of another kind is one node."""
        name = self.reading.node_name("", stage.prefix.rstrip("/") or kind, kind)
        weights = self._vectors(name, kind, params)
        held = {weight.name.partition(".")[0] for weight in weights}
        if kind in _OPAQUE:
            where = "in another file" if kind == "linkedModel" else "in a form that only Apple's systems read"
            message = f"The contents of {name} were not checked: a {kind} keeps them {where}."
            self.reading.problems.append(Problem(RuleId.INCOMPLETE, message, node=name, severity="info"))
        node = Node(
            name,
            kind,
            tuple(sources.get(value, value) for value in stage.inputs),
            tuple(map(stage.name, stage.outputs)),
            tuple(each for each in params.settings() if each.name.partition(".")[0] not in held),
            tuple(weights),
            operator=_LINEAR if kind.startswith("glm") else Operator(opaque=kind in (*_OPAQUE, *_PRETRAINED)),
            traits=Trait.UNKNOWN if kind == "customModel" else Trait.NONE,
            input_names=tuple(stage.inputs),
            offset=params.message.start,
        )
        stage.nodes.append(node)

    def _pipeline(self, outer: Stage, pipeline: Record, sources: Mapping[str, str], depth: int) -> None:
        """Stages are joined by name, and a later one may make a name anew."""
        require_within(depth, MAX_DEPTH, "pipelines inside one another")
        models, titles = list(pipeline.each("models")), pipeline["names"]
        stages = [stage_of(model) for model in models]
        last = {name: stage for stage in stages for name in stage.outputs}
        current = {name: sources.get(name, name) for name in outer.inputs}
        for name in (*current.values(), *map(outer.name, outer.outputs)):
            self._names.claim(name)
        for index, (model, stage) in enumerate(zip(models, stages, strict=True)):
            title = "".join(titles[index : index + 1]) or f"model{index}"
            stage.prefix = self._prefixes.claim(outer.prefix + title) + "/"
            read = {name: current.get(name, name) for name in stage.inputs}
            for name in stage.outputs:
                is_final = (
                    name in outer.outputs and last[name] is stage and outer.name(name) != read.get(name)
                )
                current[name] = outer.name(name) if is_final else self._names.claim(name)
            stage.shared = read | {name: current[name] for name in stage.outputs}
            self.read(model, stage, read, depth + 1)
            self._join(outer, stage)

    def _join(self, outer: Stage, stage: Stage) -> None:
        """A stage's outputs are declared, so none is dead, and each must be made."""
        wanted = set(map(stage.name, stage.outputs))
        for node in stage.nodes:
            is_output = not wanted.isdisjoint(node.outputs)
            outer.nodes.append(replace(node, traits=node.traits | Trait.EFFECT) if is_output else node)
        lacking = sorted(wanted.difference(*(node.outputs for node in stage.nodes)))
        if lacking and not self.reading.partial:
            message = f"Nothing in the stage {stage.prefix.rstrip('/')} produces its output {lacking[0]}."
            self.reading.report(RuleId.MISSING_OUTPUT, message, None, lacking[0])
            self.reading.partial = True
        outer.initializers += stage.initializers
        outer.annotations += stage.annotations

    def read(self, model: Record, stage: Stage, sources: Mapping[str, str], depth: int = 0) -> None:
        reading, version = self.reading, model["specificationVersion"]
        kind, params = model.choice(_FIRST_KIND) or ("", model)
        self.version = max(self.version, version)
        if version > NEWEST_VERSION and not reading.is_newer:
            message = (
                f"{reading.file.path} has specification version {version:,}, and the newest that "
                f"Weighbridge knows is {NEWEST_VERSION}. What is new in it was not checked."
            )
            reading.problems.append(reading.file.problem(RuleId.INCOMPLETE, message))
            reading.is_newer = True
        is_new_kind = reading.is_newer and any(number >= _FIRST_KIND for number in model.message)
        if version < 1 or not (kind or is_new_kind):
            lacks = "specification version" if kind else "model after its description"
            reading.document.fail(
                Malformed(f"it has no {lacks}", model.message.start if kind else model.message.end)
            )
        if not kind:
            reading.partial = True
        elif kind.startswith("pipeline"):
            self._pipeline(stage, params if kind == "pipeline" else params["pipeline"], sources, depth)
        elif kind.startswith("neuralNetwork"):
            Network(reading, stage, params).read(kind.endswith("Classifier"))
        elif kind == "mlProgram":
            fed = self._program.read(stage, params, _interface(model)[1])
            self.has_program, self.fed = True, {} if depth else fed
        else:
            self._single(stage, kind, params, sources)
            stage.annotations += [
                Value(stage.name(name), declared) for name, declared in stage.outputs.items()
            ]


def stage_of(model: Record) -> Stage:
    description = _interface(model)[0]
    return Stage(description, features(description.each("input")), features(description.each("output")))


def _damage(reading: Reading, error: Malformed) -> Problem:
    file = reading.file
    if isinstance(error, Truncated):
        message = f"{file.path} is truncated at {file.size:,} bytes: {error}."
        return Malformed(message, file.size).problem(file.path, in_weights=reading.ends_in_weights)
    place = "" if error.offset is None else f" at byte {error.offset:,}"
    return Malformed(f"{file.path} is damaged{place}: {error}.", error.offset).problem(file.path)


def read_model(file: File, upload: Upload) -> Model:
    reading = Reading(Document(Cursor(file)), upload)
    root, assembly = Record(reading.document.root(), "Model"), _Assembly(reading)
    stage = stage_of(root)
    assembly.read(root, stage, {})
    about = root["description"]["metadata"]
    metadata = {name: about[name] for name in ("shortDescription", "versionString", "author", "license")}
    metadata |= {"opset": reading.opset, **about.mapping("userDefined")}
    error = reading.document.error
    graph = Graph(
        _interface(root)[1],
        tuple(stage.nodes),
        tuple(Value(name, merge(own, assembly.fed.get(name, own))) for name, own in stage.inputs.items()),
        tuple(Value(*each) for each in stage.outputs.items()),
        tuple(stage.initializers),
        tuple(stage.annotations),
        ordered=True,
        partial=reading.partial or error is not None,
    )
    parameters = frozenset(tensor for tensor in reading.tensors if tensor.role == "scale")
    weights = tuple({each.stored: each for each in reading.quantised}.values())
    return Model(
        "coreml",
        (file, *assembly.blobs.files()),
        graph,
        tuple(sorted(reading.tensors, key=lambda tensor: (tensor.file or "", tensor.offset or 0))),
        (_damage(reading, error),) if error else (*reading.problems, *assembly.blobs.problems()),
        format_version=str(root["specificationVersion"]),
        producer=f"coremltools {metadata[_PRODUCER]}" if _PRODUCER in metadata else None,
        metadata={name: text for name, text in metadata.items() if text},
        functions=tuple(reading.functions),
        runtime=Runtime(strict=not assembly.has_program),
        find_quantisation=lambda _: Quantisation(weights, parameters, tuple(reading.activations)),
        find_needs=lambda: None if error else [Need(("specification", assembly.version))],
    )
