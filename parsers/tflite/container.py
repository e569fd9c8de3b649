"""The flatbuffer, and where its buffers are: inside it, behind it, or in other files."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from parsers.containers.cursor import Cursor
from parsers.containers.flatbuffer import Buffer, Table
from parsers.parts import lost_weights, missing_parts
from parsers.problems import Problem, RuleId, first_few
from parsers.tflite.schema import operator_codes
from parsers.upload import File, PathEscape, Upload

_VERSION = 3


class Span(NamedTuple):
    """Bytes that the model declares. They may lie past the end of their file, or the file may be absent."""

    file: File | None
    offset: int
    length: int


class Container:
    def __init__(self, file: File, upload: Upload) -> None:
        self.file, self.upload = file, upload
        self.buffer = Buffer(Cursor(file))
        self.root = self.buffer.root()
        self.version = self.root.number(0, "I")
        self.codes = operator_codes(self.root)
        # Converters put the operator codes at the end, so a truncated file loses those first.
        self._is_truncated, self._ends_in_weights = bool(self.buffer.error), False
        if self.version != _VERSION:
            self.fail(f"its schema version is {self.version:,}, and runtimes read only version {_VERSION}")
        self.needed = {file: 0}
        """The size that each file must have for the data that is outside the flatbuffer."""
        self.companions: dict[str, File | Problem | None] = {}
        self._problems: list[Problem] = []
        self.behind: set[Span] = set()
        """The buffers that follow the flatbuffer."""
        self._spans = [self._span(table) for table in self.root.tables(4)]
        self._groups = [group.text(0) for group in self.root.tables(8)]
        self._external = {entry.number(0, "I"): entry for entry in self.root.tables(9)}

    def fail(self, reason: str, table: Table | None = None) -> None:
        self.buffer.fail(reason, (table or self.root).start)

    def has_index(self, what: str, index: int, count: int, table: Table) -> bool:
        if not 0 <= index < count:
            self.fail(f"the record at byte {table.start:,} refers to {what} {index:,} of {count:,}", table)
        return 0 <= index < count

    def note(self, problem: Problem) -> None:
        self._problems.append(problem)

    def outside(self, file: File, offset: int, length: int) -> Span:
        self.needed[file] = max(self.needed.get(file, 0), offset + length)
        return Span(file, offset, length)

    def _span(self, buffer: Table) -> Span | None:
        if (offset := buffer.number(1, "Q")) > 1:
            span = self.outside(self.file, offset, buffer.number(2, "Q"))
            self.behind.add(span)
            return span
        offset, length = buffer.vector(0)
        is_lost = self._is_truncated and not buffer
        if is_lost or (length and not self.buffer.holds(offset, length, buffer.start)):
            self._is_truncated = self._ends_in_weights = True
        return Span(self.file, offset, length) if length else None

    def span(self, index: int, holder: Table) -> Span | None:
        """None for an empty buffer, as buffer 0 always is."""
        return (
            self._spans[index]
            if index and self.has_index("buffer", index, len(self._spans), holder)
            else None
        )

    def _companion(self, name: str) -> File | Problem | None:
        try:
            return self.upload.resolve(self.file, name)
        except PathEscape:
            message = f"{self.file.path} takes weights from {name}, which is outside the model's folder."
            return self.file.problem(RuleId.PATH_ESCAPE, message)

    def data_of(self, tensor: Table) -> Span | None:
        """None unless the tensor is a constant."""
        if not (key := tensor.number(10, "I")):
            return self.span(tensor.number(2, "I"), tensor)
        if not (entry := self._external.get(key)):
            self.fail(f"it has no external buffer with the id {key:,}", tensor)
        elif self.has_index("group of external buffers", entry.number(1, "I"), len(self._groups), entry):
            name = self._groups[entry.number(1, "I")]
            if name not in self.companions:
                self.companions[name] = self._companion(name)
            if isinstance(file := self.companions[name], File):
                return self.outside(file, entry.number(2, "Q"), entry.number(3, "Q"))
        return Span(None, 0, 0)

    def _damage(self) -> list[Problem]:
        file, error = self.file, self.buffer.error
        if error is None:
            return []
        if not self._is_truncated:
            return [file.problem(RuleId.CORRUPT, f"{file.path} is damaged: {error}.", at=error.offset)]
        message = f"{file.path} is truncated or damaged: it has {file.size:,} bytes, and {error}."
        return [
            replace(file.problem(RuleId.CORRUPT, message, at=file.size), in_weights=self._ends_in_weights)
        ]

    def problems(self) -> list[Problem]:
        """Ask when all has been read. Damage to the flatbuffer explains whatever else was noted."""
        if damage := self._damage():
            return damage
        absent = [name for name, found in self.companions.items() if found is None]
        problems = missing_parts(self.file, absent, len(self.companions))
        problems += (found for found in self.companions.values() if isinstance(found, Problem))
        for file, needed in self.needed.items():
            if needed > file.size:
                message = f"{file.path} has {file.size:,} bytes, but the model's buffers need {needed:,}."
                short = file.problem(RuleId.SIZE_MISMATCH, message, at=file.size).sized(needed, file.size)
                problems.append(lost_weights(file) or short)
        kinds: dict[object, list[Problem]] = {}
        for problem in self._problems:
            kinds.setdefault((problem.rule, problem.severity), []).append(problem)
        for alike in kinds.values():
            problems += first_few(alike, "tensor" if alike[0].tensor else "node")
        return problems
