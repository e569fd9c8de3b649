"""Walks the framing of a ModelProto, notes where tensor data lies, and copies all the rest."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError, Message

from parsers.containers.cursor import Cursor, Truncated
from parsers.containers.protobuf import DELIMITED, VARINT, Piece, delimited, field_at, unpacked_run
from parsers.limits import MAX_NODES, MAX_STRUCTURE_BYTES, MAX_TENSORS, require_within
from parsers.onnx import elements
from parsers.onnx.payloads import SMALL_BYTES, Damage, Layout, Payload, Stripped
from parsers.problems import Malformed, Problem, RuleId
from parsers.upload import File

MAX_NESTING = 30
"""Subgraphs inside one another. Protobuf, and so the runtime, reads no more."""

_OP_TYPE = 4
_RUN_BYTES = 2**14
"""Neighbouring fields that need no change are copied together, about this much at a time."""
_SHORT_TAGS = {number << 3 | wire: (number, wire) for number in range(1, 16) for wire in (VARINT, DELIMITED)}
_DATA_WIRES = {number: (DELIMITED, elements.ENTRY_WIRE.get(number)) for number in elements.FIELD_NAMES}
# A node that may hold tensors or graphs, by its operator or the type of an attribute.
_HOLDER = re.compile(rb"\x22(?:\x08Constant|\x02If|\x04Loop|\x04Scan)|\xa0\x01[\x04\x05\x09-\x0c]")


class _Kind(NamedTuple):
    message: type[Message]
    children: Mapping[int, str] = {}
    data: Mapping[int, int] = {}
    """Fields that hold a tensor's data, each with the field of TensorProto that it stands for."""
    doc_string: int = 0


_ATTRIBUTE_CHILDREN = {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"}
_KINDS = {
    "model": _Kind(onnx.ModelProto, {7: "graph", 20: "training", 25: "function"}),
    "training": _Kind(onnx.TrainingInfoProto, {1: "graph", 2: "graph"}),
    "graph": _Kind(onnx.GraphProto, {1: "node", 5: "tensor", 15: "sparse"}, doc_string=10),
    "function": _Kind(onnx.FunctionProto, {7: "node", 11: "attribute"}, doc_string=8),
    "node": _Kind(onnx.NodeProto, {5: "attribute"}),
    "attribute": _Kind(onnx.AttributeProto, _ATTRIBUTE_CHILDREN),
    "constant": _Kind(
        onnx.AttributeProto, _ATTRIBUTE_CHILDREN, {7: elements.FLOAT_DATA, 8: elements.INT64_DATA}, 13
    ),
    "sparse": _Kind(onnx.SparseTensorProto, {1: "tensor", 2: "tensor"}),
    "tensor": _Kind(
        onnx.TensorProto, data={number: number for number in elements.FIELD_NAMES}, doc_string=12
    ),
}


class _Walk:
    def __init__(self, file: File, careful: bool) -> None:
        self.file = file
        self.cursor = Cursor(file)
        self.careful = careful
        """Have protobuf try every field that is copied, to find the one that it refuses."""
        self.layout = Layout()
        self.damage: Damage | None = None
        self.errors = 0
        self.kept = 0
        self.nodes = 0

    def _copy(self, kind: _Kind, offset: int, stop: int) -> bytes:
        self.kept += stop - offset
        require_within(self.kept, MAX_STRUCTURE_BYTES, "bytes of graph structure")
        record = self.cursor.peek(offset, stop - offset)
        if self.careful:
            try:
                kind.message.FromString(record)
            except DecodeError:
                raise Malformed(f"a record of {stop - offset:,} bytes cannot be decoded", offset) from None
        return record

    def _note_data(
        self, payload: Payload, number: int, wire: int, span: tuple[int, int, int], end: int
    ) -> int:
        """Record a data field, with all that follow it unpacked, and give the offset after them."""
        offset, start, stop = span
        pieces = payload.pieces.setdefault(number, [])
        if number == elements.STRING_DATA:
            first = pieces.pop().offset if pieces else offset
            pieces.append(Piece(first, stop - first))
            payload.strings += 1
        elif wire == DELIMITED:
            if number == elements.RAW_DATA:
                pieces.clear()
            pieces.append(Piece(start, stop - start))
        elif start == offset + 1 and (run := unpacked_run(self.cursor, wire, offset, end)):
            pieces.append(run)
            stop = offset + run.length
        else:
            pieces.append(Piece(start, stop - start))
        self.kept += 64
        require_within(self.kept, MAX_STRUCTURE_BYTES, "bytes of graph structure")
        return stop

    def _fail(self, error: Malformed, truncated: bool, declared: int, payload: Payload | None) -> None:
        self.errors += 1
        if payload:
            payload.broken = True
        if self.damage:
            return
        path, size = self.file.path, self.file.size
        if truncated:
            need = f", but its records need at least {declared:,}" if declared > size else ", inside a field"
            problem = self.file.problem(RuleId.CORRUPT, f"{path} ends after {size:,} bytes{need}.", at=size)
            problem = replace(problem, in_weights=payload is not None)
            problem = problem.sized(declared if declared > size else None, size)
        else:
            message = f"{path} is malformed at byte {error.offset or 0:,} of {size:,}: {error}."
            problem = Problem(RuleId.CORRUPT, message, file=path, offset=error.offset)
        self.damage = Damage(problem, payload)

    def message(self, name: str, first: int, declared: int, reach: int, depth: int) -> bytes:
        """The copy of the message from `first` to `declared`. `reach` is the end of the outermost record."""
        kind, size = _KINDS[name], self.file.size
        end = min(declared, size)
        may_be_truncated = declared > size or name == "model"
        parts: list[bytes] = []
        offsets: list[int] = []
        payload, mark = None, 0
        if kind.data:
            payload, mark = Payload(first), len(self.layout.payloads)
            self.layout.payloads.append(payload)
            require_within(mark // 2, MAX_TENSORS, "tensors")
        elif kind.doc_string:
            mark = len(self.layout.node_offsets)
            self.layout.node_offsets.append(offsets)
            require_within(depth, MAX_NESTING, "subgraphs inside one another")
            depth += 1
        constant = False
        offset, errors = first, self.errors
        # The fields from `uncopied` to `offset` are to be copied as they are.
        uncopied = first
        run_bytes = 0 if self.careful else _RUN_BYTES
        buffer, base = b"", first
        try:
            while offset < end:
                index = offset - base
                if index + 3 > len(buffer):
                    buffer, index = self.cursor.buffered(offset, 3)
                    base = offset - index
                # Most fields have one byte for the tag, and one or two for the length or the number.
                tag = _SHORT_TAGS.get(buffer[index]) if index + 3 <= len(buffer) else None
                if tag and buffer[index + 1] < 0x80 and offset + 2 <= end:
                    number, wire = tag
                    start = offset + 2 if wire == DELIMITED else offset + 1
                    stop = offset + 2 + (buffer[index + 1] if wire == DELIMITED else 0)
                elif tag and tag[1] == DELIMITED and buffer[index + 2] < 0x80 and offset + 3 <= end:
                    number, wire = tag
                    start = offset + 3
                    stop = start + buffer[index + 1] - 0x80 + (buffer[index + 2] << 7)
                else:
                    number, wire, start, stop = field_at(self.cursor, offset, end)
                if name == "model":
                    reach = stop
                elif stop > declared:
                    left = declared - start
                    raise Malformed(f"a field of {stop - start:,} bytes has only {left:,} left", offset)
                record = None
                if payload and (data := kind.data.get(number)) and wire in _DATA_WIRES[data]:
                    stop = self._note_data(payload, data, wire, (offset, start, stop), end)
                    record = None if declared - first <= SMALL_BYTES else b""
                elif wire == DELIMITED and (child := kind.children.get(number)):
                    if child == "node" and (after := self._plain_nodes(offset, end, offsets)) > offset:
                        stop = after
                    else:
                        child = "constant" if constant else child
                        record = self._child(child, number, start, stop, reach, depth)
                        if record and child == "node":
                            offsets.append(offset)
                elif number == _OP_TYPE and name == "node":
                    constant = stop - start == 8 and self.cursor.peek(start, 8) == b"Constant"
                if record is not None:
                    if uncopied < offset:
                        parts.append(self._copy(kind, uncopied, offset))
                    parts.append(record)
                    uncopied = stop
                if stop > end:
                    raise Truncated("", offset)
                if stop - uncopied > run_bytes:
                    # If this field is refused, it is not copied again below.
                    first_uncopied, uncopied = uncopied, stop
                    parts.append(self._copy(kind, first_uncopied, stop))
                offset = stop
            if declared > size:
                raise Truncated("", offset)
        except Malformed as error:
            self._fail(error, may_be_truncated and isinstance(error, Truncated), reach, payload)
        if uncopied < offset:
            parts.append(self._copy(kind, uncopied, offset))
        if payload and self.errors > errors:
            payload.broken = True
        if kind.doc_string:
            parts.append(delimited(kind.doc_string, b"%d" % mark))
        return b"".join(parts)

    def _plain_nodes(self, offset: int, end: int, offsets: list[int]) -> int:
        """Passes some small nodes that hold no tensor or graph, and gives the offset after them."""
        if self.careful:
            return offset
        buffer, index = self.cursor.buffered(offset, 2 * SMALL_BYTES)
        base, known = offset - index, len(offsets)
        limit = min(len(buffer), end - base, index + 2 * SMALL_BYTES)
        if holder := _HOLDER.search(buffer, index, limit):
            limit = holder.start()
        tag = buffer[index]
        while index + 2 < limit and buffer[index] == tag < 0x80:
            length, start = buffer[index + 1], index + 2
            if length >= 0x80:
                length, start = length - 0x80 + (buffer[start] << 7), start + 1
            if length > SMALL_BYTES or start + length > limit:
                break
            offsets.append(base + index)
            index = start + length
        self._count_nodes(len(offsets) - known)
        return base + index

    def _count_nodes(self, count: int) -> None:
        self.nodes += count
        require_within(self.nodes, MAX_NODES, "nodes")

    def _child(self, name: str, number: int, start: int, stop: int, reach: int, depth: int) -> bytes:
        if name == "node":
            self._count_nodes(1)
        errors, payloads = self.errors, len(self.layout.payloads)
        content = self.message(name, start, stop, reach, depth)
        if name == "node" and self.errors > errors and len(self.layout.payloads) == payloads:
            return b""
        return delimited(number, content)


def strip(file: File, size: int) -> Stripped:
    """The model in the first `size` bytes of the file."""
    for careful in (False, True):
        walk = _Walk(file, careful)
        with suppress(DecodeError):
            proto = onnx.ModelProto.FromString(walk.message("model", 0, size, size, 0))
            return Stripped(proto, walk.layout, walk.damage)
    raise Malformed(f"{file.path} nests its records more deeply than protobuf can read.")
