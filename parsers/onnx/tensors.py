"""Describes each stored tensor, and checks its data against its type and shape."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, SparseTensorProto, TensorProto

from parsers.containers.cursor import Cursor
from parsers.containers.protobuf import FIXED_BYTES, Piece, count_entries, entries
from parsers.dtypes import DTYPES, bytes_for
from parsers.limits import MAX_CONTENT, MAX_RANK, MAX_TENSORS, require_within
from parsers.model import UNKNOWN, Role, Tensor, Type, Value
from parsers.onnx import elements
from parsers.onnx.attributes import kind_of
from parsers.onnx.elements import CODE_OF, DTYPE_OF, FIELD_NAMES, RAW_DATA, STRING_DATA, typed_field
from parsers.onnx.external import Companions
from parsers.onnx.payloads import SMALL_BYTES, Payload, Stripped
from parsers.phrases import shape_text
from parsers.problems import Malformed, Names, Problem, RuleId
from parsers.reading import Reader, read_values
from parsers.upload import Extent, File, Upload

CONTENT_DTYPES = ("int32", "int64", "bool")


class Use(NamedTuple):
    role: Role = "constant"
    node: str | None = None
    loaded: bool = True
    """False for an initializer that the runtime drops, as unread, before it looks at the data."""


class Store:
    """The tensors of one model, and the problems of their data."""

    def __init__(self, file: File, upload: Upload, stripped: Stripped) -> None:
        self.problems: list[Problem] = []
        self.companions = Companions(file, upload, self.problems)
        self.damaged: Tensor | None = None
        """The tensor in which the file is truncated or malformed."""
        self.misfits: set[Tensor] = set()
        """Tensors whose data contradicts their type or shape, either of which may be what is wrong."""
        self._file = file
        self._upload = upload
        self._cursor = Cursor(file)
        self._stripped = stripped
        self._tensors: dict[Tensor, None] = {}
        self._names = Names()
        self._types: dict[tuple[object, ...], Type] = {}

    def tensors(self) -> tuple[Tensor, ...]:
        entry = self._file.path
        return tuple(sorted(self._tensors, key=lambda t: (t.file != entry, t.file or "", t.offset or 0)))

    def claim(self, name: str) -> str:
        """A name that no other tensor has. Sibling subgraphs may reuse names."""
        return self._names.claim(name or "unnamed_tensor")

    def _report(self, tensor: Tensor, rule: RuleId, message: str, **details: Any) -> None:
        self.problems.append(replace(tensor.problem(rule, message), **details))

    def _keep(self, tensor: Tensor) -> Tensor:
        self._tensors[tensor] = None
        require_within(len(self._tensors), MAX_TENSORS, "tensors")
        return tensor

    def dense(self, proto: TensorProto, name: str, use: Use) -> Value:
        tensor = self._keep(self.describe(proto, name, use))
        if tensor.dtype not in DTYPES or (tensor.shape == (0,) and proto.dims != [0]):
            return Value(name)
        key = tensor.dtype, tensor.shape, _content(tensor)
        return Value(name, self._types.get(key) or self._types.setdefault(key, Type(*key)), tensor)

    def constant(self, attribute: AttributeProto, name: str, use: Use) -> Value | None:
        """The value that an attribute of a Constant node spells out. Its type counts, not its name."""
        kind = kind_of(attribute)
        if kind == AttributeProto.TENSOR:
            return self.dense(attribute.t, name, use) if attribute.HasField("t") else None
        if kind == AttributeProto.SPARSE_TENSOR:
            return self.sparse(attribute.sparse_tensor, name, use)
        if kind not in _LITERALS:
            return None
        dtype, field = _LITERALS[kind]
        payload = self._stripped.layout.payload(attribute.doc_string)
        values = getattr(attribute, field)
        listed = field in ("floats", "ints", "strings")
        if pieces := payload.pieces.get(typed_field(dtype)) if listed else None:
            wire = elements.ENTRY_WIRE[typed_field(dtype)]
            count = 0 if payload.broken else count_entries(self._cursor, wire, pieces)
            proto = TensorProto(dims=[count], data_type=CODE_OF[dtype], doc_string=attribute.doc_string)
            return self.dense(proto, name, use)
        shape = (len(values),) if listed else ()
        if dtype == "string":
            data = b"".join(values) if listed else values
        else:
            data = np.array(values, dtype).tobytes()
        tensor = Tensor(name, dtype, shape, len(data), data, role=use.role, node=use.node)
        return Value(name, Type(dtype, shape, _content(tensor)), self._keep(tensor))

    def sparse(self, proto: SparseTensorProto, name: str, use: Use) -> Value:
        """Its values and its indices are stored tensors; the graph sees the dense shape."""
        values = self._keep(self.describe(proto.values, name, use))
        shape = _shape(proto, name)
        valid = min(shape, default=0) >= 0 and math.prod(shape) < 2**63
        indices = None
        if proto.HasField("indices"):
            indices_name = self.claim(f"{name}.indices")
            indices = self._keep(self.describe(proto.indices, indices_name, Use(node=use.node)))
        if not valid:
            self._report(values, RuleId.SHAPE_MISMATCH, f"The sparse tensor {name} has an invalid shape.")
        elif not self._stripped.damage and (error := _sparse_error(values, indices, shape)):
            self._report(values, RuleId.SHAPE_MISMATCH, f"The sparse tensor {name} {error}.")
        return Value(name, Type(values.dtype, shape) if valid and values.dtype in DTYPES else UNKNOWN, values)

    def describe(self, proto: TensorProto, name: str, use: Use) -> Tensor:
        """A checked tensor that does not yet count as one of the model's."""
        payload = self._stripped.layout.payload(proto.doc_string)
        dtype = DTYPE_OF.get(proto.data_type) or f"unknown({proto.data_type})"
        shape = _shape(proto, name)
        valid = not shape or (min(shape) >= 0 and math.prod(filter(None, shape)) < 2**63)
        pieces = payload.pieces.get(RAW_DATA) or next(iter(payload.pieces.values()), [])
        held = sum([piece.length for piece in pieces])
        offset = pieces[0].offset if pieces else payload.offset
        nbytes = bytes_for(dtype, math.prod(shape)) if valid and dtype in DTYPES else held
        external = proto.data_location == TensorProto.EXTERNAL and dtype != "string"
        # Nearly every inline tensor has raw_data of the right length and nothing else.
        only_raw = (
            len(payload.pieces) == 1 and RAW_DATA in payload.pieces and not (payload.broken or external)
        )
        sound = only_raw and valid and held == nbytes and dtype in DTYPES and dtype != "string"
        data = self._bytes(pieces, held) if sound else None
        tensor = Tensor(
            name, dtype, shape if valid else (0,), nbytes, data, self._file.path, offset, use.role, use.node
        )
        if sound:
            return tensor
        if payload.broken:
            if self._stripped.damage and self._stripped.damage.payload is payload:
                self.damaged = tensor
        elif dtype not in DTYPES:
            message = f"{name} has the element type {proto.data_type}, which ONNX does not define."
            self._report(tensor, RuleId.CORRUPT, message)
        elif not valid:
            self._report(tensor, RuleId.SIZE_MISMATCH, f"{name} has the invalid shape {shape_text(shape)}.")
        elif external:
            self._report_ignored(tensor, payload, None)
            return self.companions.place(tensor, proto)
        else:
            return self._inline(tensor, payload, use)
        return tensor

    def _report_ignored(self, tensor: Tensor, payload: Payload, used: int | None) -> None:
        for number, pieces in payload.pieces.items():
            if number != used and (length := sum(piece.length for piece in pieces)):
                winner = FIELD_NAMES[used] if used else "external data"
                message = (
                    f"{tensor.name} has {length:,} bytes of {FIELD_NAMES[number]} as well as its {winner}"
                )
                self._report(tensor, RuleId.UNUSED_WEIGHT, f"{message}. The runtime reads only the {winner}.")

    def _bytes(self, pieces: list[Piece], length: int) -> bytes | tuple[Extent, ...]:
        if length <= SMALL_BYTES:
            return b"".join([self._cursor.peek(offset, size) for offset, size, _ in pieces])
        return tuple(Extent(self._file.local, offset, size) for offset, size, _ in pieces)

    def _inline(self, tensor: Tensor, payload: Payload, use: Use) -> Tensor:
        is_raw = RAW_DATA in payload.pieces and tensor.dtype != "string"
        field = RAW_DATA if is_raw else typed_field(tensor.dtype)
        pieces = payload.pieces.get(field, [])
        held = sum(piece.length for piece in pieces)
        expected, actual = tensor.nbytes, held
        if field == RAW_DATA:
            data, found = self._bytes(pieces, held), held
            need, fits = f"{expected:,} bytes", held == expected
        else:
            try:
                data, found = self._typed(tensor, field, payload)
            except Malformed as error:
                message = f"The {FIELD_NAMES[field]} of {tensor.name} is malformed: {error}."
                self._report(tensor, RuleId.CORRUPT, message)
                return tensor
            wanted = elements.entries_for(tensor.dtype, tensor.count)
            need = "1 entry" if wanted == 1 else f"{wanted:,} entries"
            fits, actual = found == wanted, elements.bytes_of(tensor.dtype, found)
        if fits:
            self._report_ignored(tensor, payload, field)
            return replace(
                tensor, data=data, nbytes=held, offset=pieces[0].offset if pieces else tensor.offset
            )
        has = f"its {FIELD_NAMES[field]} has {found:,}" if pieces else "it has no data"
        hint = None
        if not pieces and payload.pieces:
            has = f"its data is in {FIELD_NAMES[min(payload.pieces)]}"
            hint = f"{tensor.dtype} belongs in {FIELD_NAMES[field]}, so the type or the field is wrong."
        sizes = {} if tensor.dtype == "string" else {"expected_bytes": expected, "actual_bytes": actual}
        message = f"{tensor.name} is {tensor.dtype} {shape_text(tensor.shape)} and needs {need}, but {has}."
        if not use.loaded:
            message += " Nothing reads it, so the runtime still loads the model."
        severity = None if use.loaded else "warning"
        self._report(tensor, RuleId.SIZE_MISMATCH, message, hint=hint, severity=severity, **sizes)
        self.misfits.add(tensor)
        return tensor

    def _typed(self, tensor: Tensor, field: int, payload: Payload) -> tuple[bytes | tuple[Extent, ...], int]:
        """The data of a typed field as raw_data would hold it, and the number of its entries."""
        pieces = payload.pieces.get(field, [])
        held = sum(piece.length for piece in pieces)
        if field == STRING_DATA:
            return self._bytes(pieces, held), payload.strings
        wire = elements.ENTRY_WIRE[field]
        width = FIXED_BYTES.get(wire)
        if width and len(pieces) == 1 and not pieces[0].tagged and held % width == 0:
            return self._bytes(pieces, held), held // width
        chunks = elements.raw_bytes(tensor.dtype, entries(self._cursor, wire, pieces))
        data = b"".join(chunks) if held <= SMALL_BYTES else (self._upload.spill(chunks),)
        return data, count_entries(self._cursor, wire, pieces)


_LITERALS = {
    AttributeProto.FLOAT: ("float32", "f"),
    AttributeProto.FLOATS: ("float32", "floats"),
    AttributeProto.INT: ("int64", "i"),
    AttributeProto.INTS: ("int64", "ints"),
    AttributeProto.STRING: ("string", "s"),
    AttributeProto.STRINGS: ("string", "strings"),
}


def _shape(proto: TensorProto | SparseTensorProto, name: str) -> tuple[int, ...]:
    dims = proto.dims
    require_within(len(dims), MAX_RANK, f"dimensions in {name}")
    return tuple(dims[:])


def small_values(tensor: Tensor) -> tuple[Any, ...] | None:
    """All the values of a tensor that is small enough for shape arithmetic."""
    info = DTYPES.get(tensor.dtype)
    if info is None or not info.native or info.kind in ("string", "complex") or tensor.count > MAX_CONTENT:
        return None
    if isinstance(tensor.data, bytes):
        return tuple(np.frombuffer(tensor.data, tensor.dtype).tolist())
    values = read_values(tensor, MAX_CONTENT)
    return None if values is None else tuple(values.tolist())


def digest_of(tensors: Iterable[Tensor]) -> bytes:
    digest = hashlib.sha256()
    with Reader() as reader:
        for tensor in tensors:
            data = tensor.data or b""
            length = len(data) if isinstance(data, bytes) else sum(extent.length for extent in data)
            for raw in reader.raw(tensor, length):
                digest.update(raw.data)
    return digest.digest()


def _content(tensor: Tensor) -> tuple[int, ...] | None:
    values = small_values(tensor) if tensor.dtype in CONTENT_DTYPES else None
    return None if values is None else tuple(map(int, values))


def _sparse_error(values: Tensor, indices: Tensor | None, shape: tuple[int, ...]) -> str | None:
    if len(values.shape) != 1:
        return f"has values of the shape {shape_text(values.shape)}, which is not a vector"
    if indices is None:
        return f"has {values.count:,} values and no indices" if values.count else None
    if indices.shape not in (values.shape, (values.count, len(shape))):
        return (
            f"has values of the shape [{values.count}], but indices of the shape {shape_text(indices.shape)}"
        )
    if indices.dtype not in ("int8", "int16", "int32", "int64"):
        return f"has indices of the type {indices.dtype}"
    if indices.data is None:
        return None
    limits = np.array(shape if len(indices.shape) == 2 else [math.prod(shape)], np.int64)
    with Reader() as reader:
        for start, block in reader.stored(indices):
            found = block.view(indices.dtype)
            bounds = limits[np.arange(start, start + found.size) % limits.size]
            if (wrong := np.flatnonzero((found < 0) | (found >= bounds))).size:
                index, bound = int(found[wrong[0]]), int(bounds[wrong[0]])
                return f"has the index {index:,}, but its shape {shape_text(shape)} allows 0 to {bound - 1:,}"
    return None
