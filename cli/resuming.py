"""Sends a large file in parts, and goes on from what the server has after an interruption."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

import click
import httpx

from audit.exports.plain import printable
from audit.phrases import size_text
from cli.client import Outage, Refused, Server, reason_of
from cli.local_files import sha256_of
from cli.options import NoVerdict

MIN_BYTES = 2**24
"""A smaller file is sent in one request."""

_PARTS = 32
"""A proxy that buffers requests passes on nothing of the part that was cut, so no part is a large share."""
_MIN_PART_BYTES, _MAX_PART_BYTES = 2**20, 2**26
_ATTEMPTS = 2
_FINISH_SECONDS = 25
_LOST = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)
# A server of an earlier release, a proxy that refuses the method, or a token at its limit.
_UNAVAILABLE = (
    HTTPStatus.NOT_FOUND,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.METHOD_NOT_ALLOWED,
    HTTPStatus.NOT_IMPLEMENTED,
    HTTPStatus.CONFLICT,
)


def has_blob(server: Server, sha256: str) -> bool:
    return server.request("HEAD", f"blobs/{sha256}", allow=404).is_success


def body_headers(size: int) -> dict[str, str]:
    return {"Content-Length": str(size), "Content-Type": "application/octet-stream"}


def _check_seconds(size: int) -> float:
    """How long the server may take to check and store a file."""
    return 600 + 60 * size / 2**28


class PartSender:
    """`read` gives the file's bytes from one offset to another."""

    def __init__(
        self, server: Server, path: str, sha256: str, size: int, read: Callable[[int, int], Iterator[bytes]]
    ) -> None:
        self._server, self._path, self._sha256, self._size, self._read = server, path, sha256, size, read
        self._route = f"blobs/{sha256}/partial"
        self._part_bytes = min(max(math.ceil(size / _PARTS), _MIN_PART_BYTES), _MAX_PART_BYTES)
        self._announced = 0
        self.skipped = size
        """The first bytes, which this sender never had to send."""

    def send(self) -> bool:
        """False if the file has to be sent in one request instead."""
        for _ in range(_ATTEMPTS):
            try:
                position = self._position()
            except Refused as refusal:
                if refusal.status in _UNAVAILABLE:
                    return False
                raise
            try:
                if self._send_from(position):
                    self._finish()
                return True
            except Refused as refusal:
                if refusal.status not in (*_LOST, *_UNAVAILABLE):
                    raise
                # Another sender with this token may have finished it.
                if has_blob(self._server, self._sha256):
                    return True
                with suppress(Refused):
                    self._server.request("DELETE", self._route)
                if refusal.status in _LOST and sha256_of(self._read(0, self._size)) != self._sha256:
                    raise Refused(f"{self._path} changed while it was being read.", refusal.status) from None
                click.echo(printable(f"{refusal.message} Sending {self._path} from its start."), err=True)
        return False

    def _position(self) -> int:
        position = self._received(self._server.request("PUT", self._route, json={"bytes": self._size}))
        if position not in (0, self._announced):
            self._announced = position
            where = f"{size_text(position)} of {size_text(self._size)}"
            click.echo(printable(f"Resuming {self._path} at {where}."), err=True)
        return position

    def _send_from(self, position: int) -> bool:
        """False if the server turned out to have the blob."""
        outage = Outage()
        while position < self._size:
            self.skipped = min(self.skipped, position)
            start, end = position, min(position + self._part_bytes, self._size)
            part: dict[str, Any] = {"params": {"offset": start}, "headers": body_headers(end - start)}
            body = partial(self._read, start, end)
            # 400 is the server's answer to a body that a proxy cut short.
            reply = self._server.attempt(outage, "PATCH", self._route, body=body, allow=400, **part)
            if reply and reply.is_success:
                if (position := self._received(reply)) < end:
                    raise Refused("The server did not keep a part.", HTTPStatus.CONFLICT)
            elif has_blob(self._server, self._sha256):
                return False
            else:
                position = self._position()
            if position < start:
                raise Refused("The server has lost the earlier parts.", HTTPStatus.CONFLICT)
            if position > start:
                outage = Outage()
            elif reply:
                raise Refused(f"A part of {self._path} was refused. {reason_of(reply)}", reply.status_code)
            else:
                self._part_bytes = max(self._part_bytes // 2, _MIN_PART_BYTES)
        return True

    def _finish(self) -> None:
        """202 does not end an outage: after each failure the server begins its check again."""
        outage, deadline = Outage(), time.monotonic() + _check_seconds(self._size)
        route = f"{self._route}/finish?wait={_FINISH_SECONDS}"
        while True:
            asked = time.monotonic()
            if (reply := self._server.attempt(outage, "POST", route)) is None:
                continue
            if reply.status_code != HTTPStatus.ACCEPTED:
                return
            if time.monotonic() > deadline:
                raise NoVerdict(f"The server is still checking {self._path}. Run the upload again later.")
            # A busy server answers at once instead of waiting.
            time.sleep(max(asked + 1 - time.monotonic(), 0))

    def _received(self, reply: httpx.Response) -> int:
        received = self._server.json_of(reply).get("received")
        if type(received) is not int or not 0 <= received <= self._size:
            raise NoVerdict(f"The server does not say how much of {self._path} it has.")
        return received
