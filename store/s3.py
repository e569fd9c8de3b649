"""Blobs in an S3 bucket. boto3 finds the credentials, region and endpoint in its usual places."""

from __future__ import annotations

import errno
import hashlib
import io
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.response import StreamingBody
from s3transfer.exceptions import RetriesExceededError

from store.blobs import KeptBlob, StagedBlob, StorageUnavailable, check_writable, hash_at, place_of
from store.errors import SetupError
from store.scratch import remove_abandoned

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

PART_BYTES = 2**24
"""boto3 makes parts larger where a file would need more than S3's 10,000."""

_CLIENT = Config(
    connect_timeout=5,
    read_timeout=60,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=64,
    tcp_keepalive=True,
)
_TRANSFER = TransferConfig(
    multipart_threshold=PART_BYTES,
    multipart_chunksize=PART_BYTES,
    max_concurrency=4,
    preferred_transfer_client="classic",
)
# A reply to HEAD has no body, so its code is the bare status.
_ABSENT = ("404", "NoSuchKey", "NoSuchUpload")


class S3Blobs:
    def __init__(self, bucket: str, prefix: str, staging: Path) -> None:
        self._bucket = bucket
        self._prefix = "".join(f"{step}/" for step in prefix.split("/") if step)
        self._url = f"s3://{bucket}/{self._prefix}"
        self._has_written = False
        self.staging = staging
        self.staging.mkdir(parents=True, exist_ok=True)
        try:
            self._client = boto3.Session().client("s3", config=_CLIENT)
        except (BotoCoreError, ValueError) as error:
            raise SetupError(f"Cannot use {self._url}: {error}") from None

    def put(self, blob: StagedBlob) -> None:
        key = self._key(blob.sha256)
        with suppress(FileNotFoundError):
            if self._size(key) == blob.bytes:
                return
        with self._as_os_errors():
            self._client.upload_file(str(blob.local), self._bucket, key, Config=_TRANSFER)

    def exists(self, sha256: str) -> bool:
        try:
            self._size(self._key(sha256))
        except FileNotFoundError:
            return False
        return True

    def open(self, sha256: str) -> BinaryIO:
        key = self._key(sha256)

        def fetch(start: int) -> StreamingBody:
            return self._client.get_object(Bucket=self._bucket, Key=key, Range=f"bytes={start}-")["Body"]

        return io.BufferedReader(_Reader(self._size(key), fetch, lambda: self._as_os_errors(key)), 2**18)

    def local(self, sha256: str, scratch: Path, progress: Callable[[], None] = lambda: None) -> Path:
        key, path = self._key(sha256), scratch / sha256
        with path.open("wb") as stream, self._as_os_errors(key):
            writer = _HashingWriter(stream, progress)
            self._client.download_fileobj(self._bucket, key, cast(BinaryIO, writer), Config=_TRANSFER)
        # Damage in the bucket must not be reported as a fault of the model.
        if writer.digest.hexdigest() != sha256:
            raise OSError(errno.EIO, "The stored file no longer has the hash of the upload", key)
        return path

    def delete(self, sha256: str) -> None:
        key = self._key(sha256)
        with suppress(FileNotFoundError), self._as_os_errors(key):
            self._client.delete_object(Bucket=self._bucket, Key=key)

    def listing(self) -> Iterator[KeptBlob]:
        pages = self._client.get_paginator("list_objects_v2")
        with self._as_os_errors():
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix):
                for item in page.get("Contents", ()):
                    if sha256 := hash_at(item["Key"].removeprefix(self._prefix)):
                        yield KeptBlob(sha256, item["Size"], item["LastModified"])

    def remove_unfinished(self, before: datetime) -> None:
        remove_abandoned(self.staging)
        pages = self._client.get_paginator("list_multipart_uploads")
        with self._as_os_errors():
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix):
                for upload in page.get("Uploads", ()):
                    if hash_at(upload["Key"].removeprefix(self._prefix)):
                        self._abort_if_old(upload["Key"], upload["UploadId"], upload.get("Initiated"), before)

    def check(self) -> None:
        """Writes only the first time, since a bucket may keep every version of an object."""
        check_writable(self.staging)
        with self._as_os_errors():
            self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)
            if not self._has_written:
                key = f"{self._prefix}write-check"
                self._client.put_object(Bucket=self._bucket, Key=key, Body=b"")
                self._client.delete_object(Bucket=self._bucket, Key=key)
                self._has_written = True

    def _abort_if_old(self, key: str, upload_id: str, began: datetime | None, before: datetime) -> None:
        with suppress(FileNotFoundError), self._as_os_errors(key):
            # SeaweedFS does not say when an upload began, but does date its parts.
            if began is None:
                parts = self._client.list_parts(Bucket=self._bucket, Key=key, UploadId=upload_id)
                began = min((part["LastModified"] for part in parts.get("Parts", ())), default=before)
            if began < before:
                self._client.abort_multipart_upload(Bucket=self._bucket, Key=key, UploadId=upload_id)

    def _key(self, sha256: str) -> str:
        return self._prefix + place_of(sha256)

    def _size(self, key: str) -> int:
        with self._as_os_errors(key):
            return self._client.head_object(Bucket=self._bucket, Key=key)["ContentLength"]

    @contextmanager
    def _as_os_errors(self, key: str | None = None) -> Iterator[None]:
        """`key` names the object of a request that may find it absent."""
        try:
            yield
        except (ClientError, BotoCoreError, Boto3Error, RetriesExceededError) as error:
            code = error.response.get("Error", {}).get("Code") if isinstance(error, ClientError) else None
            if key and code in _ABSENT:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), key) from None
            if key and code == "InvalidObjectState":
                raise OSError(errno.EIO, "The stored file is archived, and must be restored", key) from None
            raise StorageUnavailable(f"Cannot use {self._url}: {error}") from error


class _HashingWriter:
    """It cannot seek, so boto3 hands it the parts in order."""

    def __init__(self, stream: BinaryIO, progress: Callable[[], None]) -> None:
        self._stream, self._progress = stream, progress
        self.digest = hashlib.sha256()

    def write(self, data: bytes) -> int:
        self._progress()
        self.digest.update(data)
        return self._stream.write(data)


class _Reader(io.RawIOBase):
    """An object as a file: one request for as long as it is read in order, and another after a seek."""

    def __init__(
        self,
        size: int,
        fetch: Callable[[int], StreamingBody],
        as_os_errors: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._size, self._fetch, self._as_os_errors = size, fetch, as_os_errors
        self._position = 0
        self._body: StreamingBody | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        if position != self._position:
            self._hang_up()
            self._position = position
        return position

    def readinto(self, buffer: WriteableBuffer) -> int:
        if self._position >= self._size:
            return 0
        view = memoryview(buffer).cast("B")
        with self._as_os_errors():
            if self._body is None:
                self._body = self._fetch(self._position)
            data = self._body.read(len(view))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _hang_up(self) -> None:
        if self._body is not None:
            self._body.close()
            self._body = None
