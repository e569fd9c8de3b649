"""The zip in which torch keeps its records: which kind it is, and its records by their names inside it."""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

from parsers.containers import zips
from parsers.limits import MAX_STRUCTURE_BYTES, require_within
from parsers.model import Checksum
from parsers.problems import Malformed, Problem, RuleId
from parsers.upload import Extent, File, Upload, is_litter

WEIGHTS_RECORD = re.compile(r"(data|constants|tensors)/[^/]+")
_NUMBERED = re.compile(r"(data|constants|tensors)/\d+")
_CODE = re.compile(r"code/.+\.py")
_FIRST_RECORD = re.compile(
    r"[^/]*/(version|byteorder|data\.pkl|model\.json|(data|tensors)/\d+|(code|extra|\.data)/.+)"
)
_VERSIONS = ("version", ".data/version")
_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_DESCRIPTOR = struct.Struct("<4sIII")
_DESCRIPTOR_SIGNATURE = b"PK\x07\x08"
_SIZES_FOLLOW = 8


def _top_folder(names: Iterable[str]) -> str:
    """As torch does, take it from the first record."""
    first = next((name for name in names if not is_litter(name)), "")
    return first[: first.find("/") + 1]


def _inner_names(names: list[str]) -> set[str]:
    top = _top_folder(names)
    return {name.removeprefix(top) for name in names if name.startswith(top)}


def is_package(names: Container[str]) -> bool:
    """What `torch.package` writes: modules together with their source."""
    return ".data/extern_modules" in names and any(version in names for version in _VERSIONS)


def kind_of(names: set[str]) -> str | None:
    versioned = not names.isdisjoint(_VERSIONS)
    numbered = any(map(_NUMBERED.fullmatch, names))
    code = any(map(_CODE.fullmatch, names))
    if is_package(names):
        return "pytorch"
    if any(name.startswith("code/__torch__") for name in names) or names >= {"constants.pkl", "data.pkl"}:
        return "torchscript"
    described, stored = "model.json" in names, "tensors/0" in names
    if described + stored + versioned >= 2 and (stored or code or numbered or len(names) < 4):
        return "torchscript"
    return "pytorch" if ("data.pkl" in names) + versioned + numbered >= 2 else None


def _kind_of_truncated(file: File) -> str | None:
    local = zips.local_names(file)
    first = next(local, "")
    if not _FIRST_RECORD.fullmatch(first):
        return None
    names = _inner_names([first, *local])
    if any(map(_CODE.fullmatch, names)):
        return "torchscript"
    if "data.pkl" in names:
        return "pytorch"
    # A checkpoint starts with its pickle. Only TorchScript writes weights first.
    return "torchscript" if any(map(_NUMBERED.fullmatch, names)) else None


def format_of(file: File) -> str | None:
    try:
        names = list(zips.read_directory(file))
    except Malformed:
        return _kind_of_truncated(file)
    return kind_of(_inner_names(names)) or kind_of(set(names))


def _descriptor(file: File, start: int) -> tuple[int, int, int] | None:
    """The CRC and both sizes that follow a record's data, known by the stored size being right."""
    position, step = start, 4096
    while window := file.read(position, step + _DESCRIPTOR.size):
        at = -1
        while 0 <= (at := window.find(_DESCRIPTOR_SIGNATURE, at + 1)) <= len(window) - _DESCRIPTOR.size:
            _, crc, stored, size = _DESCRIPTOR.unpack_from(window, at)
            if stored == (position + at - start) % 2**32:
                return crc, position + at - start, size
        position, step = position + step, min(4 * step, 2**20)
    return None


def _surviving(file: File) -> Iterator[tuple[zips.Record, bool]]:
    """The records of a zip that has no directory, each with whether it is whole."""
    position = 0
    while len(header := file.read(position, _LOCAL_HEADER.size)) == _LOCAL_HEADER.size:
        signature, flags, method, crc, stored, size, name_length, extra_length = _LOCAL_HEADER.unpack(header)
        start = position + _LOCAL_HEADER.size + name_length + extra_length
        if signature != zips.SIGNATURE or start > file.size:
            return
        name = file.read(position + _LOCAL_HEADER.size, name_length).decode(errors="replace")
        if flags & _SIZES_FOLLOW:
            crc, stored, size = _descriptor(file, start) or (0, file.size, 0)
        whole = start + stored <= file.size
        stored = min(stored, file.size - start)
        yield zips.Record(name, file, start, size if method else stored, stored, crc, method != 0), whole
        gap = file.read(start + stored, 32).find(zips.SIGNATURE)
        if gap < 0:
            return
        position = start + stored + gap


class Archive:
    """The records under the top folder. Each has its CRC verified, here or by the scan."""

    def __init__(self, file: File, upload: Upload) -> None:
        self.file = file
        self._upload = upload
        self._verified: set[str] = set()
        self.damaged: dict[str, Problem] = {}
        self.truncated: Problem | None = None
        self.partial: str | None = None
        """The record in which a truncated file ends."""
        try:
            records = zips.read_directory(file)
        except Malformed as error:
            records = self._salvage(error)
        zips.check_unpacked_size(records.values(), file, upload)
        self.has_duplicate_names = len({name.lower() for name in records}) < len(records)
        """torch ignores case, and may read either of two records whose names differ in nothing else."""
        self.top = _top_folder(records)
        if not self.truncated and not kind_of(_inner_names(list(records))):
            self.top = ""
        self.records = {
            name.removeprefix(self.top): record
            for name, record in records.items()
            if name.startswith(self.top) and not is_litter(name)
        }
        self.partial = self.partial and self.partial.removeprefix(self.top)
        # After `set_crc32_options(False)`, torch writes a CRC of zero for every stored record.
        self.has_crcs = any(record.crc32 for record in self.records.values() if not record.deflated)

    def holds_script(self) -> bool:
        return (format_of(self.file) if self.truncated else kind_of(set(self.records))) == "torchscript"

    def _salvage(self, error: Malformed) -> dict[str, zips.Record]:
        self.truncated = error.problem(self.file.path)
        records = {}
        for record, whole in _surviving(self.file):
            records[record.name] = record
            self.partial = None if whole else record.name
        return records

    def _chunks(self, name: str) -> Iterator[bytes]:
        self._verified.add(name)
        record, length = self.records[name], 0
        try:
            for chunk in zips.chunks(record):
                length += len(chunk)
                yield chunk
        except Malformed as error:
            if name != self.partial and (self.has_crcs or record.crc32 or length != record.size):
                hint = "Its bytes changed after the file was written. Copy it again."
                self.damaged[name] = Problem(RuleId.CORRUPT, str(error), hint, self.file.path, error.offset)

    def read(self, name: str, limit: int = MAX_STRUCTURE_BYTES) -> bytes:
        """As much of a record as can be read. Damage is noted, not raised."""
        require_within(self.records[name].size, limit, f"bytes in the record {name}")
        return b"".join(self._chunks(name))

    def text(self, *names: str) -> str | None:
        """The content of the first of these short records that is present."""
        name = next((n for n in names if n in self.records and self.records[n].size <= 256), None)
        return None if name is None else self.read(name).decode(errors="replace").strip()

    def version(self) -> str | None:
        return self.text(*_VERSIONS)

    def is_sound(self, name: str) -> bool:
        return name not in self.damaged and name != self.partial

    def locate(self, name: str) -> Extent | None:
        record = self.records[name]
        if not record.deflated:
            return self.file.extent(record.offset, record.size)
        extent = self._upload.spill(self._chunks(name))
        return extent if self.is_sound(name) else None

    def checksums(self) -> tuple[Checksum, ...]:
        """Verify the compressed records that nothing has read, and leave the stored ones to the scan."""
        left = [name for name in self.records if name not in self._verified and name != self.partial]
        for _ in itertools.chain.from_iterable(self._chunks(n) for n in left if self.records[n].deflated):
            pass
        found = ((name, zips.checksum(self.records[name])) for name in left if self.has_crcs)
        return tuple(replace(checksum, record=name) for name, checksum in found if checksum)
