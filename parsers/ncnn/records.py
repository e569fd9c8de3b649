"""A graph file as it is stored: what the text and binary readers both return."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from parsers.phrases import count_of
from parsers.problems import Problem, RuleId
from parsers.upload import File

Item: TypeAlias = int | float | str | tuple[int | float, ...]

MAX_COUNT = 1_000_000
"""The most layers, and the most blobs, that the runtime accepts."""
MAX_TEXT = 255
"""The longest name or string, in bytes."""
IDS = 32
ARRAY_KEY = -23300


@dataclass(slots=True)
class Record:
    op: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    offset: int | None
    items: dict[int, Item] = field(default_factory=dict)
    damaged: bool = False
    """Some of its items were lost, to an error that is already reported."""
    bare_arrays: tuple[int, ...] = ()
    """The ids of the arrays that a text graph gives without their length."""
    has_tabs: bool = False
    """Only tabs separate some of its items."""


@dataclass(slots=True)
class Listing:
    file: File
    form: str
    """`text`, `text-2017` or `binary`. In a binary graph every number is still an undecoded 32-bit word."""
    records: list[Record] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    first_gap: int | None = None
    """The first position in `records` at which a layer may be missing."""

    def mark_gap(self, position: int) -> None:
        self.first_gap = position if self.first_gap is None else min(position, self.first_gap)

    def corrupt(self, message: str, offset: int | None, hint: str | None = None) -> None:
        self.problems.append(Problem(RuleId.CORRUPT, message, hint, self.file.path, offset))

    def miscounted(self, message: str, hint: str) -> None:
        self.problems.append(Problem(RuleId.COUNT_MISMATCH, message, hint, self.file.path))

    def unread(self, amount: str, offset: int | None) -> None:
        message = f"The last layer of {self.file.path} is followed by {amount} that the runtime never reads."
        self.problems.append(self.file.problem(RuleId.CORRUPT, message, at=offset).as_warning())

    def check_counts(self, layers: int, blobs: int, blobs_needed: int) -> None:
        """Hold the header to the records. A layer count that is off explains a blob count that is off."""
        found, header = len(self.records), f"The header of {self.file.path} declares"
        if found > layers:
            effect = "refuses it"
            if layers > 0:
                effect = f"silently drops {self.records[layers].name} and everything after it"
            self.miscounted(
                f"{header} {count_of(layers, 'layer')}, but the file holds {found:,}. The runtime {effect}.",
                f"If layers were added, set the two counts to {found:,} and {max(blobs, blobs_needed):,}.",
            )
        elif found < layers:
            self.mark_gap(found)
            self.miscounted(
                f"{header} {count_of(layers, 'layer')}, "
                f"but the file holds {found:,}. The runtime refuses it.",
                f"If layers were removed, set the layer count to {found:,}. If not, the file is truncated.",
            )
        elif not 0 < layers <= MAX_COUNT or not 0 < blobs <= MAX_COUNT:
            self.miscounted(
                f"{header} {count_of(layers, 'layer')} and {count_of(blobs, 'blob')}. "
                f"The runtime accepts 1 to {MAX_COUNT:,} of each.",
                "Export the model again.",
            )
        elif blobs < blobs_needed:
            self.miscounted(
                f"{header} {count_of(blobs, 'blob')}, but the layers need {blobs_needed:,}. "
                "The runtime refuses it, and older releases overrun memory.",
                f"Set the blob count to {blobs_needed:,}.",
            )
