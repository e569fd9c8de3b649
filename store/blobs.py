"""Where uploaded content is kept, named by its SHA-256."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO, Protocol
from urllib.parse import unquote, urlsplit

from store.errors import SetupError
from store.scratch import remove_abandoned
from store.settings import Settings

_SHA256 = re.compile(r"[0-9a-f]{64}")


class StorageUnavailable(OSError):
    """The storage as a whole does not answer. That says nothing about any one blob."""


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


class Blobs(Protocol):
    """Absent content raises FileNotFoundError; any other trouble is an OSError."""

    staging: Path
    """The local folder under which uploads arrive."""

    def put(self, blob: StagedBlob) -> None:
        """Once this returns, the content survives a crash. The staged file may be gone."""

    def exists(self, sha256: str) -> bool: ...

    def open(self, sha256: str) -> BinaryIO:
        """The stream can seek, but need not have a file descriptor."""

    def local(self, sha256: str, scratch: Path, progress: Callable[[], None] = lambda: None) -> Path:
        """A file with the content. Any copy is made in `scratch`, and `progress` may raise to end it."""

    def delete(self, sha256: str) -> None:
        """Absent content is no error."""

    def listing(self) -> Iterator[KeptBlob]:
        """All content, in no order. Whatever else lies in the same place is left out."""

    def remove_unfinished(self, before: datetime) -> None:
        """Drops what killed processes left half stored. What began since `before` may be under way."""

    def check(self) -> None:
        """Raises OSError unless content can be stored."""


class FileBlobs:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.staging = root / "incoming"
        self.staging.mkdir(parents=True, exist_ok=True)

    def put(self, blob: StagedBlob) -> None:
        path = self._path(blob.sha256)
        if not (path.exists() and path.stat().st_size == blob.bytes):
            _sync(blob.local)
            if not path.parent.exists():
                path.parent.mkdir(exist_ok=True)
                _sync(self._root)
            blob.local.chmod(0o444)
            blob.local.replace(path)
        _sync(path.parent)

    def exists(self, sha256: str) -> bool:
        return self._path(sha256).exists()

    def open(self, sha256: str) -> BinaryIO:
        return self._path(sha256).open("rb")

    def local(self, sha256: str, scratch: Path, progress: Callable[[], None] = lambda: None) -> Path:
        return self._path(sha256).resolve(strict=True)

    def delete(self, sha256: str) -> None:
        self._path(sha256).unlink(missing_ok=True)

    def listing(self) -> Iterator[KeptBlob]:
        for path in self._root.glob("??/*"):
            if hash_at(path.relative_to(self._root).as_posix()):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    yield KeptBlob(path.name, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))

    def remove_unfinished(self, before: datetime) -> None:
        remove_abandoned(self.staging)

    def check(self) -> None:
        check_writable(self.staging)

    def _path(self, sha256: str) -> Path:
        return self._root / place_of(sha256)


def open_blobs(settings: Settings) -> Blobs:
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if settings.blob_url is None:
        return FileBlobs(settings.data_dir / "blobs")
    url = urlsplit(settings.blob_url)
    if url.scheme == "file" and not url.netloc:
        return FileBlobs(Path(unquote(url.path)).absolute())
    if url.scheme == "s3" and re.fullmatch(r"[\w.-]+", url.netloc) and not (url.query or url.fragment):
        if find_spec("boto3") is None:
            raise SetupError("Blobs on S3 need boto3. Install Weighbridge with its extra: weighbridge[s3]")
        from store.s3 import S3Blobs

        return S3Blobs(url.netloc, unquote(url.path), settings.data_dir / "incoming")
    raise SetupError(
        "WEIGHBRIDGE_BLOB_URL must be file:///PATH or s3://BUCKET/PREFIX. "
        "The credentials and endpoint of S3 go in the AWS_* variables."
    )


def place_of(sha256: str) -> str:
    """The same in a folder and in a bucket, so that one can be copied to the other."""
    if not _SHA256.fullmatch(sha256):
        raise ValueError(f"Not a SHA-256: {sha256!r}")
    return f"{sha256[:2]}/{sha256}"


def hash_at(place: str) -> str | None:
    sha256 = place[3:]
    return sha256 if _SHA256.fullmatch(sha256) and place == place_of(sha256) else None


def check_writable(folder: Path) -> None:
    with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
        probe.write(b"\0")


def stage(chunks: Iterable[bytes], local: Path) -> StagedBlob:
    """Hashes while writing, so that the content is gone through once."""
    digest = hashlib.sha256()
    with local.open("xb") as stream:
        for chunk in chunks:
            digest.update(chunk)
            stream.write(chunk)
        return StagedBlob(local, digest.hexdigest(), stream.tell())


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
