"""The warm, single-threaded process that forks a sandbox for each job, and what runs in that sandbox.

Standard input is a socket. Once warm, this process writes one line of JSON to it, on what it has loaded.

A job arrives there as two sockets. On the first, the sandbox sends one byte once it runs, and reads a JSON
request. It answers with a line of JSON, which gives an error or the length of the result that follows. The
second is the control socket: when the worker closes it, the sandbox is killed if it still lives, and its exit
code is sent back. Standard input ends when the worker is gone, and this process then ends too.
"""

import gc
import json
import math
import os
import selectors
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from audit.analysis import analyse_upload, warm_up
from audit.diff.uploads import StoredUpload, diff_uploads
from audit.libraries import library_versions
from audit.memory import collect_less_often, is_out_of_memory, limit_memory
from audit.values import tensor_values
from audit.version import ANALYSER
from workers.processes import die_with_parent

_OUT_OF_MEMORY = b'{"out_of_memory": true}\n'
_GRACE_SECONDS = 5


def _analyse(
    files: dict[str, Path], entry: str | None, input_shapes: dict[str, list[int]], hashes: dict[str, str]
) -> bytes:
    shapes = {name: tuple(shape) for name, shape in input_shapes.items()}
    return analyse_upload(files, entry, shapes, hashes).to_bytes()


def _read_values(
    files: dict[str, Path], entry: str | None, name: str, limit: int, part: str | None = None
) -> bytes:
    return json.dumps(tensor_values(files, entry, name, limit, part), allow_nan=False).encode()


def _compare(files: dict[str, Path], before: StoredUpload, after: StoredUpload) -> bytes:
    return json.dumps(diff_uploads(files, before, after), allow_nan=False).encode()


JOBS: dict[str, Callable[..., bytes]] = {"analyse": _analyse, "values": _read_values, "compare": _compare}
"""Each takes `files` and the arguments of its request."""


def main() -> None:
    # systemd signals every process of a service. A sandbox that died of it would use up an attempt.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    collect_less_often()
    jobs = socket.socket(fileno=0)
    with suppress(ConnectionError):
        jobs.sendall(_line(**_load_installation()))
        _serve(jobs)


def _load_installation() -> dict[str, object]:
    libraries = library_versions()
    failure = next((f"{name} cannot be imported" for name, found in libraries.items() if not found), None)
    try:
        warm_up()
    except Exception as error:
        # A library that one format needs must not stop the audits of the others.
        print(f"The sandbox could not load every parser: {error!r}", file=sys.stderr)
        failure = failure or f"loading the parsers gave {type(error).__name__}"
    return {"analyser": ANALYSER, "libraries": libraries, "failure": failure}


def _serve(jobs: socket.socket) -> None:
    # Collections in a sandbox would otherwise copy every page that holds an imported object.
    gc.freeze()
    selector = selectors.PollSelector()
    selector.register(jobs, selectors.EVENT_READ)
    sandboxes: dict[socket.socket, int] = {}
    while True:
        ready = {key.fileobj for key, _ in selector.select()}
        for control_socket in ready & sandboxes.keys():
            assert isinstance(control_socket, socket.socket)
            selector.unregister(control_socket)
            _reap(sandboxes.pop(control_socket), control_socket)
        if jobs in ready:
            message, descriptors, _, _ = socket.recv_fds(jobs, 1, 2)
            if not message:
                break
            channel, control_socket = (socket.socket(fileno=descriptor) for descriptor in descriptors)
            sandboxes[control_socket] = _fork(channel, inherited=[jobs, control_socket, *sandboxes])
            selector.register(control_socket, selectors.EVENT_READ)
    for control_socket, pid in sandboxes.items():
        _reap(pid, control_socket)


def _reap(pid: int, control_socket: socket.socket) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    _, status = os.waitpid(pid, 0)
    with control_socket, suppress(OSError):
        control_socket.sendall(b"%d" % os.waitstatus_to_exitcode(status))


def _fork(channel: socket.socket, inherited: list[socket.socket]) -> int:
    server = os.getpid()
    with channel:
        return os.fork() or _run_sandbox(server, channel, inherited)


def _run_sandbox(server: int, channel: socket.socket, inherited: list[socket.socket]) -> NoReturn:
    try:
        for other in inherited:
            other.close()
        die_with_parent(server)
        channel.sendall(b" ")
        request = json.load(channel.makefile("rb"))
        _confine(request)
        for part in _answer(request):
            channel.sendall(part)
        os._exit(0)
    finally:
        os._exit(1)


def _confine(request: dict[str, Any]) -> None:
    os.environ["TMPDIR"] = tempfile.tempdir = request["scratch"]
    os.chdir(request["scratch"])
    # The worker keeps the time. This is for when the worker is frozen.
    signal.alarm(math.ceil(request["seconds"]) + _GRACE_SECONDS)
    limit_memory(request["memory_bytes"])


def _line(**fields: object) -> bytes:
    return json.dumps(fields).encode() + b"\n"


def _answer(request: dict[str, Any]) -> list[bytes]:
    try:
        files = {path: Path(local) for path, local in request["files"].items()}
        result = JOBS[request["job"]](files, **request["arguments"])
        return [_line(length=len(result)), result]
    except Exception as error:
        if is_out_of_memory(error):
            return [_OUT_OF_MEMORY]
        if isinstance(error, OSError) and error.strerror:
            print(f"The sandbox could not use a file: {error}", file=sys.stderr)
            return [_line(error=error.strerror)]
        traceback.print_exc()
        return [_line(error=type(error).__name__)]


if __name__ == "__main__":
    main()
