"""Reads a model's bytes on every core: hashes its files, measures its tensors and verifies checksums."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from typing import NamedTuple, TypeVar

import numpy as np

from audit import checksums
from audit.cores import Progress, Work
from audit.holes.runs import Zeros
from audit.report import FileEntry
from audit.statistics.figures import SAMPLE, Figures
from audit.statistics.scanner import Scanner
from parsers.model import Checksum, Model, Tensor
from parsers.problems import Problem
from parsers.reading import Array, Reader, is_row_major
from parsers.upload import Extent, File

_Item = TypeVar("_Item", File, Tensor, Checksum)
_CHUNK = 2**21
"""Long, since a thread must wait for the interpreter's lock twice for each."""
_JOB_BYTES = 32 * 2**20


@dataclass(frozen=True, slots=True)
class Scan:
    files: list[FileEntry]
    figures: dict[Tensor, Figures]
    problems: list[Problem]
    zeros: Zeros

    def corrupt(self) -> set[str | None]:
        """The names of the tensors whose checksums fail."""
        return {each.tensor for problem in self.problems for each in problem.members or (problem,)}


class _Job(NamedTuple):
    file: str | None
    offset: int
    run: Callable[[], None]


class _Buffers(threading.local):
    """Each thread has its own, and keeps them from one job to the next."""

    def __init__(self, zeros: Zeros, work: Work) -> None:
        self.reader = Reader(zeros.watch)
        self.scanner = Scanner(self.reader, work.advance)


class _Results:
    """What the jobs have read so far. No two write the same key."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self.hashes: dict[File, str] = {}
        self.figures: dict[Tensor, Figures] = {}
        self.crcs: dict[Checksum, int] = {}
        self.zeros = Zeros()
        self._own = _Buffers(self.zeros, work)

    def _chunks(self, extent: Extent) -> Iterator[Array]:
        buffer = np.empty(min(_CHUNK, extent.length), np.uint8)
        with extent.local.open("rb", buffering=0) as stream:
            stream.seek(extent.offset)
            left = extent.length
            while left and (length := stream.readinto(buffer[:left].data)):
                left -= length
                yield buffer[:length]
                self._work.advance()

    def hash(self, files: Sequence[File]) -> None:
        for file in files:
            digest = hashlib.sha256()
            for chunk in self._chunks(Extent(file.local, 0, file.size)):
                digest.update(chunk.data)
            self.hashes[file] = digest.hexdigest()

    def measure(self, tensors: Sequence[Tensor]) -> None:
        with self._own.reader:
            self.figures.update(self._own.scanner.measure_all(tensors))

    def verify(self, declared: Sequence[Checksum]) -> None:
        for checksum in declared:
            self.crcs[checksum] = checksums.compute(checksum, self._chunks(checksum.extent))


def _batches(items: Iterable[_Item], size: Callable[[_Item], int]) -> Iterator[list[_Item]]:
    batch, held = [], 0
    for item in items:
        batch.append(item)
        held += size(item)
        if held >= _JOB_BYTES:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


def _is_spread(tensor: Tensor) -> bool:
    """A small tensor costs mostly Python's time, which threads cannot share. A view needs large buffers."""
    return tensor.count > SAMPLE and is_row_major(tensor)


def _jobs(
    model: Model, hashed: Container[str], skipped: Container[str | None], found: _Results
) -> list[Callable[[], None]]:
    """File by file, so that one read from disk serves all that need it. Nothing can shorten a file's hash,
    so that starts first, and the largest files do."""
    files = sorted(dict.fromkeys(model.files), key=lambda file: -file.size)
    tensors = [tensor for tensor in model.tensors if tensor.file not in skipped]
    unhashed = _batches((file for file in files if file.path not in hashed), lambda file: file.size)
    jobs = [_Job(batch[0].path, -1, partial(found.hash, batch)) for batch in unhashed]
    jobs.append(_Job(None, 0, partial(found.measure, list(filterfalse(_is_spread, tensors)))))
    for batch in _batches(filter(_is_spread, tensors), lambda tensor: tensor.nbytes):
        jobs.append(_Job(batch[0].file, batch[0].offset or 0, partial(found.measure, batch)))
    for declared in _batches(
        (c for c in model.checksums if c.file not in skipped), lambda c: c.extent.length
    ):
        jobs.append(_Job(declared[0].file, declared[0].extent.offset, partial(found.verify, declared)))
    ranks: dict[str | None, int] = {file.path: rank for rank, file in enumerate(files)}
    jobs.sort(key=lambda job: (ranks.get(job.file, 0), job.offset))
    return [job.run for job in jobs]


def scan(
    model: Model, hashes: Mapping[str, str], skipped: Container[str | None], progress: Progress | None
) -> Scan:
    """By path, `hashes` holds the SHA-256s that are known, and `skipped` the files not to be measured."""
    work = Work(sum(tensor.nbytes for tensor in model.tensors if tensor.data is not None), progress)
    found = _Results(work)
    work.run(_jobs(model, hashes, skipped, found))
    entries = [
        FileEntry(
            path=file.path,
            bytes=file.size,
            sha256=hashes[file.path] if file.path in hashes else found.hashes[file],
            archive=file.archive.path if file.archive else None,
            auxiliary=file in model.auxiliary,
        )
        for file in dict.fromkeys(model.files)
    ]
    figures = {t: Figures() if t.file in skipped else found.figures[t] for t in model.tensors}
    return Scan(entries, figures, checksums.problems(model, found.crcs), found.zeros)
