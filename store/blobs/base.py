"""What every kind of blob storage offers, and what they share."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, Protocol

from store.blobs.writing import Writer
from store.errors import Invalid

_SHA256 = re.compile(r"[0-9a-f]{64}")


class StorageUnavailable(OSError):
    """The storage as a whole does not answer. That says nothing about any one blob."""


class StorageRefused(StorageUnavailable):
    """The storage answers, but denies access. That seldom ends without somebody's help."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, slots=True)
class BlobStatus:
    bytes: int
    stamp: str
    """Changes whenever other content is written."""


@dataclass(frozen=True, slots=True)
class StagedBlob:
    """Content that has arrived whole, and is not yet kept."""

    local: Path
    sha256: str
    bytes: int


@dataclass(frozen=True, slots=True)
class KeptBlob:
    sha256: str
    bytes: int
    stored_at: datetime


class Partials(Protocol):
    """The first bytes of blobs, each under a name. Every web process sees the same, and may write at once."""

    def create(self, name: str) -> None: ...

    def received(self, name: str, at_least: int = 0) -> int:
        """How many bytes there are. `at_least` is a guess that may save work."""

    def append(self, name: str, offset: int, chunks: Iterable[bytes]) -> None:
        """`offset` is at most what was received. No byte is changed. What came before an error is kept."""

    def staged(self, name: str) -> AbstractContextManager[StagedBlob]:
        """For content that is whole."""

    def delete(self, name: str) -> None:
        """Absent content is no error."""

    def idle(self, since: datetime) -> Iterator[str]:
        """The names of those that were last written before then."""


class Blobs(Protocol):
    """Absent content raises FileNotFoundError; any other trouble is an OSError."""

    staging: Path
    """The local folder under which uploads arrive."""
    partials: Partials

    def receiving(self) -> AbstractContextManager[Path]:
        """A temporary folder in which to stage an upload."""

    def put(self, blob: StagedBlob, intact_stamp: str | None = None) -> str:
        """Replaces whatever else is stored under that hash, and gives the stamp.

        Content that still has `intact_stamp` need not be stored again. Once this returns, the content
        survives a crash. The staged file may be gone.
        """

    def status(self, sha256: str) -> BlobStatus | None: ...

    def exists(self, sha256: str) -> bool: ...

    def open(self, sha256: str) -> BinaryIO:
        """The stream can seek, but need not have a file descriptor."""

    def local(self, sha256: str, scratch: Path, progress: Callable[[], None] = lambda: None) -> Path:
        """A file with the content. Any copy is made in `scratch`, and `progress` may raise to end it."""

    def delete(self, sha256: str) -> bool:
        """Absent content is no error. False if a request got no answer, and so may still take effect."""

    def listing(self) -> Iterator[KeptBlob]:
        """All content, in no order. Whatever else lies in the same place is left out."""

    def remove_unfinished(self, before: datetime) -> None:
        """Drops what killed processes left half stored. What began since `before` may be under way."""

    def check(self) -> None:
        """Raises OSError unless content can be stored."""


def place_of(sha256: str) -> str:
    """The same in a folder and in a bucket, so that one can be copied to the other."""
    if not _SHA256.fullmatch(sha256):
        raise ValueError(f"Not a SHA-256: {sha256!r}")
    return f"{sha256[:2]}/{sha256}"


def hash_at(place: str) -> str | None:
    sha256 = place[3:]
    return sha256 if _SHA256.fullmatch(sha256) and place == place_of(sha256) else None


def status_from(status: os.stat_result) -> BlobStatus:
    # A copy can keep the time of modification, but no program can set the time of change.
    return BlobStatus(status.st_size, f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}")


def require_hash(staged: StagedBlob, sha256: str) -> None:
    if staged.sha256 != sha256:
        raise Invalid("sha256", f"The {staged.bytes:,} bytes that arrived have the hash {staged.sha256}.")


def check_writable(folder: Path) -> None:
    with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
        probe.write(b"\0")


def stage(chunks: Iterable[bytes], local: Path) -> StagedBlob:
    """Hashes while writing, so that the content is gone through once."""
    digest = hashlib.sha256()
    with local.open("xb", buffering=0) as stream, Writer(stream) as writer:
        for chunk in chunks:
            writer.write(chunk, digest)
        return StagedBlob(local, digest.hexdigest(), stream.tell())
