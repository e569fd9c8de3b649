"""Which layer each byte of a weights file belongs to, and where the file ends short, runs on or has a hole.

Whether a file has the wrong length is taken from its findings, and never worked out from its tensors: these
may be compressed, go on in the next shard, or be lost with the end of the file.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from audit.phrases import size_text
from audit.report import Description, Finding, TensorEntry
from parsers.phrases import count_of
from parsers.problems import RuleId
from service.dashboard.file_lengths import Length, length_of

_SLOTS = 120
"""Neighbours that together fill less than one of this many parts of the map are drawn as one."""


@dataclass(frozen=True, slots=True)
class Span:
    name: str
    node: str | None
    start: int
    end: int
    has_error: bool
    graph: str | None = None
    lost: int = 0
    """Bytes that it needs and does not have."""
    unread: bool = False
    """Some tensor of the layer, here or elsewhere, could not be read."""
    layers: int = 1
    zeroed: int = 0
    """Its bytes that lie in holes."""

    @property
    def held(self) -> str:
        """How many of its bytes are in the file."""
        if self.lost:
            return f"{self.end - self.start - self.lost:,}" if self.lost < self.end - self.start else "none"
        if self.zeroed:
            return f"{self.zeroed:,} zeroed"
        return "not all read" if self.unread else "all"


@dataclass(frozen=True, slots=True)
class Hole:
    start: int
    end: int
    tone: str


@dataclass(frozen=True)
class ByteMap:
    path: str
    size: int
    layers: Sequence[Span]
    length: Length
    absent: bool
    is_estimate: bool
    """The type of some tensor was lost with its bytes, so the full size is a guess."""
    holes: Sequence[Hole] = ()

    @property
    def label(self) -> str | None:
        return self.length.label

    @cached_property
    def extent(self) -> int:
        # Where nothing shows how much is missing, a twentieth of the map stands for it.
        known = max(self.size, self.length.needed or 0, max((layer.end for layer in self.layers), default=0))
        return known + known // 20 + 1 if self.length.short and known == self.size else max(known, 1)

    @property
    def missing(self) -> int:
        """The bytes that are drawn as missing."""
        return self.extent - self.size if self.length.short else 0

    @property
    def left_over(self) -> int:
        """Bytes at the end that no layer reads."""
        return 0 if self.length.needed is None else max(self.size - self.length.needed, 0)

    @property
    def scale(self) -> str:
        """The words at the right end of the map."""
        needed = self.length.needed
        if not self.length.short:
            return "" if self.absent else count_of(self.size, "byte")
        if needed is not None:
            return f"{'At least ' if self.length.at_least else ''}{count_of(needed, 'byte')} needed"
        if self.is_estimate and not self.length.at_least:
            return f"About {size_text(self.extent)} needed: the types of the lost weights are unknown"
        return "The full size is not known"

    @property
    def first_short(self) -> int | None:
        """The position of the first layer that reaches beyond the end of the file."""
        return next((n for n, layer in enumerate(self.layers) if layer.end > self.size), None)

    @property
    def tone(self) -> str:
        """Of the label and of what is missing. A waived error is not red."""
        return "waived" if self.length.waived else self.length.severity

    @property
    def first_zeroed(self) -> int | None:
        return next((n for n, layer in enumerate(self.layers) if layer.zeroed), None)

    @property
    def rows_in_error(self) -> set[int]:
        """The positions of the layers that an error is about, unless it is waived."""
        holes = [hole for hole in self.holes if hole.tone == "error"]
        return {
            position
            for position, layer in enumerate(self.layers)
            if layer.has_error
            or (layer.lost and not self.length.waived)
            or (layer.zeroed and any(hole.start < layer.end and layer.start < hole.end for hole in holes))
        }

    @property
    def has_layer_with_error(self) -> bool:
        return any(layer.has_error for layer in self.layers)

    @property
    def has_error(self) -> bool:
        return bool(self.label or self.has_layer_with_error)

    @property
    def drawn(self) -> list[Span]:
        runs: list[list[Span]] = []
        for layer in self.layers:
            first = runs[-1][0] if runs else None
            if (
                first
                and first.has_error == layer.has_error
                and (layer.end - first.start) * _SLOTS < self.extent
            ):
                runs[-1].append(layer)
            else:
                runs.append([layer])
        return [replace(run[0], end=max(layer.end for layer in run), layers=len(run)) for run in runs]


@dataclass(frozen=True, slots=True)
class _Errors:
    """What the errors of a report say of its tensors."""

    tensors: set[str | None]
    mismatches: dict[str | None, tuple[int, int]]
    """By tensor, the bytes that were expected and those that were found."""
    unread: set[tuple[str | None, str]]
    """Layers, by graph and name."""


def _layer(tensor: TensorEntry) -> tuple[str | None, str]:
    return tensor.get("graph"), tensor["node"] or tensor["name"]


def _tensor_errors(tensors: Iterable[TensorEntry], errors: Sequence[Finding]) -> _Errors:
    mismatches = {
        finding["tensor"]: (finding["expected_bytes"], finding["actual_bytes"])
        for finding in errors
        if finding["rule"] == RuleId.SIZE_MISMATCH
        and finding["expected_bytes"] is not None
        and finding["actual_bytes"] is not None
    }
    unread = {_layer(t) for t in tensors if errors and t["bytes"] and t["fingerprint"] is None}
    # A hole is drawn where it lies, and not over the whole of the first tensor that it touches.
    faulty = {f["tensor"] for f in errors if not f["waived"] and f["rule"] != RuleId.HOLE}
    return _Errors(faulty, mismatches, unread)


def byte_maps(report: Description) -> list[ByteMap]:
    """One for each file that holds tensors, or should, those with an error first."""
    sizes = {file["path"]: file["bytes"] for file in report["files"]}
    errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
    findings: dict[str | None, list[Finding]] = defaultdict(list)
    for finding in report["findings"]:
        findings[finding["file"]].append(finding)
    by_file: dict[str, list[TensorEntry]] = defaultdict(list)
    for tensor in report["tensors"]:
        if tensor["file"] and tensor["offset"] is not None and tensor["offset"] >= 0 and tensor["bytes"]:
            by_file[tensor["file"]].append(tensor)
    for finding in errors:
        # A truncated HDF5 file lists no tensors at all, and the map still shows where it ends.
        path, is_drawn = finding["file"], by_file or finding["rule"] == RuleId.HOLE or finding["in_weights"]
        if path and is_drawn and _is_of_weights_file(finding, path in sizes):
            by_file.setdefault(path, [])
    tensor_errors = _tensor_errors(report["tensors"], errors)
    maps = (
        _present(path, sizes[path], tensors, findings[path], tensor_errors)
        if path in sizes
        else _absent(path, tensors, findings[path], tensor_errors)
        for path, tensors in by_file.items()
    )
    return sorted(filter(None, maps), key=lambda found: (not found.label, not found.has_error))


def _is_of_weights_file(finding: Finding, present: bool) -> bool:
    """Whether the file that it names should hold tensors. Other findings may name a graph's own file."""
    if finding["rule"] == RuleId.WEIGHTS_MISSING:
        return not present
    return finding["rule"] in (RuleId.SIZE_MISMATCH, RuleId.LFS_POINTER, RuleId.HOLE) or finding["in_weights"]


def _absent(
    path: str, tensors: Sequence[TensorEntry], own: Sequence[Finding], tensor_errors: _Errors
) -> ByteMap | None:
    """None for a path that was not looked up. Without the file's size, its tensors cannot be told."""
    finding = next((finding for finding in own if finding["rule"] == RuleId.WEIGHTS_MISSING), None)
    if finding is None:
        return None
    needed = finding["expected_bytes"]
    layers = _layers(tensors, 0, tensor_errors, short=True) if needed else []
    length = Length("The file is missing", bool(needed), needed, waived=finding["waived"])
    return ByteMap(path, 0, layers, length, True, False)


def _present(
    path: str, size: int, tensors: Sequence[TensorEntry], own: Sequence[Finding], tensor_errors: _Errors
) -> ByteMap:
    is_estimate = any(tensor["dtype"] == "unknown" for tensor in tensors)
    unread_ends = ((t["offset"] or 0) + t["bytes"] for t in tensors if t["fingerprint"] is None)
    reach = None if is_estimate else max(unread_ends, default=None)
    length = length_of(own, size, reach)
    holes = [
        Hole(start, start + count, "waived" if f["waived"] else f["severity"])
        for f in own
        if f["rule"] == RuleId.HOLE and (start := f["offset"]) is not None and (count := f["expected_bytes"])
    ]
    layers = _layers(tensors, size, tensor_errors, short=length.short)
    _count_zeroed(layers, holes)
    return ByteMap(path, size, layers, length, False, is_estimate, holes)


def _count_zeroed(layers: list[Span], holes: Iterable[Hole]) -> None:
    """Layers are in the order of their starts. They may overlap, as tied weights do."""
    reached = list(accumulate((layer.end for layer in layers), max))
    for hole in holes:
        after = bisect_left(layers, hole.end, key=lambda layer: layer.start)
        for position in range(bisect_right(reached, hole.start), after):
            layer = layers[position]
            if (zeroed := min(layer.end, hole.end) - max(layer.start, hole.start)) > 0:
                layers[position] = replace(layer, zeroed=layer.zeroed + zeroed)


def _layers(tensors: Iterable[TensorEntry], size: int, tensor_errors: _Errors, *, short: bool) -> list[Span]:
    layers: list[Span] = []
    for tensor in sorted(tensors, key=lambda tensor: tensor["offset"] or 0):
        (graph, name), node, start = _layer(tensor), tensor["node"], tensor["offset"] or 0
        end = start + tensor["bytes"]
        if not short or tensor["fingerprint"] is not None:
            start, end = min(start, size), min(end, size)
        expected, actual = tensor_errors.mismatches.get(tensor["name"], (0, 0))
        lost = 0 if actual == size else min(max(expected - actual, 0), end - start)
        has_error = tensor["name"] in tensor_errors.tensors
        if layers and node and (layers[-1].node, layers[-1].graph) == (node, graph):
            last = layers.pop()
            start, end, lost, has_error = (
                last.start,
                max(last.end, end),
                last.lost + lost,
                last.has_error or has_error,
            )
        if end > size:
            lost = end - max(start, size)
        layers.append(
            Span(name, node, start, end, has_error, graph, lost, (graph, name) in tensor_errors.unread)
        )
    return layers
