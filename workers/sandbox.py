"""Runs a job on untrusted files in a process of its own, within limits of time and memory."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from store.settings import Settings
from weighbridge._launcher import child_command

_START_SECONDS = 120
_POLL_SECONDS = 0.1


class OutOfTime(Exception):
    pass


class OutOfMemory(Exception):
    pass


class Cancelled(Exception):
    pass


class SandboxFailed(Exception):
    """Not known to be caused by the model, so worth another attempt."""


class Installation(TypedDict):
    """What the sandbox has loaded, which need not be what the worker itself has."""

    analyser: str
    libraries: dict[str, str | None]
    failure: str | None


class Sandbox:
    """The worker's end of workers/forkserver.py. Any thread may use it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._server, self._jobs = _start_server()
        self._installation: Installation | None = None
        self.paused_until = 0.0
        """On the monotonic clock. Until then this worker leaves audits to others."""

    def installation(self, cancelled: Callable[[], bool]) -> Installation:
        with self._lock:
            if self._server.poll() is not None:
                self._restart_server()
            if self._installation is None:
                self._installation = self._read_installation(cancelled)
            return self._installation

    def run(
        self,
        job: str,
        files: Mapping[str, Path],
        scratch: Path,
        arguments: Mapping[str, object],
        cancelled: Callable[[], bool],
    ) -> bytes:
        """The result of a job of `forkserver.JOBS` on `files`, which are given by upload path."""
        request = {
            "job": job,
            "files": {path: str(local) for path, local in files.items()},
            "arguments": arguments,
            "scratch": str(scratch),
            "seconds": self._settings.audit_seconds,
            "memory_bytes": self._settings.audit_memory_bytes,
        }
        channel, control_socket = self._fork()
        with channel, control_socket:
            try:
                answer = self._exchange(channel, json.dumps(request).encode(), cancelled)
            finally:
                exit_code = _stop_sandbox(control_socket)
        return _result(answer, exit_code)

    def close(self) -> None:
        with self._lock:
            self._end_server()

    def _end_server(self) -> None:
        self._jobs.close()
        self._server.kill()
        self._server.wait()

    def _restart_server(self) -> None:
        self._end_server()
        self._server, self._jobs = _start_server()
        self._installation = None

    def _read_installation(self, cancelled: Callable[[], bool]) -> Installation:
        line, deadline = b"", time.monotonic() + _START_SECONDS
        with suppress(ConnectionError, OutOfTime):
            while chunk := _receive(self._jobs, deadline, cancelled):
                if (line := line + chunk).endswith(b"\n"):
                    self._jobs.settimeout(None)
                    installation: Installation = json.loads(line)
                    return installation
        self._restart_server()
        raise SandboxFailed("The sandbox did not start. The worker's log has the cause.")

    def _fork(self) -> tuple[socket.socket, socket.socket]:
        (channel, far_channel), (control_socket, far_control) = socket.socketpair(), socket.socketpair()
        with self._lock, far_channel, far_control:
            descriptors = [far_channel.fileno(), far_control.fileno()]
            try:
                socket.send_fds(self._jobs, [b"j"], descriptors)
            except OSError:
                self._restart_server()
                socket.send_fds(self._jobs, [b"j"], descriptors)
        return channel, control_socket

    def _exchange(self, channel: socket.socket, request: bytes, cancelled: Callable[[], bool]) -> bytearray:
        answer = bytearray()
        with suppress(ConnectionError):
            # The time that the fork server takes to warm up is not the model's.
            try:
                _receive(channel, time.monotonic() + _START_SECONDS, cancelled)
                channel.settimeout(_START_SECONDS)
                channel.sendall(request)
            except (OutOfTime, TimeoutError):
                raise SandboxFailed("The sandbox did not start.") from None
            channel.shutdown(socket.SHUT_WR)
            deadline = time.monotonic() + self._settings.audit_seconds
            while chunk := _receive(channel, deadline, cancelled):
                answer += chunk
                if len(answer) > self._settings.audit_memory_bytes:
                    raise OutOfMemory
        return answer


def _start_server() -> tuple[subprocess.Popen[bytes], socket.socket]:
    jobs, far_jobs = socket.socketpair()
    environment = {
        # The sandbox must load the same libraries as this process.
        "PYTHONPATH": os.pathsep.join(path for path in sys.path if Path(path).is_absolute()),
        "PYTHONUTF8": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    if libraries := os.environ.get("LD_LIBRARY_PATH"):
        environment["LD_LIBRARY_PATH"] = libraries
    with far_jobs:
        server = subprocess.Popen(
            child_command(Path(__file__).with_name("forkserver.py")),
            stdin=far_jobs.fileno(),
            stdout=subprocess.DEVNULL,
            env=environment,
            cwd="/",
            start_new_session=True,
        )
    return server, jobs


def _receive(channel: socket.socket, deadline: float, cancelled: Callable[[], bool]) -> bytes:
    while not cancelled():
        left = deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        channel.settimeout(min(left, _POLL_SECONDS))
        with suppress(TimeoutError):
            return channel.recv(2**18)
    raise Cancelled


def _stop_sandbox(control_socket: socket.socket) -> int | None:
    """Ends the sandbox. Its exit code is unknown if the fork server is gone."""
    try:
        control_socket.settimeout(5)
        control_socket.shutdown(socket.SHUT_WR)
        return int(control_socket.recv(16))
    except (OSError, ValueError):
        return None


def _result(answer: bytearray, exit_code: int | None) -> bytes:
    start = answer.find(b"\n") + 1
    header = json.loads(answer[:start]) if start else {}
    if header.get("length") == len(answer) - start:
        return bytes(memoryview(answer)[start:])
    if "out_of_memory" in header:
        raise OutOfMemory
    if "error" in header:
        raise SandboxFailed(f"The sandbox failed: {header['error']}.")
    if exit_code == -signal.SIGALRM:
        raise OutOfTime
    if exit_code is not None and exit_code < 0:
        raise SandboxFailed(f"The sandbox was ended by signal {-exit_code}.")
    raise SandboxFailed("The sandbox ended without an answer.")
