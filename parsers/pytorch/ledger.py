"""Names the tensors that a file holds, places each in its record, and checks the records' sizes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from parsers.containers.pickle_records import Instance
from parsers.dtypes import DTYPES
from parsers.limits import MAX_TENSORS, require_within
from parsers.model import Encoding, Role, Tensor, Type, Value
from parsers.phrases import listed, shape_text
from parsers.problems import Names, Problem, RuleId, first_few
from parsers.pytorch.packed import unpacked
from parsers.pytorch.quantization import Part, affine, size_of
from parsers.pytorch.records import MAX_LISTED, Packed, Sparse, Storage, View, children
from parsers.pytorch.settings import joined
from parsers.reading import is_readable, read_values
from parsers.roles import role_from_name
from parsers.upload import Extent, File

_Members = Iterator[tuple[str, object]]
_CONTAINERS = (dict, list, tuple, Instance, Packed, Sparse, View, Storage)
_SCHEME_PARTS = ("scales", "zero_points")
_MOST_ALIASES = 256
"""A block that all layers share has one name in each."""
_MOST_CHANNELS = 2**26
"""Scales of all tensors together. Each tensor reads its own whole, even if others share them."""


@dataclass(frozen=True, slots=True)
class Blob:
    """The bytes behind a storage."""

    offset: int
    """Where they start, or should start, in the file."""
    length: int
    extent: Extent | None
    """None where they cannot be trusted, for a reason that is already reported."""
    in_place: bool = True


def _is_optimizer(value: object) -> bool:
    table = value.attributes if isinstance(value, Instance) else value
    return isinstance(table, dict) and "param_groups" in table and "state" in table


class Ledger:
    """The distinct tensors of one file."""

    def __init__(self, file: File, blobs: Mapping[str, Blob], big_endian: bool = False) -> None:
        self.file = file
        self._blobs = blobs
        self._big_endian = big_endian
        self._tensors: dict[View, Tensor] = {}
        self._names = Names("_")
        self._visited: dict[int, object] = {}
        self._packed: dict[Instance, object] = {}
        self._channels = 0
        self._misfits: list[Problem] = []
        self.paths: dict[Instance, str] = {}
        """The first path to each module, or other object."""
        self.bound: set[View] = set()

    def _place(self, view: View, name: str, role: Role) -> Tensor:
        storage = view.storage
        blob = self._blobs.get(storage.record) if storage else None
        data: tuple[Extent, ...] | bytes | None = view.inline
        offset = None
        if storage and blob:
            offset = blob.offset + (min(view.start, blob.length) if blob.in_place else 0)
            if blob.extent and view.reach == 0:
                data = ()
            elif blob.extent and view.start + view.reach <= min(self._end(storage), blob.extent.length):
                data = (Extent(blob.extent.local, blob.extent.offset + view.start, view.reach),)
        file, nbytes = (None, 0) if view.meta else (self.file.path, view.nbytes)
        dtype = view.element.dtype
        return Tensor(
            name, dtype, view.shape, nbytes, data, file, offset, role, None, view.strides, self._big_endian
        )

    def _end(self, storage: Storage) -> int:
        """The byte of its record at which a storage ends."""
        nbytes = storage.nbytes
        return self._blobs[storage.record].length if nbytes is None else storage.start + nbytes

    def integers(self, view: View, limit: int) -> list[int] | None:
        values = read_values(self._place(view, "", "constant"), limit)
        return values.tolist() if values is not None and values.dtype.kind in "iu" else None

    def unpack(self, value: object) -> object:
        """A packed object as Packed, and any other value as it is."""
        if not isinstance(value, Instance):
            return value
        if value not in self._packed:
            self._packed[value] = unpacked(value, self.integers)
        return self._packed[value]

    def _misfit(self, tensor: Tensor, message: str) -> None:
        self._misfits.append(tensor.problem(RuleId.SHAPE_MISMATCH, message))

    def _per_channel(self, part: float | View, what: str, tensor: Tensor, axis: int) -> Part | None:
        if not isinstance(part, View):
            return part
        count, needed = math.prod(part.shape), tensor.shape[axis] if axis < len(tensor.shape) else None
        if count != needed:
            shape = shape_text(tensor.shape)
            self._misfit(tensor, f"{tensor.name} is {shape} and has {count:,} {what} along its axis {axis}.")
            return None
        stored = self._place(part, "", "scale")
        self._channels += count if stored.data else 0
        require_within(self._channels, _MOST_CHANNELS, "quantization scales and zero points")
        return stored if is_readable(stored) else None

    def _encoding(self, view: View, tensor: Tensor) -> Encoding | None:
        if view.quantizer is None:
            return None
        scale, zero, axis = view.quantizer
        scales = self._per_channel(scale, "scales", tensor, axis)
        zeros = None if scales is None else self._per_channel(zero, "zero points", tensor, axis)
        if scales is None or zeros is None or size_of(scales) != size_of(zeros):
            return None
        return affine(scales, zeros, view.shape, axis)

    def _add(self, view: View, path: str, role: Role | None) -> None:
        require_within(len(self._tensors) + 1, MAX_TENSORS, "tensors")
        name = self._names.claim(path or "tensor")
        tensor = self._place(view, name, role or role_from_name(name, view.shape))
        if view.quantizer:
            encoding = self._encoding(view, tensor)
            role = role or ("weight" if len(view.shape) > 1 else tensor.role)
            tensor = replace(tensor, encoding=encoding, data=tensor.data if encoding else None, role=role)
        self._tensors[view] = tensor

    def _alias(self, view: View, path: str) -> None:
        tensor = self._tensors[view]
        if path != tensor.name and len(tensor.aliases) < _MOST_ALIASES:
            self._tensors[view] = replace(tensor, aliases=(*tensor.aliases, path))

    def _check_sparse(self, sparse: Sparse, path: str) -> None:
        *_, indices, values = sparse.parts.values()
        axis = len(indices.shape) - 1 if len(sparse.parts) == 3 else 0
        if indices.shape and values.shape[axis : axis + 1] != indices.shape[-1:]:
            self._misfit(
                self._place(values, joined(path, "values"), "constant"),
                f"The sparse tensor {path} has indices for {indices.shape[-1]:,} entries, "
                f"but its values are {shape_text(values.shape)}.",
            )

    def enter(self, root: object, path: str = "") -> None:
        """Name each tensor that can be reached from `root` by its first path. Each object is met once."""
        pending: list[tuple[_Members, str, Role | None]] = [(iter([("", root)]), path, None)]
        while pending:
            members, above, role = pending[-1]
            step, value = next(members, (None, None))
            if step is None:
                pending.pop()
            elif isinstance(value, View) and value in self._tensors:
                self._alias(value, joined(above, step))
            elif isinstance(value, _CONTAINERS) and id(value) not in self._visited:
                self._visited[id(value)] = value
                here, value = joined(above, step), self.unpack(value)
                if isinstance(value, Storage):
                    value = View(value, value.element, 0, (value.count or 0,), (1,))
                if isinstance(value, View):
                    if value in self._tensors:
                        continue
                    self._add(value, here, "scale" if step in _SCHEME_PARTS else role)
                elif isinstance(value, Sparse):
                    self._check_sparse(value, here)
                elif isinstance(value, Instance):
                    self.paths[value] = here
                pending.append((children(value), here, "state" if _is_optimizer(value) else role))

    def tensor(self, view: View) -> Tensor:
        if view not in self._tensors:
            self._add(view, "", None)
        return self._tensors[view]

    def bind(self, view: View, use: str, node: str, role: Role | None = None) -> Value:
        """The tensor as a weight of a node. Its first reader owns it, and may tell what it is for."""
        tensor = self.tensor(view)
        if view not in self.bound:
            self.bound.add(view)
            role = role if role and tensor.role == "constant" else tensor.role
            tensor = self._tensors[view] = replace(tensor, node=node, role=role)
        return Value(use, Type(tensor.dtype, tensor.shape), tensor)

    def items(self) -> Iterable[tuple[View, Tensor]]:
        return self._tensors.items()

    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(self._tensors.values())

    def _record_problem(self, storage: Storage, views: list[View]) -> Problem | None:
        blob = self._blobs.get(storage.record)
        # A short record is blamed on the tensor that loses data.
        views = sorted(views, key=lambda view: self._tensors[view].data is not None)
        blamed = self._tensors[views[0]] if views else self.file
        holds = f", which holds {listed([self._tensors[view].name for view in views])}," if views else ""
        needed = storage.nbytes
        if blob is None:
            needed = max((view.start + view.reach for view in views), default=0) if needed is None else needed
            message = f"The record {storage.record}{holds} is missing. It should have {needed:,} bytes."
            return blamed.problem(RuleId.WEIGHTS_MISSING, message).sized(needed, 0)
        if needed is not None and blob.length != needed:
            message = (
                f"The record {storage.record}{holds} has {blob.length:,} bytes, but its {storage.count:,} "
                f"{storage.element.dtype} elements need {needed:,}."
            )
            return blamed.problem(RuleId.SIZE_MISMATCH, message).sized(needed, blob.length)
        for view in views:
            end = view.start + view.reach
            room = min(self._end(view.storage or storage), blob.length)
            if view.reach and end > room:
                tensor = self._tensors[view]
                message = (
                    f"{tensor.name} is {shape_text(view.shape)} with strides {shape_text(view.strides)} "
                    f"from element {view.offset:,}, so it needs {end:,} bytes of the record "
                    f"{storage.record}, which has {room:,}."
                )
                return tensor.problem(RuleId.SIZE_MISMATCH, message).sized(end, room)
        return None

    def _unmeasured(self) -> Iterator[Problem]:
        meta = [tensor.name for view, tensor in self._tensors.items() if view.meta]
        if meta:
            message = f"No values are stored for {listed(meta)}: meta tensors have only a shape."
            hint = "Load or initialise the weights before saving."
            yield Problem(RuleId.INCOMPLETE, message, hint, self.file.path, tensor=meta[0])
        opaque = [t for t in self._tensors.values() if t.data and t.dtype not in DTYPES]
        if opaque:
            names = listed([f"{tensor.name} ({tensor.dtype})" for tensor in opaque])
            message = f"The values of {names} were not measured: Weighbridge does not decode those types."
            yield replace(opaque[0].problem(RuleId.INCOMPLETE, message), node=None)

    def problems(self, declared: Iterable[Storage], *, truncated: bool = False) -> list[Problem]:
        """One problem at most for each storage. In a truncated file, missing records are not reported."""
        views: dict[str, list[View]] = {}
        for view in self._tensors:
            if view.storage:
                views.setdefault(view.storage.record, []).append(view)
        found = [
            problem
            for storage in declared
            if not (truncated and storage.record not in self._blobs)
            and (problem := self._record_problem(storage, views.get(storage.record, [])))
        ]
        misfits = first_few(self._misfits, "tensor", MAX_LISTED)
        return [*first_few(found, "record", MAX_LISTED), *misfits, *self._unmeasured()]
