"""The files of one upload, and the only way in which a parser reaches them."""

from __future__ import annotations

import errno
import os
import posixpath
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from io import BufferedReader, FileIO, RawIOBase
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

from parsers import limits
from parsers.exclusion import Excluded, nothing
from parsers.hub_cache import real_location
from parsers.problems import Problem, RuleId

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

HEAD_BYTES = 4096
_LARGE_BYTES, _LARGE_HEADS = 2**20, 256
"""Of larger files only the latest heads are kept, since a TF.js model can have thousands of shards."""
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:")


class PathEscape(Exception):
    """A path that a model names leads out of the upload."""


@dataclass(frozen=True, slots=True)
class File:
    path: str
    """As the user knows it: relative to the upload, with forward slashes."""
    local: Path
    size: int
    archive: File | None = None
    """The archive that it was unpacked from. Its own path then starts with the archive's."""
    start: int = 0
    """Where it begins in `local`. Not 0 only for a `part`, which is never among an upload's files."""
    kept_head: bytes | None = field(default=None, repr=False, compare=False)
    _stamp: object = field(default_factory=object, repr=False, compare=False)

    @classmethod
    def at(cls, path: str, local: Path, archive: File | None = None) -> File:
        with local.open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            head = stream.read(HEAD_BYTES) if size < _LARGE_BYTES else None
        return cls(path, local, size, archive, kept_head=head)

    @property
    def head(self) -> bytes:
        """The first HEAD_BYTES bytes, enough to tell most formats apart."""
        return _head(self._stamp, self) if self.kept_head is None else self.kept_head

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.path)

    @property
    def outermost(self) -> File:
        """Itself, or the archive in which it came."""
        return self.archive.outermost if self.archive else self

    def problem(self, rule: RuleId, message: str, hint: str | None = None, at: int | None = None) -> Problem:
        return Problem(rule, message, hint, self.path, at)

    def part(self, name: str, extent: Extent) -> File:
        """A record of this archive, to be read where it lies."""
        return File(f"{self.path}/{name}", extent.local, extent.length, self, extent.offset)

    def extent(self, offset: int, length: int) -> Extent:
        return Extent(self.local, self.start + offset, length)

    def open_raw(self) -> RawIOBase:
        return _Bounded(self.extent(0, self.size))

    def open(self) -> BinaryIO:
        return BufferedReader(self.open_raw())

    def read(self, offset: int, length: int) -> bytes:
        """Up to `length` bytes. Never allocates more than the file holds."""
        if not 0 <= offset < self.size or length <= 0:
            return b""
        with self.local.open("rb") as stream:
            stream.seek(self.start + offset)
            return stream.read(min(length, self.size - offset))


@lru_cache(_LARGE_HEADS)
def _head(_stamp: object, file: File) -> bytes:
    """The stamp tells the file from an equal one that was opened earlier, and may have changed since."""
    return file.read(0, HEAD_BYTES)


@dataclass(frozen=True, slots=True)
class Extent:
    """A run of bytes on disk."""

    local: Path
    offset: int
    length: int


class _Bounded(RawIOBase):
    """An extent as a stream."""

    def __init__(self, extent: Extent) -> None:
        self._extent, self._position = extent, 0
        self._stream = FileIO(extent.local)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0, /) -> int:
        position = offset + (0, self._position, self._extent.length)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        if (left := self._extent.length - self._position) <= 0:
            return 0
        self._stream.seek(self._extent.offset + self._position)
        count = self._stream.readinto(memoryview(buffer).cast("B")[:left]) or 0
        self._position += count
        return count

    def close(self) -> None:
        self._stream.close()
        super().close()


def is_litter(path: str) -> bool:
    """What file managers and version control leave beside a model."""
    *folders, name = path.split("/")
    return (
        name.startswith("._")
        or name in (".DS_Store", "Thumbs.db", "desktop.ini")
        or any(folder in ("__MACOSX", ".git") for folder in folders)
    )


def leads_out(path: str) -> bool:
    """Whether a path is absolute or climbs above its start, on POSIX or on Windows."""
    readings = (path, path.replace("\\", "/"))
    return bool(_ABSOLUTE.match(path)) or any(posixpath.normpath(p).split("/")[0] == ".." for p in readings)


class Upload:
    """Files by path: those given, and with a `root`, whatever lies under it and is not `excluded`.

    Use it as a context manager: scratch files live until it is closed.
    """

    def __init__(
        self, files: Mapping[str, Path] | None = None, root: Path | None = None, excluded: Excluded = nothing
    ) -> None:
        self._root = root
        self.excluded = excluded
        self._files: dict[str, File] = {}
        self._folders: dict[str, list[File]] = {}
        self._listed: set[str] = set()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._scratch_count = 0
        self._spilled: Path | None = None
        self._unpacked: Counter[File] = Counter()
        self._allowance_used = 0
        self._members: Counter[File] = Counter()
        for path, local in (files or {}).items():
            self.add(File.at(path, local))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._scratch:
            self._scratch.cleanup()

    def __iter__(self) -> Iterator[File]:
        """The files known so far, by path."""
        return iter([self._files[path] for path in sorted(self._files)])

    def add(self, file: File) -> File:
        folder = self._folders.setdefault(file.folder, [])
        if file.path in self._files:
            folder.remove(self._files[file.path])
        self._files[file.path] = file
        folder.append(file)
        return file

    def get(self, path: str) -> File | None:
        if path in self._files or self._root is None:
            return self._files.get(path)
        local = self._root / path
        try:
            return self.add(File.at(path, local)) if not self.excluded(path) and local.is_file() else None
        except (OSError, ValueError):
            return None

    def beside(self, file: File) -> list[File]:
        """The other files in the same folder, without litter."""
        if self._root is not None and file.archive is None and file.folder not in self._listed:
            self._listed.add(file.folder)
            for local in (self._root / file.folder).iterdir():
                self.get(posixpath.join(file.folder, local.name))
        others = self._folders.get(file.folder, [])
        return sorted((f for f in others if f != file and not is_litter(f.path)), key=lambda f: f.path)

    def resolve(self, file: File, location: str) -> File | None:
        """The companion that `file` names by a path relative to its own folder; None if it is absent.

        Raises PathEscape for a path that is absolute, or that leads above that folder by `..` or by a link.
        The path is judged before anything is opened.
        """
        if leads_out(location):
            raise PathEscape(location)
        if "\0" in location:
            return None
        path = posixpath.join(file.folder, posixpath.normpath(location))
        if self._root is not None and file.archive is None:
            # A download cache links each file of a model into one store, which then counts as its folder.
            homes = ((self._root / file.folder).resolve(), real_location(file.local).parent)
            target = real_location(self._root / path)
            if not any(target.is_relative_to(home) for home in homes):
                raise PathEscape(location)
        return self.get(path)

    def count_unpacked(self, file: File, length: int) -> None:
        """Call before `length` more bytes are unpacked from `file`. Raises UnpacksTooLarge.

        They count against the file that was sent, however deep in it `file` lies.
        """
        sent = file.outermost
        before = self._unpacked[sent]
        covered = max(before, limits.MAX_EXPANSION * sent.size)
        limit = covered + limits.EXPANSION_ALLOWANCE - self._allowance_used
        limits.require_within(
            before + length, limit, f"bytes unpacked from {sent.path}", limits.UnpacksTooLarge
        )
        self._unpacked[sent] += length
        self._allowance_used += max(before + length - covered, 0)

    def count_member(self, archive: File) -> int:
        """Counts one more member, and gives the number so far in the file that was sent."""
        self._members[archive.outermost] += 1
        return self._members[archive.outermost]

    def scratch(self) -> Path:
        """The path of a new scratch file."""
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="weighbridge-")
        self._scratch_count += 1
        return Path(self._scratch.name, str(self._scratch_count))

    def spill(self, chunks: Iterable[bytes | memoryview]) -> Extent:
        """Put derived bytes (inflated, or parsed from text) on disk, so that no tensor is held in memory."""
        self._spilled = self._spilled or self.scratch()
        with self._spilled.open("ab") as stream:
            start = stream.tell()
            stream.writelines(chunks)
            return Extent(self._spilled, start, stream.tell() - start)
