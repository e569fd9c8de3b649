"""TensorFlow Lite and LiteRT, which number their releases apart. tools/tflite_profiles writes both tables.

A table lists the versions of each builtin operator that a release has, and the trials that it failed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from parsers.runtimes import Refusal
from parsers.runtimes.facts import FactTable, failures

_PER_TENSOR = (
    "Quantise dense layers with one scale each. In TensorFlow, convert the model again with "
    "`converter._experimental_disable_per_channel_quantization_for_dense_layers = True`."
)
_UNUSED = "No operator uses this entry of `operator_codes`, so remove it: the runtime checks every entry."
_DENSE_PER_CHANNEL = ("FULLY_CONNECTED", 12)
_SCALES = {
    "none": "no scale",
    "tensor": "one scale",
    "channel": "a scale per channel",
    "block": "a scale per block",
}


def _layer_refusal(op: str, input_type: str, weight_type: str, scaled: str) -> Refusal:
    if op == "GROUPED_CONV_2D":
        return Refusal("CONV_2D with groups", "Split the layer into one convolution for each group.")
    source = "" if op == "EMBEDDING_LOOKUP" else f" on {input_type}"
    if weight_type != "int8":
        fix = "Quantise this layer's weights to int8."
    elif op == "FULLY_CONNECTED":
        fix = _PER_TENSOR
    else:
        fix = "Give its weights one scale, or leave them as float32."
    return Refusal(f"{op}{source} with {weight_type} weights and {_SCALES[scaled]}", fix)


class _Interpreter:
    def __init__(self, table: str, converter: str) -> None:
        self.table, self._converter = FactTable(Path(__file__).with_name(table)), converter

    def releases(self) -> Sequence[str]:
        return self.table.releases

    def refusals(self, facts: tuple[Any, ...]) -> Iterator[tuple[str, Refusal]]:
        match facts:
            case ("operator", code, name, version, is_used):
                yield from self._operator(code, name, version, is_used)
            case ("type", name):
                fix = f"Convert or quantise the model again without {name}."
                yield from failures(self.table, f"type {name}", Refusal(f"The tensor type {name}", fix))
            case ("layer", code, version, op, input_type, weight_type, scaled):
                # A release that lacks the version or the type refuses the layer for that.
                able = self._having(code, version) - self.table.holding(f"type {weight_type} refused")
                trial = f"layer {op} {input_type} {weight_type} {scaled}"
                refusal = _layer_refusal(op, input_type, weight_type, scaled)
                yield from (each for each in failures(self.table, trial, refusal) if each[0] in able)
            case ("buffers behind",):
                fix = "If the model is under 2 GB, write it again with its buffers inside the flatbuffer."
                yield from failures(
                    self.table, "buffers behind", Refusal("A buffer behind the flatbuffer", fix)
                )

    def _having(self, code: int, version: int | None = None) -> frozenset[str]:
        """The releases that have the operator in that version, or in any."""
        return frozenset().union(
            *(
                releases
                for fact, releases in self.table.facts(f"operator {code} ")
                if version is None or str(version) in fact.split()[1].split(",")
            )
        )

    def _operator(self, code: int, name: str, version: int, is_used: bool) -> Iterator[tuple[str, Refusal]]:
        able, known = self._having(code, version), self._having(code)
        for release in self.table.releases:
            if release in able:
                continue
            again = f"the model again with {self._converter.format(release)}"
            if release not in known:
                refusal = Refusal(
                    f"The operator {name}", f"Replace it in the source model, or convert {again}."
                )
            elif (name, version) == _DENSE_PER_CHANNEL:
                refusal = Refusal(f"{name} version {version}", _PER_TENSOR)
            else:
                cause = "An operator's version rises with newer types and options."
                refusal = Refusal(f"{name} version {version}", f"{cause} Convert {again}.")
            yield release, refusal if is_used else refusal._replace(fix=_UNUSED)


TFLITE = _Interpreter("tflite.txt", "TensorFlow {}")
LITERT = _Interpreter("tflite_litert.txt", "a converter that is no newer than ai-edge-litert {}")
