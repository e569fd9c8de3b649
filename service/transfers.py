"""Limits the uploads and downloads under way. Each keeps a thread for as long as its client likes."""

import io
import socket
import threading
from contextlib import ExitStack
from typing import IO, Any

from flask import Flask, Response, g, request
from gunicorn.http.body import LengthReader  # type: ignore[import-untyped]
from gunicorn.http.errors import ParseException  # type: ignore[import-untyped]
from werkzeug.exceptions import BadRequest, RequestTimeout, ServiceUnavailable

from service.connections import REPLY_BUFFER_BYTES

MAX_UPLOADS = 96
MAX_DOWNLOADS = 64
MAX_ANONYMOUS = 8
"""Counted apart, so that clients with no token cannot keep the others out."""
MAX_TRANSFERS = MAX_UPLOADS + MAX_DOWNLOADS + MAX_ANONYMOUS
_SLOTS = "weighbridge.slots"


class _Limit:
    def __init__(self, count: int, what: str) -> None:
        self._free = threading.Semaphore(count)
        self._refusal = f"The service is at its limit of {count} {what} at once. Try again."

    def take_slot(self) -> None:
        """It is held until the reply is written, or the request starts to wait."""
        if not self._free.acquire(blocking=False):
            raise ServiceUnavailable(self._refusal, retry_after=5)
        request.environ[_SLOTS].callback(self._free.release)


class _SocketBody(io.RawIOBase):
    """A body of known length, straight from the socket. gunicorn's reader copies each byte many times."""

    def __init__(self, reader: LengthReader, client: socket.socket) -> None:
        self._client, self._left = client, reader.length
        self._read_ahead = io.BytesIO(reader.unreader.take_buffered())

    def readinto(self, buffer: Any, /) -> int:
        view = memoryview(buffer)[: self._left]
        done = self._read_ahead.readinto(view)
        while done < len(view) and (count := self._client.recv_into(view[done:])):
            done += count
        self._left -= done
        return done


class _StreamedBody(io.RawIOBase):
    """Takes its place at the first read, so that a refusal that needs no body comes before a 503."""

    def __init__(self, source: IO[bytes] | _SocketBody, uploads: _Limit, anonymous: _Limit) -> None:
        self._source, self._uploads, self._anonymous = source, uploads, anonymous
        self._has_slot = False

    def read(self, size: int = -1, /) -> bytes:
        if not self._has_slot:
            (self._uploads if "caller" in g else self._anonymous).take_slot()
            self._has_slot = True
        try:
            return self._source.read(size) or b""
        except (BlockingIOError, TimeoutError):
            raise RequestTimeout("The upload stalled.") from None
        except (OSError, ParseException):
            raise BadRequest("The upload was interrupted, or its chunked encoding is invalid.") from None

    def readinto(self, buffer: Any, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def limit_transfers(app: Flask) -> None:
    """For an application that runs in `connections.Worker`, with `release_slots` as `post_request`."""
    uploads, downloads = _Limit(MAX_UPLOADS, "uploads"), _Limit(MAX_DOWNLOADS, "downloads")
    anonymous = _Limit(MAX_ANONYMOUS, "large transfers without a token")
    inner = app.wsgi_app

    def with_slots(environ: dict[str, Any], start_response: Any) -> Any:
        environ[_SLOTS] = ExitStack()
        if environ["gunicorn.socket"].streams_body:
            source = environ["wsgi.input"]
            if isinstance(source.reader, LengthReader):
                source = _SocketBody(source.reader, environ["gunicorn.socket"])
            environ["wsgi.input"] = _StreamedBody(source, uploads, anonymous)
        return inner(environ, start_response)

    def admit_download(response: Response) -> Response:
        has_body = request.method != "HEAD" and response.status_code in (200, 206)
        is_small = response.content_length is not None and response.content_length <= REPLY_BUFFER_BYTES
        if has_body and response.is_streamed and not is_small:
            try:
                (downloads if "caller" in g else anonymous).take_slot()
            except ServiceUnavailable as refusal:
                response.close()
                return app.make_response(app.handle_user_exception(refusal))
        return response

    app.wsgi_app = with_slots  # type: ignore[method-assign]
    # Flask runs the last of these first, so a refusal gets the usual headers and its line in the log.
    app.after_request(admit_download)


def release_slots(environ: dict[str, Any]) -> None:
    if slots := environ.get(_SLOTS):
        slots.close()
