"""What a diff says about the weights of two models, by whichever method they were compared."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

Basis = Literal["values", "figures"]
Side = Literal["before", "after"]
SIDES: tuple[Side, Side] = ("before", "after")
Status = Literal["changed", "added", "removed", "converted", "same"]
STATUSES: tuple[Status, ...] = ("changed", "added", "removed", "converted", "same")
ConversionId = Literal[
    "quantised",
    "dequantised",
    "cast",
    "folded",
    "fused",
    "split",
    "tied",
    "transposed",
    "reshaped",
    "gate-order",
    "rotary-order",
    "plus-one",
    "padded",
]


class Moved(TypedDict):
    """After less before."""

    min: float
    max: float
    mean: float
    std: float
    relative: float
    """The largest of the four, as a share of the wider of the two ranges."""


class ValueDifference(TypedDict):
    """Both are finite. A value that is NaN or infinite on one side only makes `relative` at least 1."""

    relative: float
    """The norm of the difference over the norm of the first. 1 where only the first is all zeros."""
    max: float
    """The largest difference between two finite values."""


class Conversion(TypedDict):
    id: ConversionId
    text: str
    """Reads well after "Same weights, ": `quantised to int8`, `cast to bfloat16`, `batch norm folded`."""


class TensorChange(TypedDict):
    """A tensor that was fused, split, tied or folded is named in one of these for each of its partners."""

    before: str | None
    after: str | None
    status: Status
    unreadable: bool
    """Its values, or the file that may hold its partner, could not be read. Its status is then `changed`."""
    moved: Moved | None
    note: str | None
    """What differs besides the values: `float32 to float16`."""
    error: ValueDifference | None
    """Null where values were not compared: no partner, shapes that do not fit, a folded batch norm."""
    renamed: bool
    conversions: list[Conversion]
    """What was undone in order to compare the values. A changed tensor may have some too."""
    layer: str
    """Its name without a last part such as `.weight`, or its node, from the side that names it better."""
    elements: int
    """The values that were compared, or all those of a tensor that has no partner."""
    weight: bool
    """False for what is not learned: indices, masks, counters and other constants."""
    part: NotRequired[str | None]
    """In a diff of several models, the entry of the one that holds it."""


class Lineage(TypedDict):
    relation: Literal["same-weights", "shared-tensors", "unrelated"]
    similar: bool
    """Most weights are close, as after fine-tuning, or agree in figures while values were not compared."""
    before: float | None
    """The share of this side's weight elements that the other side has too."""
    after: float | None


class LayerError(TypedDict):
    layer: str
    error: ValueDifference
    """That of its worst tensor, so that a large kernel does not hide a wrong bias."""
    status: Status
    """`changed` if any of its tensors is, else `converted`."""
    elements: int


class ConversionTotal(Conversion):
    tensors: int
    elements: int


class Elements(TypedDict):
    before: int | None
    after: int | None


class LeftOut(TypedDict):
    before: list[str]
    after: list[str]


class WeightsDiff(TypedDict):
    basis: Basis
    lineage: Lineage
    counts: dict[Status, int]
    tensors: list[TensorChange]
    """In the order of `STATUSES`, then the largest error first."""
    error: ValueDifference | None
    """Over all paired weights as one vector. Null if values were not compared or nothing was paired."""
    layers: list[LayerError]
    """Those with an error above zero, the largest first."""
    conversions: list[ConversionTotal]
    """Over all pairs, in the order of `ConversionId`, then the most elements first."""
    elements: Elements
    """Decoded weight elements, without what is left out. Null for a side that could not be read."""
    left_out: LeftOut
    """Scales, zero points, and constants that only one side has. They are not in `tensors`."""
    unreadable: list[Side]
    """Sides that could not be read, wholly or in part. What they seem to lack is not `removed`."""
