"""Writes an upload to disk, and hashes and syncs it meanwhile, so that neither waits for the other."""

import hashlib
import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO, Self

_SYNC_BYTES = 2**23
_BYTES_FOR_A_THREAD = 2**16
"""Less is hashed sooner than it is handed over, and an upload may have thousands of small files."""


class Writer:
    """For a stream with no buffer. The end of the content is not synced: that is left to whoever keeps it."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._unsynced = stream, 0
        self._threads = ThreadPoolExecutor(2, "writer")
        self._syncing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown()
        # The system reports a failed write only once, so a later sync would succeed.
        if self._syncing:
            self._syncing.result()

    def write(self, data: bytes | memoryview, digest: "hashlib._Hash | None") -> None:
        hashing = None
        if digest and len(data) >= _BYTES_FOR_A_THREAD:
            hashing = self._threads.submit(digest.update, data)
        elif digest:
            digest.update(data)
        rest = memoryview(data)
        while rest:
            rest = rest[self._stream.write(rest) :]
        if hashing:
            hashing.result()
        self._unsynced += len(data)
        if self._unsynced >= _SYNC_BYTES and (self._syncing is None or self._syncing.done()):
            if self._syncing:
                self._syncing.result()
            self._syncing, self._unsynced = self._threads.submit(os.fsync, self._stream.fileno()), 0
