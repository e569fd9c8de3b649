"""Brings each file of a pull into the staging folder, whole and with the right hash."""

import errno
import hashlib
import os
import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from audit.phrases import size_text
from cli.client import Server
from cli.local_files import CHUNK_BYTES
from cli.options import NoVerdict
from cli.progress import ProgressMeter
from cli.pulling.listing import File
from cli.pulling.staging import Staging


def _size(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0


class Download:
    def __init__(self, server: Server, audit_id: int, staging: Staging) -> None:
        self._server, self._route, self._staging = server, f"audits/{audit_id}/files", staging
        self.received_bytes = 0

    def _complete(self, file: File, part: Path, progress: Callable[[int], None]) -> bool:
        """Appends what the part lacks, and tells whether it then has the right hash."""
        digest = hashlib.sha256()
        with part.open("a+b") as stream:
            stream.seek(0)
            while chunk := stream.read(CHUNK_BYTES):
                digest.update(chunk)
                progress(stream.tell())
            for chunk in self._server.download(
                f"{self._route}/{quote(file.path)}", stream.tell(), file.bytes
            ):
                stream.write(chunk)
                digest.update(chunk)
                self.received_bytes += len(chunk)
                progress(stream.tell())
            stream.flush()
            os.fsync(stream.fileno())
        return digest.hexdigest() == file.sha256

    def _fetch(self, file: File, part: Path, progress: Callable[[int], None]) -> None:
        # What an earlier run left may be damaged, so the server gets one chance from the first byte.
        for _ in range(2 if _size(part) else 1):
            if self._complete(file, part, progress):
                return
            part.unlink()
        raise NoVerdict(f"{file.path} arrived with another SHA-256 than was audited. Nothing was replaced.")

    def _require_space(self, needed: int) -> None:
        # Some mounted object stores report a size of zero.
        if (disk := shutil.disk_usage(self._staging.parts)).total and disk.free < needed:
            raise NoVerdict(
                f"The pull needs {size_text(needed)} more, and the disk of {self._staging.parts.parent} has "
                f"{size_text(disk.free)} free. Nothing was replaced."
            )

    def fetch_all(self, files: Sequence[File], on_disk: Mapping[str, Path]) -> dict[str, Path]:
        """The whole part of each file, by path. Content that is `on_disk`, by its hash, is copied."""
        parts, copies, sources = {}, Counter[str](), dict(on_disk)
        for file in files:
            copies[file.sha256] += 1
            parts[file.path] = self._staging.parts / f"{file.sha256}-{copies[file.sha256]}"
        self._staging.keep_parts(part.name for part in parts.values())
        done, total = 0, sum(file.bytes for file in files)
        self._require_space(total - sum(map(_size, parts.values())))

        def progress(position: int) -> None:
            meter(done + position, total)

        with ProgressMeter("Pulling") as meter:
            for file in files:
                try:
                    if file.sha256 in sources:
                        shutil.copyfile(sources[file.sha256], parts[file.path])
                    self._fetch(file, parts[file.path], progress)
                except OSError as error:
                    if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                        raise
                    raise NoVerdict(
                        f"{file.path} could not be written: {error.strerror}. Nothing was replaced. "
                        "Make room and pull again, which continues the download."
                    ) from None
                sources[file.sha256] = parts[file.path]
                done += file.bytes
        return parts
