"""A gunicorn worker in which a slow client costs a socket, and not a thread.

gunicorn's own gives a connection a thread from its first byte to its last, and waits on its main thread for
clients to close. Here the main thread's poller collects each request, sends what the client was too slow to
take of the reply, and closes. Only large bodies and downloads keep a thread, and transfers.py limits those.
"""

import errno
import json
import re
import selectors
import socket
import struct
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any

from gunicorn.http import RequestParser  # type: ignore[import-untyped]
from gunicorn.http.errors import NoMoreData  # type: ignore[import-untyped]
from gunicorn.workers.gthread import ThreadWorker  # type: ignore[import-untyped]

from service.problems import MEDIA_TYPE, Problem

SMALL_BODY_BYTES = 2**16
MAX_HEAD_BYTES = 2**16
REPLY_BUFFER_BYTES = 2**21
"""A reply of this size, or one that is written in one piece, never makes its thread wait."""
_MAX_UNSENT_BYTES = 2**28
_LINGER_SECONDS = 2
_SWEEP_SECONDS = 0.25


class ClientSocket(socket.socket):
    """`sendall` keeps what the client cannot take yet."""

    def __init__(self, accepted: socket.socket) -> None:
        super().__init__(fileno=accepted.detach())
        self.unsent = bytearray()
        self.received = bytearray()
        self.request_bytes: int | None = None
        """How much of the next request to collect, known once its head is here."""
        self.streams_body = False
        """The request's body is not collected: its thread reads it from the client."""
        self.needs_reset = False
        """Its reply was aborted, and a normal close would pass for the end of that reply."""

    def sendall(self, data: Any, flags: int = 0, /) -> None:
        try:
            while len(self.unsent) > REPLY_BUFFER_BYTES:
                del self.unsent[: self.send(self.unsent)]
        except BlockingIOError:
            self.unsent.clear()
            raise BrokenPipeError(errno.EPIPE, "The client stalled") from None
        self.unsent += data
        self.send_what_fits()

    def send_what_fits(self) -> None:
        timeout = self.gettimeout()
        self.setblocking(False)
        try:
            with suppress(BlockingIOError):
                del self.unsent[: self.send(self.unsent)]
        finally:
            self.settimeout(timeout)


@dataclass(slots=True)
class _Parked:
    deadline: float
    is_idle: bool


class Worker(ThreadWorker):  # type: ignore[misc]
    """Its connections are gunicorn's `TConn`. Each is either with a thread or parked on the poller."""

    def init_process(self) -> None:
        self._client_seconds: int = self.app.client_seconds
        # Those that have been silent longest come first.
        self._parked: dict[Any, _Parked] = {}
        self._next_sweep = 0.0
        # Requests that wait for a database or a disk can take every other thread.
        self._liveness_pool = ThreadPoolExecutor(1)
        root = re.escape(self.app.root_path.encode())
        self._liveness_request = re.compile(rb"(GET|HEAD) (%b)?/healthz[ ?]" % root)
        super().init_process()

    def enqueue_req(self, conn: Any) -> None:
        """gunicorn calls this with each connection that it accepts."""
        conn.sock = ClientSocket(conn.sock)
        conn.init()
        self._step(self._receive, conn)

    def finish_request(self, conn: Any, fs: Future[bool]) -> None:
        """gunicorn calls this on the main thread, when a request's thread is done."""
        if conn.sock.needs_reset:
            self._step(self._reset, conn)
            return
        keep_alive = not fs.cancelled() and not fs.exception() and fs.result()
        self._step(partial(self._send, keep_alive=keep_alive), conn)

    def murder_pending(self) -> None:
        """gunicorn calls this after each round of events. At the limit, it would accept no connection."""
        while self._parked and self.nr_conns >= self.worker_connections:
            self._close(next(iter(self._parked)))
        if (now := time.monotonic()) < self._next_sweep:
            return
        self._next_sweep, unsent = now + _SWEEP_SECONDS, 0
        for conn, parked in reversed(list(self._parked.items())):
            if parked.is_idle and not self.alive:
                # The client may be sending its next request already.
                parked.deadline = min(parked.deadline, now + _LINGER_SECONDS)
            if conn.sock.unsent and unsent > _MAX_UNSENT_BYTES:
                self._close(conn)
            elif now < parked.deadline:
                unsent += len(conn.sock.unsent)
            elif conn.sock.received:
                self._step(partial(self._refuse, status=408, detail="The request stalled."), conn)
            else:
                self._close(conn)

    def _step(self, step: Callable[[Any], None], conn: Any) -> None:
        """Each step ends by parking the connection, closing it, or giving it a thread."""
        self._unpark(conn)
        try:
            conn.sock.setblocking(False)
            step(conn)
        except OSError:
            self._close(conn)

    def _receive(self, conn: Any) -> None:
        client, data = conn.sock, b""
        with suppress(BlockingIOError):
            if not (data := client.recv(SMALL_BODY_BYTES)):
                if client.request_bytes is None:
                    self._close(conn)
                else:
                    # The application says how much of the body is missing.
                    self._dispatch(conn)
                return
        self._collect(conn, data, self._client_seconds)

    def _collect(self, conn: Any, data: bytes, seconds: float) -> None:
        client = conn.sock
        client.received += data
        if client.request_bytes is None and b"\n" in data:
            self._read_head(conn)
        if client.request_bytes is not None and len(client.received) >= client.request_bytes:
            self._dispatch(conn)
        elif client.request_bytes is None and len(client.received) > MAX_HEAD_BYTES:
            self._refuse(conn, 431, f"The headers are larger than the limit of {MAX_HEAD_BYTES:,} bytes.")
        elif client.received:
            self._park(conn, self._receive, self._client_seconds)
        else:
            self._park(conn, self._receive, seconds, is_idle=True)

    def _read_head(self, conn: Any) -> None:
        """With the parser that the thread will use, so that the two agree on where the request ends."""
        client = conn.sock
        parser = RequestParser(self.cfg, [bytes(client.received)], conn.client)
        try:
            headers: Mapping[str, str] = dict(next(parser).headers)
            length = int(headers.get("CONTENT-LENGTH", 0))
        except (NoMoreData, StopIteration):
            return
        except Exception:
            # The thread meets the same error, and answers it.
            headers, length = {}, 0
        client.streams_body = (
            "TRANSFER-ENCODING" in headers
            or length >= SMALL_BODY_BYTES
            or (length > 0 and "EXPECT" in headers)
        )
        head_bytes = len(client.received) - len(parser.unreader.take_buffered())
        client.request_bytes = head_bytes + (0 if client.streams_body else length)

    def _dispatch(self, conn: Any) -> None:
        client = conn.sock
        is_liveness = self._liveness_request.match(client.received)
        pool = self._liveness_pool if is_liveness and not client.streams_body else self.tpool
        conn.parser.unreader.unread(bytes(client.received))
        client.received, client.request_bytes = bytearray(), None
        future = pool.submit(self.handle, conn)
        future.add_done_callback(partial(self.method_queue.defer, self.finish_request, conn))

    def handle_request(self, req: Any, conn: Any) -> Any:
        if conn.sock.streams_body:
            # A refusal leaves the body unread, and gunicorn would wait for it to keep the connection.
            req.force_close()
        try:
            return super().handle_request(req, conn)
        except BrokenPipeError:
            # HTTP/1.0, which proxies often speak, has no last chunk whose absence would show.
            conn.sock.needs_reset = req.version < (1, 1)
            raise

    def _reset(self, conn: Any) -> None:
        conn.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._close(conn)

    def _refuse(self, conn: Any, status: int, detail: str) -> None:
        title = HTTPStatus(status).phrase
        body = json.dumps(Problem(title=title, status=status, detail=detail).model_dump(exclude={"errors"}))
        head = f"Content-Type: {MEDIA_TYPE}\r\nContent-Length: {len(body)}\r\nConnection: close"
        conn.sock.received.clear()
        conn.sock.unsent += f"HTTP/1.1 {status} {title}\r\n{head}\r\n\r\n{body}".encode()
        self._send(conn, keep_alive=False)

    def _send(self, conn: Any, keep_alive: bool) -> None:
        client = conn.sock
        if client.unsent:
            client.send_what_fits()
        if client.unsent:
            self._park(conn, partial(self._send, keep_alive=keep_alive), self._client_seconds)
        elif keep_alive:
            self._collect(conn, conn.parser.unreader.take_buffered(), self.cfg.keepalive)
        else:
            client.shutdown(socket.SHUT_WR)
            self._linger(conn, time.monotonic() + _LINGER_SECONDS)

    def _linger(self, conn: Any, deadline: float) -> None:
        """Closing with data unread would reset the connection, and the client could lose the reply."""
        with suppress(BlockingIOError):
            if not conn.sock.recv(SMALL_BODY_BYTES):
                self._close(conn)
                return
        self._park(conn, partial(self._linger, deadline=deadline), deadline - time.monotonic())

    def _park(self, conn: Any, step: Callable[[Any], None], seconds: float, *, is_idle: bool = False) -> None:
        event = selectors.EVENT_WRITE if conn.sock.unsent else selectors.EVENT_READ
        self.poller.register(conn.sock, event, lambda _socket: self._step(step, conn))
        self._parked[conn] = _Parked(time.monotonic() + seconds, is_idle)

    def _unpark(self, conn: Any) -> None:
        if self._parked.pop(conn, None):
            self.poller.unregister(conn.sock)

    def _close(self, conn: Any) -> None:
        self._unpark(conn)
        self.nr_conns -= 1
        conn.close()
