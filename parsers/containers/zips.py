"""Locates the records of a zip file, so that stored ones are read in place."""

from __future__ import annotations

import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BufferedReader

from parsers.limits import MAX_DIRECTORY_BYTES, MAX_STRUCTURE_BYTES, require_within
from parsers.model import Checksum
from parsers.problems import Malformed
from parsers.upload import Extent, File, Upload

SIGNATURE = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_CHUNK = 2**20
_ALIGNMENT = 64
_UNREADABLE = (zipfile.BadZipFile, zlib.error, struct.error, NotImplementedError, ValueError, OverflowError)


@dataclass(frozen=True, slots=True)
class Record:
    name: str
    file: File
    offset: int
    """Where its data starts in the file."""
    size: int
    stored_size: int
    crc32: int
    deflated: bool
    is_link: bool = False


def is_zip(file: File) -> bool:
    """With no entries, a zip starts with its end record, plain or 64-bit."""
    return file.head.startswith((SIGNATURE, b"PK\x05\x06", b"PK\x06\x06"))


def first_record(file: File) -> int | None:
    """Where it starts. MediaPipe puts a few zeros before a zip, to align the models in it."""
    start = len(file.head) - len(file.head.lstrip(b"\0"))
    return start if start < _ALIGNMENT and file.head.startswith(SIGNATURE, start) else None


def _name(info: zipfile.ZipInfo) -> str:
    """Many writers store UTF-8 names without setting the flag that says so."""
    try:
        return info.filename if info.flag_bits & 0x800 else info.filename.encode("cp437").decode()
    except UnicodeError:
        return info.filename


def _require_own_directory(file: File, infos: list[zipfile.ZipInfo]) -> None:
    """The last directory in a file may be that of a zip inside it, or of a second copy behind it."""
    start = min((info.header_offset for info in infos), default=file.size)
    if (first := first_record(file)) is not None and start > first:
        message = (
            f"{file.path} ends in the directory of another zip, which starts at byte {start:,}: "
            "it is truncated, or two files were joined."
        )
        raise Malformed(message, start)


class _DirectoryReader(BufferedReader):
    """zipfile takes the whole directory in one read, and makes an object of each entry."""

    def read(self, size: int | None = -1, /) -> bytes:
        require_within(size or 0, MAX_DIRECTORY_BYTES, "bytes in the directory of a zip")
        return super().read(size)


def read_directory(file: File) -> dict[str, Record]:
    """The records by name, without folders. Raises Malformed if the zip is damaged or ambiguous."""
    with _DirectoryReader(file.open_raw()) as stream:
        try:
            infos = zipfile.ZipFile(stream).infolist()
        except (*_UNREADABLE, OSError):
            message = (
                f"{file.path} starts as a zip, but its {file.size:,} bytes end in no readable directory: "
                "it is truncated or damaged."
            )
            raise Malformed(message, file.size) from None
        _require_own_directory(file, infos)
        records: dict[str, Record] = {}
        for info in infos:
            name = _name(info)
            if name.endswith("/"):
                continue
            stream.seek(min(max(info.header_offset, 0), file.size))
            header = stream.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
            signature, name_length, extra_length = _LOCAL_HEADER.unpack(header)
            offset = info.header_offset + _LOCAL_HEADER.size + name_length + extra_length
            deflated = info.compress_type == zipfile.ZIP_DEFLATED
            problem = None
            if info.header_offset < 0 or signature != SIGNATURE:
                problem = "is not where the zip's directory places it"
            elif name in records:
                problem = "is one of two records of one name, and readers differ on which they take"
            elif info.flag_bits & 1:
                problem = "is encrypted"
            elif not deflated and info.compress_type != zipfile.ZIP_STORED:
                problem = f"uses compression method {info.compress_type}; only stored and deflate are read"
            elif offset + info.compress_size > file.size or not (
                deflated or info.compress_size == info.file_size
            ):
                problem = f"declares {info.file_size:,} bytes that the file does not hold"
            if problem:
                raise Malformed(f"The record {name} of {file.path} {problem}.", max(info.header_offset, 0))
            is_link = info.external_attr >> 28 == 0o12
            records[name] = Record(
                name, file, offset, info.file_size, info.compress_size, info.CRC, deflated, is_link
            )
    return records


def check_unpacked_size(records: Iterable[Record], file: File, upload: Upload) -> None:
    """Call once before a model's records are read. Raises LimitExceeded if they unpack to too much."""
    # Records can overlap, so even stored ones may add up to more than the file.
    upload.count_unpacked(file, sum(record.size for record in records))


def local_names(file: File, most: int = 10_000) -> Iterator[str]:
    """The names in the local headers, which a truncated zip still has."""
    for start in range(0, file.size, _CHUNK):
        window = file.read(start, _CHUNK + 1024)
        at = -1
        while 0 <= (at := window.find(SIGNATURE, at + 1)) < min(_CHUNK, len(window) - _LOCAL_HEADER.size):
            length = _LOCAL_HEADER.unpack_from(window, at)[1]
            yield window[at + _LOCAL_HEADER.size :][:length].decode(errors="replace")
            if not (most := most - 1):
                return


def _stored_chunks(record: Record) -> Iterator[bytes]:
    for start in range(0, record.stored_size, _CHUNK):
        yield record.file.read(record.offset + start, min(_CHUNK, record.stored_size - start))


def _inflated_chunks(record: Record) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    for chunk in _stored_chunks(record):
        while chunk and not inflater.eof:
            yield inflater.decompress(chunk, _CHUNK)
            chunk = inflater.unconsumed_tail
    yield inflater.flush()


def chunks(record: Record) -> Iterator[bytes]:
    """The record's content. Raises Malformed at the end if its length or its CRC is not the declared one."""
    place = f"The record {record.name} of {record.file.path}"
    size = crc = 0
    try:
        for chunk in _inflated_chunks(record) if record.deflated else _stored_chunks(record):
            size += len(chunk)
            if size > record.size:
                break
            crc = zlib.crc32(chunk, crc)
            yield chunk
    except zlib.error:
        raise Malformed(f"{place} cannot be inflated: it is damaged.", record.offset) from None
    if size != record.size:
        raise Malformed(f"{place} does not unpack to the {record.size:,} bytes it declares.", record.offset)
    if crc != record.crc32:
        raise Malformed(f"{place} has the CRC-32 {crc:08x}, but declares {record.crc32:08x}.", record.offset)


def read(record: Record, limit: int = MAX_STRUCTURE_BYTES) -> bytes:
    """The whole of a record that is structure, not weights, verified."""
    require_within(record.size, limit, f"bytes in the record {record.name}")
    return b"".join(chunks(record))


def locate(record: Record, upload: Upload) -> Extent:
    """Where the content lies: in place, or inflated and verified in a scratch file."""
    if record.deflated:
        return upload.spill(chunks(record))
    return record.file.extent(record.offset, record.size)


def checksum(record: Record) -> Checksum | None:
    """What the scan must verify of a stored record. None for a deflated one, which `locate` verifies."""
    if record.deflated:
        return None
    extent = record.file.extent(record.offset, record.size)
    return Checksum(record.file.path, record.name, extent, record.crc32)
