"""Where uploaded content is kept, named by its SHA-256."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol
from urllib.parse import unquote, urlsplit

from store.errors import SetupError
from store.settings import Settings


@dataclass(frozen=True, slots=True)
class StagedBlob:
    """Content that has arrived whole, and is not yet kept."""

    local: Path
    sha256: str
    bytes: int


class Blobs(Protocol):
    """Absent content raises FileNotFoundError; any other trouble is an OSError."""

    staging: Path
    """The local folder under which uploads arrive."""

    def put(self, blob: StagedBlob) -> None:
        """Once this returns, the content survives a crash. The staged file may be gone."""

    def exists(self, sha256: str) -> bool: ...

    def open(self, sha256: str) -> BinaryIO: ...

    def local(self, sha256: str, scratch: Path) -> Path:
        """A file to read the content from. If that takes a copy, it is made in `scratch`."""

    def delete(self, sha256: str) -> None: ...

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

    def local(self, sha256: str, scratch: Path) -> Path:
        return self._path(sha256).resolve(strict=True)

    def delete(self, sha256: str) -> None:
        self._path(sha256).unlink(missing_ok=True)

    def check(self) -> None:
        with tempfile.TemporaryFile(dir=self.staging, buffering=0) as probe:
            probe.write(b"\0")

    def _path(self, sha256: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{64}", sha256):
            raise ValueError(f"Not a SHA-256: {sha256!r}")
        return self._root / sha256[:2] / sha256


def open_blobs(settings: Settings) -> Blobs:
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if settings.blob_url is None:
        return FileBlobs(settings.data_dir / "blobs")
    url = urlsplit(settings.blob_url)
    if url.scheme == "file" and not url.netloc:
        return FileBlobs(Path(unquote(url.path)).absolute())
    raise SetupError("WEIGHBRIDGE_BLOB_URL must be file:///PATH.")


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
