"""ncnn, whose releases are dates. tools/ncnn_profiles writes the table.

It lists the layer types that a release has, and the trials that it failed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from parsers.runtimes import Refusal
from parsers.runtimes.facts import FactTable, failures

TABLE = FactTable(Path(__file__).with_name("ncnn.txt"))
_WHEELS = {"20260113": "20260114"}
"""The tags whose wheel has another date."""

_OLDER_CONVERTER = "Convert the model again with a converter that is no newer than the runtime."
_NEWER_CONVERTER = "Convert the model again with a current converter."
_REPLACE = (
    "Replace it in the source model, or convert the model again with a converter no newer than the runtime."
)
_OLDER_QUANTISER = (
    "Quantise the model with the ncnn2int8 of the runtime's release, or leave this layer in float."
)

_FORMS = {
    "array": Refusal(
        "An array without its length", "Write it in the counted form: `9=1,1` becomes `-23309=2,1,1`."
    ),
    "bfloat16": Refusal("A weight in bfloat16", "Write the weights again as float16 or float32."),
    "header": Refusal("The graph format of 2017", _NEWER_CONVERTER),
    "string": Refusal(
        "A setting that is a string",
        "pnnx writes these expressions for dynamic sizes. Convert the model again with an `inputshape` "
        "and no `inputshape2`.",
    ),
    "tab": Refusal("A tab between settings", "Separate the settings with spaces."),
}
_SETTINGS = {
    "axes": ("with axes that leave out the batch (id 5)", _OLDER_CONVERTER),
    "blocks": ("with block quantisation (id 18)", _OLDER_QUANTISER),
    "depth": ("with four axes (id 11)", "Keep this tensor to three axes besides the batch."),
    "dynamic-weights": ("with weights from an input", "Make the weights constant in the source model."),
    "flags": ("with flags in place of axes", "Give the axes as an array (id 3), such as `-23303=1,0`."),
    "hard-swish": ("with a fused HardSwish", "Keep HardSwish as a layer of its own."),
    "indices": ("with indices (id 2)", "Give the size of each part (id 0) instead."),
    "int8": ("with int8 weights", _OLDER_QUANTISER),
    "integer": (
        "with an integer in place of a float",
        "Write the number with a decimal point: `6.0` for `6`.",
    ),
    "kept-size": ("with an output size of -233", "Give both output sizes (ids 8 and 18) as numbers."),
    "key-size": ("with keys or values of another size (ids 3 and 4)", _REPLACE),
    "mask": ("with a mask (id 5)", _REPLACE),
    "old-axes": ("with axes in the numbering of early converters", _NEWER_CONVERTER),
    "permute": ("with a fused Permute (id 3)", _OLDER_CONVERTER),
    "projection": ("with a projection (id 3)", "Train the LSTM without `proj_size`."),
    "query-size": ("with queries of another size than embed_dim", _OLDER_CONVERTER),
    "repeats": ("with repeats (id 2)", _REPLACE),
    "scale": ("with a scale of its own (id 6)", "Fold the scale into the query's weights and bias."),
    "stored-operand": ("with a stored operand (ids 4 to 6)", _OLDER_CONVERTER),
    "tagged": ("with tagged data (id 21)", "Store the data as raw float32, with `21=1`."),
    "transposed-output": ("with a transposed output (id 14)", _OLDER_CONVERTER),
}


class _Releases:
    def releases(self) -> Sequence[str]:
        return TABLE.releases

    def release_for(self, version: str) -> str | None:
        """A wheel's version is `1.0.DATE`."""
        date = version.removeprefix("1.0.")
        date = _WHEELS.get(date, date)
        return date if date in TABLE.releases else None

    def refusals(self, facts: tuple[Any, ...]) -> Iterator[tuple[str, Refusal]]:
        match facts:
            case ("layer", op) if having := TABLE.holding(f"layer {op}"):
                refusal = Refusal(f"The layer {op}", _REPLACE)
                yield from ((release, refusal) for release in TABLE.releases if release not in having)
            case ("operation", op, number, name):
                refusal = Refusal(f"{op} {name} (type {number})", _REPLACE)
                yield from failures(TABLE, f"operation {op} {number}", refusal)
            case ("setting", op, name) if name in _SETTINGS:
                words, fix = _SETTINGS[name]
                yield from failures(TABLE, " ".join(facts), Refusal(f"{op} {words}", fix))
            case ("syntax" | "weights", *_, name) if name in _FORMS:
                yield from failures(TABLE, " ".join(facts), _FORMS[name])


NCNN = _Releases()
