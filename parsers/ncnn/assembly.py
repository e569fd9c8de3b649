"""Puts a graph file and its weights file together as a Model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate

from parsers.limits import MAX_STRUCTURE_BYTES, MAX_TENSORS, require_within
from parsers.model import Graph, Model, Node, Runtime, Tensor, Trait, Type, Value
from parsers.ncnn import pairing
from parsers.ncnn.binary import read_binary
from parsers.ncnn.blobs import Blob, Contradiction, blobs_of
from parsers.ncnn.catalogue import LAYERS, LEFT_OUT, UNCONVERTED
from parsers.ncnn.interface import graph_inputs, hinted, without_batch
from parsers.ncnn.needs import needs_of
from parsers.ncnn.operators import operator_of
from parsers.ncnn.placement import Slot
from parsers.ncnn.quantisation import find_quantisation
from parsers.ncnn.recognition import BINARY_MAGIC
from parsers.ncnn.records import Listing, Record
from parsers.ncnn.settings import Resolved, resolve
from parsers.ncnn.text import read_text
from parsers.ncnn.validity import has_old_axes, setting_errors
from parsers.ncnn.weights import Unsized, Weights, fits, read_weights, unplaced
from parsers.phrases import count_of
from parsers.problems import Cause, Diagnosis, Names, Problem, RuleId, first_few
from parsers.upload import File, Upload

_MAX_UNCONVERTED = 10
_NEED_SCALES = ("Convolution", "ConvolutionDepthWise", "InnerProduct")
_QUANTISED_LATER = Diagnosis(
    Cause.MIXED_VERSIONS, "The weights were probably quantised, but the graph is from before that."
)


@dataclass(slots=True)
class _Layer:
    record: Record
    resolved: Resolved
    blobs: tuple[Blob, ...] = ()
    valid: bool = True
    """Its settings passed every check, so that shape rules may rely on them."""
    sized: bool = True
    """Its blobs are all that it reads."""
    problems: list[Problem] = field(default_factory=list)


def assemble(file: File, upload: Upload) -> Model:
    require_within(file.size, MAX_STRUCTURE_BYTES, "bytes in the graph file")
    binary = file.head.startswith(BINARY_MAGIC)
    listing = read_binary(file) if binary else read_text(file, file.read(0, file.size))
    layers = [_layer(record, listing) for record in listing.records]
    slots = list(_slots(layers))
    require_within(len(slots), MAX_TENSORS, "tensors")
    companion, weights = _weights(file, upload, slots, _first_unsized(layers, listing))
    tensors = iter(weights.tensors)
    nodes = tuple(_node(layer, [next(tensors) for _ in layer.blobs]) for layer in layers)
    graph = _graph(layers, nodes, listing)
    return Model(
        "ncnn",
        (file, companion) if companion else (file,),
        graph,
        tuple(weights.tensors),
        (
            *listing.problems,
            *(problem for layer in layers for problem in layer.problems),
            *first_few(list(_unconverted(listing)), "layer", _MAX_UNCONVERTED),
            *first_few(list(_shared_blobs(listing)), "blob"),
            *weights.problems,
            *_unscaled(nodes),
        ),
        format_version=listing.form,
        runtime=Runtime(duplicate_node="warning"),
        fed_shape=partial(without_batch, graph),
        find_quantisation=find_quantisation,
        find_needs=None
        if graph.partial
        else partial(needs_of, listing, [layer.resolved.settings for layer in layers], weights.tensors),
    )


def _layer(record: Record, listing: Listing) -> _Layer:
    resolved = resolve(record, listing.form == "binary")
    layer = _Layer(
        record, resolved, valid=not record.damaged, sized=record.op in LAYERS and not record.damaged
    )
    report = partial(Problem, file=listing.file.path, offset=record.offset, node=record.name)
    place = f"In the {record.op} layer {record.name},"
    found = [*resolved.refused] or [*setting_errors(record, resolved.settings)]
    try:
        layer.blobs = blobs_of(record.op, resolved.settings)
    except Contradiction as error:
        layer.sized = False
        if layer.valid:
            hint = "The line was edited, or written by a converter with a bug. Export the model again."
            layer.problems.append(report(RuleId.SHAPE_MISMATCH, f"{place} {error}.", hint))
        layer.valid = False
    if found and layer.valid and listing.form == "text-2017":
        # Some layers then took their values in another order, so today's checks prove nothing.
        message = f"The settings of {record.name} were not understood, so its shapes were not checked."
        layer.problems.append(report(RuleId.INCOMPLETE, message))
        layer.valid = False
    elif found and layer.valid:
        layer.problems.append(report(RuleId.INVALID_NODE, f"{place} {found[0]}."))
        layer.valid = False
        layer.sized &= not any(resolved.settings.get(name) for name in ("quantize_term", "int8_scale_term"))
    if resolved.ignored and not record.damaged:
        message = f"{place} {resolved.ignored[0]}."
        layer.problems.append(report(RuleId.INVALID_NODE, message, severity="warning"))
    if has_old_axes(record.op, resolved.settings):
        message = f"{place} the axes use the numbering of early converters, which only old runtimes load."
        layer.problems.append(report(RuleId.INVALID_NODE, message, "Convert the model again.").as_warning())
    return layer


def _slots(layers: Sequence[_Layer]) -> Iterator[Slot]:
    """Layer names may repeat, but hold no space. A tensor's name then ends in ` (2)`."""
    names = Names(" (")
    for index, layer in enumerate(layers):
        for blob in layer.blobs:
            name = names.claim(f"{layer.record.name}.{blob.use}")
            yield Slot(index, layer.record.name, blob, f"{name})" if " " in name else name)


def _first_unsized(layers: Sequence[_Layer], listing: Listing) -> Unsized | None:
    unsized = [index for index, layer in enumerate(layers) if not layer.sized]
    gaps = [] if listing.first_gap is None else [listing.first_gap]
    if not unsized and not gaps:
        return None
    first = min(unsized + gaps)
    slot = [0, *accumulate(len(layer.blobs) for layer in layers)][first]
    only_custom = not gaps and all(layers[index].record.op not in LAYERS for index in unsized)
    return Unsized(slot, layers[first].record.name if only_custom else None)


def _weights(
    file: File, upload: Upload, slots: Sequence[Slot], unsized: Unsized | None
) -> tuple[File | None, Weights]:
    companion = pairing.by_name(file, upload)
    if companion is None and (slots or unsized):
        companion = pairing.by_elimination(file, upload, slots)
    if companion:
        return companion, read_weights(companion, slots, unsized)
    if not slots:
        return None, Weights([], [])
    name, readers = pairing.usual_name(file), count_of(len({slot.layer for slot in slots}), "layer")
    message = f"{file.path} has {readers} with weights, but its weights file, {name}, is missing."
    hint = f"Send {name} with the graph."
    if fitting := [other.name for other in pairing.candidates(file, upload)[:20] if fits(other, slots)]:
        hint = f"{fitting[0]} has the right length. If it holds this graph's weights, copy it to {name}."
    problem = Problem(RuleId.WEIGHTS_MISSING, message, hint, file.path[: -len(file.name)] + name)
    return None, Weights(list(unplaced(slots)), [problem])


def _node(layer: _Layer, tensors: Sequence[Tensor]) -> Node:
    record = layer.record
    custom = record.op not in LAYERS or record.op in LEFT_OUT
    activation = next((a for a in layer.resolved.attributes if a.name == "activation_type"), None)
    return Node(
        record.name,
        record.op,
        record.inputs,
        record.outputs,
        layer.resolved.attributes,
        tuple(
            Value(blob.use, Type(tensor.dtype, tensor.shape), tensor)
            for blob, tensor in zip(layer.blobs, tensors, strict=True)
        ),
        operator=operator_of(record.op, layer.valid),
        traits=Trait.UNKNOWN if custom and not record.op.startswith(UNCONVERTED) else Trait.NONE,
        fused=(activation.label,) if activation and activation.value and activation.label else (),
        offset=record.offset,
    )


def _graph(layers: Sequence[_Layer], nodes: tuple[Node, ...], listing: Listing) -> Graph:
    hints = {
        name: shape
        for layer in layers
        if layer.valid
        for name, shape in hinted(layer.record, layer.resolved.settings)
    }
    inputs = graph_inputs(nodes, hints)
    fed = {value.name for value in inputs}
    consumed = {name for node in nodes for name in node.inputs}
    produced = dict.fromkeys(name for node in nodes for name in node.outputs)
    return Graph(
        listing.file.name,
        nodes,
        inputs,
        tuple(Value(name) for name in produced if name not in consumed),
        annotations=tuple(
            Value(name, Type(None, shape), advisory=True) for name, shape in hints.items() if name not in fed
        ),
        ordered=listing.form != "binary",
        partial=listing.first_gap is not None,
    )


def _shared_blobs(listing: Listing) -> Iterator[Problem]:
    producers = Counter(name for record in listing.records for name in record.outputs)
    readers: dict[str, list[Record]] = {}
    for record in listing.records:
        for name in dict.fromkeys(record.inputs):
            readers.setdefault(name, []).append(record)
    hint = "Put a Split layer between the blob and its readers."
    for name, (first, *others) in readers.items():
        if others and producers[name] == 1:
            message = (
                f"The blob {name} is read by both {first.name} and {others[0].name}. The runtime frees or "
                "overwrites a blob when its first reader has run, so the other may get garbage."
            )
            problem = listing.file.problem(RuleId.INVALID_NODE, message, hint, others[0].offset)
            yield replace(problem, node=others[0].name).as_warning()


def _unconverted(listing: Listing) -> Iterator[Problem]:
    hint = (
        "Replace the operator in the source model, or convert it again with a newer pnnx and an inputshape."
    )
    for record in listing.records:
        if record.op.startswith(UNCONVERTED):
            message = (
                f"pnnx did not convert the {record.op} layer {record.name} to an ncnn layer, "
                "so the runtime refuses the graph."
            )
            problem = listing.file.problem(RuleId.INVALID_NODE, message, hint, record.offset)
            yield replace(problem, node=record.name)


def _unscaled(nodes: Sequence[Node]) -> Iterator[Problem]:
    for node in nodes:
        tensor = node.weights[0].tensor if node.op in _NEED_SCALES and node.weights else None
        if tensor and tensor.data and tensor.dtype == "int8" and not node.setting("int8_scale_term"):
            message = f"The weight of {node.name} is int8, but the layer has no scales to compute with."
            problem = Problem(RuleId.INVALID_NODE, message, None, tensor.file, tensor.offset, node.name)
            yield problem.as_warning().explained(_QUANTISED_LATER)
