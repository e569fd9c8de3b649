"""Partial blobs in the blob folder. Each is one file that only grows, and is moved into place when whole."""

import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from store.blobs.base import StagedBlob, status_from
from store.blobs.writing import Writer
from store.errors import Conflict

_LOCK_SECONDS = 10
_MAX_HASHES = 1000


@dataclass(slots=True)
class _Hash:
    """Of a file that this process alone has written, for as long as the file has this stamp."""

    stamp: str
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)


class FolderPartials:
    def __init__(self, folder: Path, mounted: Callable[[], AbstractContextManager[None]]) -> None:
        self._folder, self._mounted = folder, mounted
        self._hashes: dict[str, _Hash] = {}

    def create(self, name: str) -> None:
        with self._mounted():
            self._folder.mkdir(exist_ok=True)
            (self._folder / name).touch(exist_ok=False)
            self._hashes[name] = _Hash(status_from((self._folder / name).stat()).stamp)
        for oldest in list(self._hashes)[:-_MAX_HASHES]:
            self._hashes.pop(oldest, None)

    def received(self, name: str, at_least: int = 0) -> int:
        # Unlike stat, opening makes NFS ask its server.
        with self._mounted(), (self._folder / name).open("rb") as stream:
            return os.fstat(stream.fileno()).st_size

    def append(self, name: str, offset: int, chunks: Iterable[bytes]) -> None:
        """The lock is never held while a client is waited for, so a dead connection holds up no other."""
        with self._mounted(), (self._folder / name).open("r+b", buffering=0) as stream:
            with Writer(stream) as writer:
                for chunk in chunks:
                    with _locked(stream):
                        self._write(name, stream, writer, offset, chunk)
                    offset += len(chunk)
            os.fsync(stream.fileno())

    def _write(self, name: str, stream: BinaryIO, writer: Writer, offset: int, chunk: bytes) -> None:
        before = status_from(os.fstat(stream.fileno()))
        if before.bytes < offset:
            raise Conflict("The partial upload has lost bytes. Ask how many the server has.")
        if not (new := memoryview(chunk)[before.bytes - offset :]):
            return
        known = self._hashes.pop(name, None)
        digest = known.digest if known and known.stamp == before.stamp else None
        stream.seek(before.bytes)
        writer.write(new, digest)
        if digest:
            self._hashes[name] = _Hash(status_from(os.fstat(stream.fileno())).stamp, digest)

    @contextmanager
    def staged(self, name: str) -> Iterator[StagedBlob]:
        """No writer changes a file that is whole, so this takes no lock."""
        path, known = self._folder / name, self._hashes.get(name)
        with self._mounted(), path.open("rb") as stream:
            status = status_from(os.fstat(stream.fileno()))
            is_hashed = known and known.stamp == status.stamp
            digest = known.digest if known and is_hashed else hashlib.file_digest(stream, "sha256")
        yield StagedBlob(path, digest.hexdigest(), status.bytes)

    def delete(self, name: str) -> None:
        self._hashes.pop(name, None)
        with self._mounted():
            (self._folder / name).unlink(missing_ok=True)

    def idle(self, since: datetime) -> Iterator[str]:
        for path in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < since.timestamp():
                    yield path.name


@contextmanager
def _locked(stream: BinaryIO) -> Iterator[None]:
    """Waiting without end could mean waiting for a frozen process."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        if time.monotonic() > deadline:
            raise Conflict("Another request holds the partial upload. Delete it, and begin again.")
        time.sleep(0.005)
    try:
        yield
    finally:
        fcntl.flock(stream, fcntl.LOCK_UN)
