"""Which layer each byte of a weights file belongs to, and where the file ends short or runs on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from audit.report import Description, Finding, TensorEntry

_SLOTS = 120
"""Neighbours that together fill less than one of this many parts of the map are drawn as one."""


@dataclass(frozen=True, slots=True)
class Span:
    name: str
    node: str | None
    start: int
    end: int
    faulty: bool
    layers: int = 1


@dataclass(frozen=True, slots=True)
class ByteMap:
    path: str
    size: int
    layers: Sequence[Span]
    left_over: int
    """Bytes at the end that no layer reads."""
    absent: bool
    is_estimate: bool
    """The type of some tensor was lost with its bytes, so the full size is a guess."""

    @property
    def extent(self) -> int:
        return max(self.size, *(layer.end for layer in self.layers), 1)

    @property
    def missing(self) -> int:
        return max(max(layer.end for layer in self.layers) - self.size, 0)

    @property
    def first_short(self) -> int | None:
        """The position of the first layer that does not get all its bytes."""
        return next((n for n, layer in enumerate(self.layers) if layer.end > self.size), None)

    @property
    def has_faulty_layer(self) -> bool:
        return any(layer.faulty for layer in self.layers)

    @property
    def faulty(self) -> bool:
        return bool(self.missing or self.left_over or self.has_faulty_layer)

    @property
    def drawn(self) -> list[Span]:
        spans: list[Span] = []
        for layer in self.layers:
            last = spans[-1] if spans else None
            if last and last.faulty == layer.faulty and (layer.end - last.start) * _SLOTS < self.extent:
                spans[-1] = replace(last, end=max(last.end, layer.end), layers=last.layers + 1)
            else:
                spans.append(layer)
        return spans


def byte_maps(report: Description) -> list[ByteMap]:
    """One for each file that holds tensors, those with a fault first."""
    sizes = {file["path"]: file["bytes"] for file in report["files"]}
    errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
    by_file: dict[str, list[TensorEntry]] = defaultdict(list)
    for tensor in report["tensors"]:
        if tensor["file"] and tensor["offset"] is not None and tensor["offset"] >= 0 and tensor["bytes"]:
            by_file[tensor["file"]].append(tensor)
    maps = []
    for path, tensors in by_file.items():
        size, own = sizes.get(path, 0), [finding for finding in errors if finding["file"] == path]
        layers = _layers(tensors, size, {finding["tensor"] for finding in errors}, has_error=bool(own))
        is_estimate = any(tensor["dtype"] == "unknown" for tensor in tensors)
        maps.append(ByteMap(path, size, layers, _left_over(own, size), path not in sizes, is_estimate))
    return sorted(maps, key=lambda found: not found.faulty)


def _layers(
    tensors: Iterable[TensorEntry], size: int, faulty: set[str | None], *, has_error: bool
) -> list[Span]:
    layers: list[Span] = []
    for tensor in sorted(tensors, key=lambda tensor: tensor["offset"] or 0):
        start = tensor["offset"] or 0
        end = start + tensor["bytes"]
        # A tensor may be compressed, or go on in the next shard. Only one that was not read is short.
        if tensor["fingerprint"] is not None or not has_error:
            start, end = min(start, size), min(end, size)
        node, is_faulty = tensor["node"], tensor["name"] in faulty
        if layers and node and (last := layers[-1]).node == node:
            layers[-1] = replace(last, end=max(last.end, end), faulty=last.faulty or is_faulty)
        else:
            layers.append(Span(node or tensor["name"], node, start, end, is_faulty))
    return layers


def _left_over(findings: Iterable[Finding], size: int) -> int:
    for finding in findings:
        expected, actual = finding["expected_bytes"], finding["actual_bytes"]
        is_of_file = finding["rule"] == "weights.size-mismatch" and not finding["tensor"]
        if is_of_file and expected is not None and actual is not None and actual > expected:
            return min(actual - expected, size)
    return 0
