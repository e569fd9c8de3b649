"""One HTTP POST to an endpoint that is not trusted: a checked address, one deadline, no redirect."""

import http.client
import socket
import ssl
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit, urlunsplit

from store.settings import Network
from workers.addresses import Address, permitted, resolve

MAX_REPLY_BYTES = 2048


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    retry_after: str | None
    text: str


def post(
    url: str, headers: Mapping[str, str], body: bytes, allowed: Sequence[Network], seconds: float
) -> Reply:
    """Raises AddressRefused or OSError. The name is resolved once, so it cannot change after the check."""
    deadline = time.monotonic() + seconds
    parts = urlsplit(url)
    secure = parts.scheme == "https"
    host, port = parts.hostname or "", parts.port or (443 if secure else 80)
    addresses = permitted(host, resolve(host, port), allowed)
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(_connect(addresses, port, deadline))
            stack.enter_context(_cut_off_at(deadline, stream))
            if secure:
                stream = stack.enter_context(_tls().wrap_socket(stream, server_hostname=host))
            connection = http.client.HTTPConnection(host, port)
            connection.sock = stream
            target = urlunsplit(("", "", parts.path or "/", parts.query, ""))
            connection.request("POST", target, body, {**headers, "Host": parts.netloc, "Connection": "close"})
            response = stack.enter_context(connection.getresponse())
            # Headers that were cut off read as if they had ended.
            if time.monotonic() >= deadline:
                raise TimeoutError
            return Reply(response.status, response.headers.get("Retry-After"), _beginning(response))
    except (OSError, http.client.HTTPException) as error:
        if time.monotonic() >= deadline:
            raise TimeoutError(f"No answer within {seconds:g} seconds") from None
        if isinstance(error, OSError):
            raise
        raise ConnectionError(f"The answer is not valid HTTP ({type(error).__name__})") from None


def _connect(addresses: Sequence[Address], port: int, deadline: float) -> socket.socket:
    share = max(deadline - time.monotonic(), 0.001) / len(addresses)
    for address in addresses[:-1]:
        with suppress(OSError):
            return socket.create_connection((str(address), port), share)
    return socket.create_connection((str(addresses[-1]), port), share)


@contextmanager
def _cut_off_at(deadline: float, stream: socket.socket) -> Iterator[None]:
    """A socket's own timeout starts afresh with each byte, so an endpoint could drip for ever."""
    stream.settimeout(None)
    # TLS takes over the original descriptor.
    with stream.dup() as handle:

        def cut() -> None:
            with suppress(OSError):
                handle.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(deadline - time.monotonic(), cut)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


def _beginning(response: http.client.HTTPResponse) -> str:
    try:
        return response.read(MAX_REPLY_BYTES).decode(errors="replace")
    except (OSError, ValueError, http.client.HTTPException):
        return ""


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
