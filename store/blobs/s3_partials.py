"""Partial blobs in a bucket. Each is a run of objects, named by the offset at which they end.

S3's own multipart uploads would not do: their parts cannot be read, and so not hashed, before they count.
"""

from __future__ import annotations

import errno
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO, TYPE_CHECKING

from store.blobs.base import StagedBlob, stage
from store.blobs.scratch import scratch_folder

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import ObjectTypeDef

_OBJECT_BYTES = 2**26
_CHUNK_BYTES = 2**20


class S3Partials:
    def __init__(
        self,
        clients: tuple[S3Client, S3Client],
        bucket: str,
        prefix: str,
        staging: Path,
        as_os_errors: Callable[..., AbstractContextManager[None]],
    ) -> None:
        self._client, self._quick_client = clients
        self._bucket, self._prefix, self._staging, self._as_os_errors = bucket, prefix, staging, as_os_errors

    def create(self, name: str) -> None:
        """A bucket has no folders to make."""

    def received(self, name: str, at_least: int = 0) -> int:
        """Each object begins where an earlier one ends, so only the last need be listed."""
        after = self._key(name, max(at_least - 1, 0))
        ends = [_end(item) for item in self._objects(f"{name}/", after)]
        return max(ends) if ends else self.received(name) if at_least else 0

    def append(self, name: str, offset: int, chunks: Iterable[bytes]) -> None:
        with tempfile.TemporaryFile(dir=self._staging) as spool:
            pending = iter(chunks)
            while True:
                try:
                    chunk = next(pending, None)
                except Exception:
                    self._store(name, offset, spool)
                    raise
                if chunk is None:
                    self._store(name, offset, spool)
                    return
                if spool.tell() >= _OBJECT_BYTES:
                    offset = self._store(name, offset, spool)
                spool.write(chunk)

    def _store(self, name: str, offset: int, spool: IO[bytes]) -> int:
        """Empties the spool, which begins at `offset`, and gives the offset of its end."""
        end, start = offset + spool.tell(), self.received(name, offset)
        if offset <= start < end:
            spool.seek(start - offset)
            with self._as_os_errors():
                self._client.put_object(Bucket=self._bucket, Key=self._key(name, end), Body=spool)
        spool.seek(0)
        spool.truncate()
        return end

    @contextmanager
    def staged(self, name: str) -> Iterator[StagedBlob]:
        with scratch_folder(self._staging) as folder:
            yield stage(self._content(name), folder / "blob")

    def _content(self, name: str) -> Iterator[bytes]:
        """Objects that two senders stored at the same moment may overlap."""
        position = 0
        for item in list(self._objects(f"{name}/")):
            key, wanted = item["Key"], _end(item) - position
            if wanted > item["Size"]:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self._key(name, position))
            with self._as_os_errors(key):
                reply = self._client.get_object(Bucket=self._bucket, Key=key, Range=f"bytes=-{wanted}")
                yield from reply["Body"].iter_chunks(_CHUNK_BYTES)
            position += wanted

    def delete(self, name: str) -> None:
        for item in list(self._objects(f"{name}/")):
            with self._as_os_errors():
                self._quick_client.delete_object(Bucket=self._bucket, Key=item["Key"])

    def idle(self, since: datetime) -> Iterator[str]:
        written: dict[str, datetime] = {}
        for item in self._objects(""):
            name = item["Key"].removeprefix(self._prefix).partition("/")[0]
            written[name] = max(item["LastModified"], written.get(name, item["LastModified"]))
        return (name for name, time in written.items() if time < since)

    def _key(self, name: str, end: int) -> str:
        return f"{self._prefix}{name}/{end:019}"

    def _objects(self, under: str, after: str | None = None) -> Iterator[ObjectTypeDef]:
        pages, prefix = self._quick_client.get_paginator("list_objects_v2"), self._prefix + under
        with self._as_os_errors():
            for page in pages.paginate(Bucket=self._bucket, Prefix=prefix, StartAfter=after or prefix):
                yield from page.get("Contents", ())


def _end(item: ObjectTypeDef) -> int:
    return int(item["Key"].rpartition("/")[2])
