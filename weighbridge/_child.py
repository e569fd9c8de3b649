"""Runs one call of the Python API in a child process. cli/calls.py is the other end."""

import json
import os
import signal
import subprocess
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from weighbridge._errors import Error
from weighbridge._launcher import APP, child_command
from weighbridge._secrets import without_web_secrets


def call(name: str, arguments: Mapping[str, object], token: str | None = None) -> object:
    """The call's result as JSON values. Its warnings are raised here, at the line that called the API."""
    request = json.dumps({"call": name, "arguments": arguments}, default=str)
    try:
        # The child unpacks archives here too, so nothing is left behind if it is killed.
        with tempfile.TemporaryDirectory(prefix="weighbridge-") as scratch:
            answer = json.loads(_run(request, Path(scratch), token))
    except OSError as error:
        # The caller's own signal handler may raise one of these, such as TimeoutError.
        if error.errno is None:
            raise
        raise Error(f"Could not run the child process: {error}") from error
    if "error" in answer:
        raise Error(answer["error"])
    for message in answer["warnings"]:
        warnings.warn(message, stacklevel=3)
    return answer["result"]


def _run(request: str, scratch: Path, token: str | None) -> bytes:
    (scratch / "request.json").write_text(request)
    environment = without_web_secrets(os.environ) | {"TMPDIR": str(scratch), "OPENBLAS_NUM_THREADS": "1"}
    if token is not None:
        environment["WEIGHBRIDGE_TOKEN"] = token
    with (
        (scratch / "log").open("wb") as log,
        subprocess.Popen(
            child_command(APP / "cli" / "calls.py", str(scratch)),
            # Nothing is written to it. It closes when this process ends, and the child then ends too.
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment,
            # Ctrl-C reaches only the caller, which may have a handler that lets the work finish.
            start_new_session=True,
        ) as child,
    ):
        try:
            child.wait()
        finally:
            child.kill()
            child.wait()
    with suppress(FileNotFoundError):
        return (scratch / "answer.json").read_bytes()
    raise Error(_why_no_answer(child.returncode, (scratch / "log").read_text(errors="replace")))


def _why_no_answer(exit_code: int, log: str) -> str:
    if exit_code < 0 and exit_code == -signal.SIGALRM:
        return "The call took longer than its time limit. Raise WEIGHBRIDGE_AUDIT_SECONDS to allow more."
    ending = f"was killed by signal {-exit_code}" if exit_code < 0 else f"exited with status {exit_code}"
    last_line = log.strip().rpartition("\n")[2]
    return f"The child process {ending} and gave no result." + (
        f" It said: {last_line!r}" if last_line else ""
    )
