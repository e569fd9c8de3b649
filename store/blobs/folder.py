"""Blobs in a folder, which may be a mount point."""

import filecmp
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from store.blobs.base import (
    BlobStatus,
    KeptBlob,
    Partials,
    StagedBlob,
    StorageUnavailable,
    check_writable,
    hash_at,
    place_of,
    status_from,
)
from store.blobs.folder_partials import FolderPartials
from store.blobs.scratch import remove_abandoned, scratch_folder

MARKER = "weighbridge-blobs"
"""An empty file that tells the blob folder from the bare mount point, which is only an empty folder."""


class FileBlobs:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.staging = root / "incoming"
        self.partials: Partials = FolderPartials(root / "partial", self._mounted)

    def is_marked(self) -> bool:
        return os.access(self.root / MARKER, os.F_OK)

    def mark(self) -> None:
        self.staging.mkdir(parents=True, exist_ok=True)
        (self.root / MARKER).touch()
        _sync(self.root)

    @contextmanager
    def receiving(self) -> Iterator[Path]:
        with self._mounted(), scratch_folder(self.staging) as folder:
            yield folder

    def put(self, blob: StagedBlob, intact_stamp: str | None = None) -> str:
        """Stored content is compared whatever its stamp, since a disk can decay unnoticed."""
        self._require_marker()
        path = self._path(blob.sha256)
        with self._detecting_unmount():
            if not _holds(path, blob):
                _sync(blob.local)
                if not path.parent.exists():
                    path.parent.mkdir(exist_ok=True)
                    _sync(self.root)
                blob.local.chmod(0o444)
                # Another upload may have stored it during the sync, and a worker may be reading that file.
                if not _holds(path, blob):
                    blob.local.replace(path)
            _sync(path.parent)
            return file_status(path).stamp

    def status(self, sha256: str) -> BlobStatus | None:
        with suppress(FileNotFoundError), self._detecting_unmount():
            return file_status(self._path(sha256))
        return None

    def exists(self, sha256: str) -> bool:
        return self.status(sha256) is not None

    def open(self, sha256: str) -> BinaryIO:
        with self._detecting_unmount():
            return self._path(sha256).open("rb")

    def local(self, sha256: str, scratch: Path, progress: Callable[[], None] = lambda: None) -> Path:
        with self._detecting_unmount():
            return self._path(sha256).resolve(strict=True)

    def delete(self, sha256: str) -> bool:
        with suppress(FileNotFoundError), self._detecting_unmount():
            self._path(sha256).unlink()
        return True

    def listing(self) -> Iterator[KeptBlob]:
        self._require_marker()
        for path in self.root.glob("??/*"):
            if hash_at(path.relative_to(self.root).as_posix()):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    yield KeptBlob(path.name, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))

    def remove_unfinished(self, before: datetime) -> None:
        remove_abandoned(self.staging)

    def check(self) -> None:
        self._require_marker()
        self.staging.mkdir(exist_ok=True)
        check_writable(self.staging)

    def _path(self, sha256: str) -> Path:
        return self.root / place_of(sha256)

    def _require_marker(self) -> None:
        if not self.is_marked():
            raise StorageUnavailable(
                f"The blob folder {self.root} does not seem to be mounted: the file {MARKER} is not in "
                f"it. If this is the right folder, run: touch {self.root / MARKER}"
            )

    @contextmanager
    def _mounted(self) -> Iterator[None]:
        self._require_marker()
        with self._detecting_unmount():
            yield

    @contextmanager
    def _detecting_unmount(self) -> Iterator[None]:
        """An error is about one file only if the folder itself is still there."""
        try:
            yield
        except OSError:
            self._require_marker()
            raise


def file_status(path: Path) -> BlobStatus:
    return status_from(path.stat())


def _holds(path: Path, blob: StagedBlob) -> bool:
    """A file that cannot be read is replaced too."""
    try:
        if path.stat().st_size != blob.bytes:
            return False
        return blob.bytes == 0 or filecmp.cmp(path, blob.local, shallow=False)
    except OSError:
        return False


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
