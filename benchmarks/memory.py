"""How much memory `weighbridge check` needs for each format, and that it does not grow with the weights."""

from __future__ import annotations

import json
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import GIB, MIB, Cost, Row, check, model, run
from parsers.formats import FORMATS

_MEMORY = 150 * MIB
_GROWTH = 1.2
_ONE_MESSAGE = 2 * GIB - 16 * MIB
"""A protobuf or a flatbuffer ends at 2 GiB, so it has room for one layer fewer."""


class Layout(NamedTuple):
    title: str
    options: dict[str, object]
    largest: int = 10 * GIB


LAYOUTS = {
    "openvino": [Layout("", {})],
    "pnnx": [Layout("", {})],
    "ncnn": [Layout("", {})],
    "tfjs": [Layout("in shards of 4 MiB", {})],
    "ort": [Layout("", {}, _ONE_MESSAGE)],
    "coreml": [Layout("package", {}), Layout(".mlmodel", {"in_file": True}, _ONE_MESSAGE)],
    "executorch": [Layout("with a .ptd", {}), Layout("in one .pte", {"in_file": True})],
    "keras": [Layout(".keras", {}), Layout(".h5", {"form": "h5"})],
    "tflite": [
        Layout("with buffers behind the flatbuffer", {}),
        Layout("in one flatbuffer", {"in_file": True}, _ONE_MESSAGE),
    ],
    "tensorflow": [
        Layout("SavedModel in shards", {}),
        Layout("frozen graph", {"frozen": True}, _ONE_MESSAGE),
    ],
    "gguf": [Layout("of Q8_0", {"kind": "q8_0"})],
    "safetensors": [
        Layout("with pruned rows", {"prune": True}),
        Layout("of one tensor", {"one_tensor": True}),
    ],
    "torch-export": [Layout("", {})],
    "pytorch": [Layout("zip", {})],
    "torchscript": [Layout("", {})],
    "onnx": [Layout("with external data", {"external": True}), Layout("in one file", {}, _ONE_MESSAGE)],
    "torch7": [Layout("", {})],
}
"""For each format. Its writer is the module of the same name."""


def _descendants(process: str) -> Iterator[str]:
    for listing in Path("/proc", process, "task").glob("*/children"):
        for child in listing.read_text().split():
            yield from (child, *_descendants(child))


def _joint_peak(done: threading.Event) -> int:
    """Of all our descendants at once, with shared pages counted once. The kernel records only the largest."""
    peak = 0
    while not done.wait(0.02):
        # A process may end while it is being read.
        with suppress(OSError):
            texts = (Path("/proc", child, "smaps_rollup").read_text() for child in _descendants("self"))
            lines = (line for text in texts for line in text.splitlines() if line.startswith("Pss:"))
            peak = max(peak, 1024 * sum(int(line.split()[1]) for line in lines))
    return peak


def measured_bytes(report: dict) -> int:
    return sum(tensor["bytes"] for tensor in report["tensors"] if tensor["std"] is not None)


def _cost(name: str, layout: Layout, size: int) -> Cost:
    with (
        model(name.replace("-", "_"), size, sync=False, **layout.options) as path,
        tempfile.NamedTemporaryFile() as output,
        ThreadPoolExecutor(1) as watcher,
    ):
        done = threading.Event()
        joint = watcher.submit(_joint_peak, done)
        try:
            cost = run([*check(path), "--output", output.name])
        finally:
            done.set()
        (report,) = json.loads(Path(output.name).read_bytes())["reports"]
    if report["format"] != name or measured_bytes(report) < 0.99 * size:
        raise RuntimeError(f"The {name} model was read as {report['format']}, or not all of it was measured.")
    return replace(cost, peak_bytes=max(cost.peak_bytes, joint.result()))


def row(name: str, layout: Layout) -> Row:
    small, large = (_cost(name, layout, size) for size in (GIB, layout.largest))
    growth = large.peak_bytes / small.peak_bytes
    work = f"`check`, {layout.largest / GIB:.0f} GiB {FORMATS[name].title} {layout.title}".strip()
    work += " (the most that it can hold)" if layout.largest == _ONE_MESSAGE else ""
    met = max(small.peak_bytes, large.peak_bytes) < _MEMORY and growth < _GROWTH
    target = f"under {_MEMORY // MIB} MiB, flat"
    return Row(work, str(large), f"1 GiB: {small}", f"{growth:.2f} times the memory", target, met)


def memory() -> Iterator[Row]:
    if missing := FORMATS.keys() - LAYOUTS.keys():
        raise RuntimeError(f"No writer makes a large model of {', '.join(sorted(missing))}.")
    return (row(name, layout) for name in FORMATS for layout in LAYOUTS[name])
