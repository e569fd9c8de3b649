"""Blobs in an S3 bucket. boto3 finds the credentials, region and endpoint in its usual places."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.response import StreamingBody
from s3transfer.exceptions import RetriesExceededError

from store.blobs.background import in_background
from store.blobs.base import (
    BlobStatus,
    KeptBlob,
    Partials,
    StagedBlob,
    StorageRefused,
    StorageUnavailable,
    check_writable,
    hash_at,
    place_of,
)
from store.blobs.s3_partials import S3Partials
from store.blobs.scratch import remove_abandoned, scratch_folder
from store.errors import SetupError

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
# For whatever a request waits on. Three attempts and the pauses between them take at most 18 seconds.
_QUICK_CLIENT = _CLIENT.merge(Config(read_timeout=5))
_PROBE_SECONDS = 2
_TRANSFER = TransferConfig(
    multipart_threshold=PART_BYTES,
    multipart_chunksize=PART_BYTES,
    max_concurrency=4,
    preferred_transfer_client="classic",
)
# A reply to HEAD has no body, so its code is the bare status.
_ABSENT = ("404", "NoSuchKey", "NoSuchUpload")
# These come with status 400 or 404.
_REFUSED = ("ExpiredToken", "InvalidToken", "NoSuchBucket", "KMS.DisabledException", "KMS.NotFoundException")


class S3Blobs:
    def __init__(self, bucket: str, prefix: str, staging: Path) -> None:
        self._bucket = bucket
        self._prefix = "".join(f"{step}/" for step in prefix.split("/") if step)
        self._url = f"s3://{bucket}/{self._prefix}"
        self._has_written = False
        self.staging = staging
        self.staging.mkdir(parents=True, exist_ok=True)
        _unset_empty_variables()
        try:
            session = boto3.Session()
            self._client = session.client("s3", config=_CLIENT)
            self._quick_client = session.client("s3", config=_QUICK_CLIENT)
        except (BotoCoreError, ValueError) as error:
            raise SetupError(f"Cannot use {self._url}: {error}") from None
        self.partials: Partials = S3Partials(
            (self._client, self._quick_client), bucket, f"{self._prefix}partial/", staging, self._as_os_errors
        )

    def receiving(self) -> AbstractContextManager[Path]:
        return scratch_folder(self.staging)

    def put(self, blob: StagedBlob, intact_stamp: str | None = None) -> str:
        key = self._key(blob.sha256)
        if (stored := self.status(blob.sha256)) and stored.stamp == intact_stamp:
            return stored.stamp

        def upload() -> None:
            with self._as_os_errors():
                self._client.upload_file(str(blob.local), self._bucket, key, Config=_TRANSFER)

        # A server may rightly take minutes to join the parts. One that is frozen answers nothing else either.
        uploading = in_background("s3-upload", upload)
        while not wait([uploading], _PROBE_SECONDS).done:
            self.status(blob.sha256)
        uploading.result()
        return self._status(key).stamp

    def status(self, sha256: str) -> BlobStatus | None:
        try:
            return self._status(self._key(sha256))
        except FileNotFoundError:
            return None

    def exists(self, sha256: str) -> bool:
        return self.status(sha256) is not None

    def open(self, sha256: str) -> BinaryIO:
        key = self._key(sha256)

        def fetch(start: int) -> StreamingBody:
            reply = self._quick_client.get_object(Bucket=self._bucket, Key=key, Range=f"bytes={start}-")
            return reply["Body"]

        reader = _Reader(self._status(key).bytes, fetch, lambda: self._as_os_errors(key))
        return io.BufferedReader(reader, 2**18)

    def local(self, sha256: str, scratch: Path, progress: Callable[[], None] = lambda: None) -> Path:
        key, path = self._key(sha256), scratch / sha256
        with path.open("wb") as stream, self._as_os_errors(key):
            writer = cast(BinaryIO, _Writer(stream, progress))
            self._client.download_fileobj(self._bucket, key, writer, Config=_TRANSFER)
        return path

    def delete(self, sha256: str) -> bool:
        key = self._key(sha256)
        with suppress(FileNotFoundError), self._as_os_errors(key):
            reply = self._client.delete_object(Bucket=self._bucket, Key=key)
            return reply["ResponseMetadata"]["RetryAttempts"] == 0
        return False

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
            self._quick_client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)
            if not self._has_written:
                key = f"{self._prefix}write-check"
                self._quick_client.put_object(Bucket=self._bucket, Key=key, Body=b"")
                self._quick_client.delete_object(Bucket=self._bucket, Key=key)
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

    def _status(self, key: str) -> BlobStatus:
        with self._as_os_errors(key):
            head = self._quick_client.head_object(Bucket=self._bucket, Key=key)
        return BlobStatus(head["ContentLength"], head["ETag"])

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
            message = f"Cannot use {self._url}: {error}"
            if refusal := _refusal(error):
                raise StorageRefused(message, refusal) from error
            raise StorageUnavailable(message) from error


def _refusal(error: Exception) -> str | None:
    """The code of an error that waiting does not cure."""
    if isinstance(error, NoCredentialsError):
        return "NoCredentials"
    if not isinstance(error, ClientError):
        return None
    code = error.response.get("Error", {}).get("Code", "")
    if code == "403":
        return "AccessDenied"
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    # A HEAD with an expired token gets a bare 400.
    return code if status in (401, 403) or code in ("400", *_REFUSED) else None


def _unset_empty_variables() -> None:
    """Compose passes on `NAME=` from .env. boto3 takes the empty value as given, and cannot use it."""
    for name in [name for name, value in os.environ.items() if name.startswith("AWS_") and not value]:
        del os.environ[name]


class _Writer:
    """It cannot seek, so boto3 hands it the parts in order."""

    def __init__(self, stream: BinaryIO, progress: Callable[[], None]) -> None:
        self._stream, self._progress = stream, progress

    def write(self, data: bytes) -> int:
        self._progress()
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
            self._close_body()
            self._position = position
        return position

    def readinto(self, buffer: WriteableBuffer) -> int:
        if self._position >= self._size:
            return 0
        view = memoryview(buffer).cast("B")
        with self._as_os_errors():
            data = b""
            if self._body is not None:
                # A long download outlives a connection that stalls or breaks.
                with suppress(BotoCoreError):
                    data = self._body.read(len(view))
            if not data:
                self._close_body()
                self._body = self._fetch(self._position)
                data = self._body.read(len(view))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._close_body()
        super().close()

    def _close_body(self) -> None:
        if self._body is not None:
            self._body.close()
            self._body = None
