"""Talks to a Weighbridge server, and keeps trying while it is down."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import click
import httpx

from audit.exports.plain import printable
from audit.version import VERSION
from cli.network import certificate_problem, connection_errors, proxy_for, ssl_context_for
from cli.options import NoVerdict

_FIRST_CONTACT_SECONDS = 30
"""A server that has never answered is more likely a wrong address than a restart."""
_MAX_PAUSE_SECONDS = 5.0
_RETRYABLE_STATUSES = (408, 429, 502, 503, 504)
_STATUS_MESSAGES = {
    401: "The token is not valid. Check WEIGHBRIDGE_TOKEN.",
    403: "The token's scope does not allow this.",
}


class Refused(NoVerdict):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def reason_of(response: httpx.Response) -> str:
    if response.is_redirect:
        return f"It redirects to {response.headers.get('Location')}. Use that address instead."
    try:
        return str(response.json()["detail"])
    except (ValueError, KeyError, TypeError):
        return _STATUS_MESSAGES.get(response.status_code, f"{response.reason_phrase}.")


def _between(response: httpx.Response, start: int, end: int) -> Iterator[bytes]:
    """A proxy may ignore Range, and send the file from its first byte."""
    position = start if response.status_code == httpx.codes.PARTIAL_CONTENT else 0
    for chunk in response.iter_raw():
        if wanted := chunk[max(start - position, 0) : max(end - position, 0)]:
            yield wanted
        position += len(chunk)
        # At the exact end the loop goes on, so that the connection is kept for the next file.
        if position > end:
            return


@dataclass(slots=True)
class Outage:
    """A run of attempts that failed."""

    since: float | None = None
    pause: float = 0.25


class Server:
    """A request that fails is retried for `retry_seconds`."""

    def __init__(self, url: str | None, retry_seconds: float) -> None:
        token = os.environ.get("WEIGHBRIDGE_TOKEN", "").strip()
        if not url and not token:
            raise NoVerdict("Set WEIGHBRIDGE_URL and WEIGHBRIDGE_TOKEN to the server's address and a token.")
        if not url:
            raise NoVerdict("Set WEIGHBRIDGE_URL to the server's address.")
        if not token:
            raise NoVerdict("Set WEIGHBRIDGE_TOKEN to a token. The dashboard creates one under Settings.")
        if not token.isascii() or not token.isprintable():
            raise NoVerdict("WEIGHBRIDGE_TOKEN contains characters that are not valid in a token.")
        try:
            base = httpx.URL(url.strip().rstrip("/").removesuffix("/api/v1") + "/api/v1/")
        except httpx.InvalidURL as error:
            raise NoVerdict(f"The server's address is not valid: {error}.") from None
        if base.scheme not in ("http", "https") or not base.host:
            raise NoVerdict("The server's address must start with http:// or https://.")
        self._address = base.netloc.decode()
        if proxy := proxy_for(base):
            self._address += f" (through the proxy {proxy.url.netloc.decode()})"
        self._errors = connection_errors(proxy)
        self._retry_seconds = retry_seconds
        self._has_answered = False
        headers = {"Authorization": f"Bearer {token}", "User-Agent": f"weighbridge/{VERSION}"}
        self._http = httpx.Client(
            base_url=base,
            headers=headers,
            timeout=httpx.Timeout(120, connect=10),
            transport=httpx.HTTPTransport(verify=ssl_context_for(base), proxy=proxy),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def _connection_problem(self, error: Exception) -> str:
        if reason := certificate_problem(error):
            raise NoVerdict(
                f"The certificate of {self._address} is not trusted: {reason}. "
                "To trust a private certificate authority, set SSL_CERT_FILE to its certificate."
            ) from None
        return f"{str(error).rstrip('.') or type(error).__name__}."

    def _status_problem(self, response: httpx.Response) -> str:
        problem = f"HTTP {response.status_code}: {reason_of(response)}"
        if response.status_code not in _RETRYABLE_STATUSES:
            raise Refused(f"{self._address} refused the request. {problem}", response.status_code)
        return problem

    def _pause(self, outage: Outage, problem: str) -> None:
        """Waits until the next attempt, or raises if there is no time left for one."""
        if outage.since is None:
            outage.since = time.monotonic()
            click.echo(printable(f"{self._address}: {problem} Trying again."), err=True)
        retry_seconds = (
            self._retry_seconds if self._has_answered else min(self._retry_seconds, _FIRST_CONTACT_SECONDS)
        )
        left = outage.since + retry_seconds - time.monotonic()
        if left <= 0:
            raise NoVerdict(f"{self._address} could not be reached for {retry_seconds:g} s. {problem}")
        time.sleep(min(outage.pause * random.uniform(0.5, 1), left))
        outage.pause = min(outage.pause * 2, _MAX_PAUSE_SECONDS)

    def attempt(
        self,
        outage: Outage,
        method: str,
        route: str,
        *,
        body: Callable[[], bytes | Iterator[bytes]] | None = None,
        allow: int | None = None,
        **arguments: Any,
    ) -> httpx.Response | None:
        """None, after a pause, if it is worth another. `body` gives the content; `allow` is a good status."""
        try:
            response = self._http.request(method, route, content=body() if body else None, **arguments)
        except self._errors as error:
            problem = self._connection_problem(error)
        else:
            self._has_answered = True
            if response.is_success or response.status_code == allow:
                return response
            problem = self._status_problem(response)
        self._pause(outage, problem)
        return None

    def request(self, method: str, route: str, **arguments: Any) -> httpx.Response:
        """Makes attempts until one succeeds, so the request must be safe to repeat."""
        outage = Outage()
        while (response := self.attempt(outage, method, route, **arguments)) is None:
            pass
        return response

    def download(self, route: str, start: int, size: int) -> Iterator[bytes]:
        """A file's bytes from `start` to `size`, and never more. After a cut it asks for the rest."""
        outage = Outage()
        while start < size:
            headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
            try:
                with self._http.stream("GET", route, headers=headers) as response:
                    if response.is_success:
                        for chunk in _between(response, start, size):
                            yield chunk
                            start, outage = start + len(chunk), Outage()
                        problem = f"The download ended after {start:,} of {size:,} bytes."
                    else:
                        response.read()
                        problem = self._status_problem(response)
            except self._errors as error:
                problem = self._connection_problem(error)
            if start < size:
                self._pause(outage, problem)

    def json(self, method: str, route: str, **arguments: Any) -> Any:
        return self.json_of(self.request(method, route, **arguments))

    def json_of(self, response: httpx.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise NoVerdict(f"{self._address} does not answer like a Weighbridge server.") from None
