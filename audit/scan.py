"""Reads a model's bytes: hashes its files in one thread while another measures tensors and verifies CRCs."""

from __future__ import annotations

import hashlib
import threading
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from audit.holes.runs import Zeros
from audit.report import FileEntry
from audit.statistics.figures import Figures
from audit.statistics.scanner import Scanner
from parsers.model import Checksum, Model, Tensor
from parsers.problems import Problem, RuleId, first_few
from parsers.reading import Reader
from parsers.upload import Extent, File

Progress = Callable[[int, int], None]
"""Hears of the tensor bytes read so far, and of their total."""

_CHUNK = 2**20


@dataclass(frozen=True, slots=True)
class Scan:
    files: list[FileEntry]
    figures: dict[Tensor, Figures]
    problems: list[Problem]
    zeros: Zeros

    def corrupt(self) -> set[str | None]:
        """The names of the tensors whose checksums fail."""
        return {each.tensor for problem in self.problems for each in problem.members or (problem,)}


def _chunks(extent: Extent) -> Iterator[memoryview]:
    buffer = memoryview(bytearray(min(_CHUNK, extent.length)))
    with extent.local.open("rb", buffering=0) as stream:
        stream.seek(extent.offset)
        left = extent.length
        while left and (length := stream.readinto(buffer[:left])):
            left -= length
            yield buffer[:length]


def _sha256(file: File, abandoned: threading.Event) -> str:
    digest = hashlib.sha256()
    for chunk in _chunks(Extent(file.local, 0, file.size)):
        if abandoned.is_set():
            break
        digest.update(chunk)
    return digest.hexdigest()


def _castagnoli_problems(checksums: Iterable[Checksum], model: Model) -> list[Problem]:
    """One for them all: under the index of another save, every tensor fails."""
    problems, nodes = [], {tensor.name: tensor.node for tensor in model.tensors}
    for checksum in checksums:
        import google_crc32c

        crc, name = checksum.castagnoli_from, checksum.record
        for chunk in _chunks(checksum.extent):
            crc = google_crc32c.extend(crc, bytes(chunk))
        if crc != checksum.crc32:
            message = f"{name} has the CRC-32C {crc:08x}, but its index declares {checksum.crc32:08x}."
            hint = "Its bytes changed, or the index and the data are from different saves. Copy both again."
            place = (checksum.file, checksum.extent.offset, nodes.get(name), name)
            problems.append(Problem(RuleId.CORRUPT, message, hint, *place))
    return first_few(problems, "tensor")


def _crc_problem(checksum: Checksum, model: Model) -> Problem | None:
    crc, record = 0, checksum.extent
    for chunk in _chunks(record):
        crc = zlib.crc32(chunk, crc)
    if crc == checksum.crc32:
        return None
    inside = range(record.offset, record.offset + record.length)
    held = (
        t for t in model.tensors if t.file == checksum.file and t.offset is not None and t.offset in inside
    )
    tensor = next(held, None)
    return Problem(
        RuleId.CORRUPT,
        f"The record {checksum.record}{f', which holds {tensor.name},' if tensor else ''} has the CRC-32 "
        f"{crc:08x}, but declares {checksum.crc32:08x}.",
        "Its bytes changed after the file was written, and the runtime may not notice. Copy it again.",
        file=checksum.file,
        offset=record.offset,
        node=tensor.node if tensor else None,
        tensor=tensor.name if tensor else None,
    )


def scan(
    model: Model, hashes: Mapping[str, str], skipped: Container[str | None], progress: Progress | None
) -> Scan:
    """By path, `hashes` holds the SHA-256s that are known, and `skipped` the files not to be measured."""
    total, done = sum(tensor.nbytes for tensor in model.tensors if tensor.data is not None), 0

    def advance(length: int) -> None:
        nonlocal done
        done += length
        if progress:
            progress(min(done, total), total)

    files = list(dict.fromkeys(model.files))
    abandoned, zeros = threading.Event(), Zeros()
    with ThreadPoolExecutor(1) as hasher, Reader(zeros.watch) as reader:
        try:
            pending = {f: hasher.submit(_sha256, f, abandoned) for f in files if f.path not in hashes}
        except RuntimeError as error:
            # At the memory limit there is no room for a thread's stack.
            raise MemoryError from error
        try:
            scanner = Scanner(reader, advance)
            figures = {t: Figures() if t.file in skipped else scanner.measure(t) for t in model.tensors}
            checksums = [c for c in model.checksums if c.file not in skipped]
            problems = [p for c in checksums if c.castagnoli_from is None and (p := _crc_problem(c, model))]
            problems += _castagnoli_problems((c for c in checksums if c.castagnoli_from is not None), model)
            entries = [
                FileEntry(
                    path=file.path,
                    bytes=file.size,
                    sha256=pending[file].result() if file in pending else hashes[file.path],
                    archive=file.archive.path if file.archive else None,
                    auxiliary=file in model.auxiliary,
                )
                for file in files
            ]
        finally:
            abandoned.set()
    return Scan(entries, figures, problems, zeros)
