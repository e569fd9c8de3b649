"""Runs the `weighbridge` command, and makes sure that only a failed model gives exit status 1.

Python, click and gunicorn all exit 1 on errors of their own. This module imports only the standard library
at its top, so that it can report a broken installation too.
"""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress

from cli.status import FAILED, INTERRUPTED, NO_VERDICT, ModelFailed

_READ_MODELS = ("check", "diff", "eval")
"""The commands that spend a noticeable share of their time starting and ending. None opens a database."""


def _print_error(message: str) -> None:
    with suppress(OSError):
        print(message, file=sys.stderr)


def describe_unexpected(error: Exception) -> str:
    import traceback

    if os.environ.get("WEIGHBRIDGE_LOG_LEVEL", "").lower() == "debug":
        lines = "".join(traceback.format_exception(error)).splitlines()
    else:
        lines = f"Weighbridge stopped on an unexpected error. {type(error).__name__}: {error}".splitlines()
        lines.append("Set WEIGHBRIDGE_LOG_LEVEL=debug to see the traceback.")
    return "\n".join(line if line.isprintable() else repr(line)[1:-1] for line in lines)


def _reads_models() -> bool:
    return len(sys.argv) > 1 and sys.argv[1] in _READ_MODELS


def _run_command() -> int:
    from audit.memory import collect_less_often, collect_rarely

    if _reads_models():
        collect_rarely()
    else:
        collect_less_often()

    import click

    from cli.commands import weighbridge

    try:
        return weighbridge(standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return NO_VERDICT
    except click.Abort as abort:
        # click takes any EOFError for Ctrl-D at a prompt, and no command has a prompt.
        if isinstance(abort.__cause__, EOFError):
            raise abort.__cause__ from None
        return INTERRUPTED


def _exit_status() -> int:
    try:
        status = _run_command()
    except ModelFailed:
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except SystemExit as stop:
        # Other numbers are kept: by them, gunicorn's workers tell their parent why they ended.
        if stop.code is None or isinstance(stop.code, int):
            status = stop.code or 0
        else:
            _print_error(str(stop.code))
            status = NO_VERDICT
    except Exception as error:
        _print_error(f"Error: {describe_unexpected(error)}")
        status = NO_VERDICT
    return NO_VERDICT if status == FAILED else status


def _drop_unwritten_output() -> None:
    """Python would try it again as it exits, and change the status to 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _skip_teardown(statuses: list[int]) -> None:
    """Python would now free every object and unload every library: a fifth of a small check's time."""
    for status in statuses:
        _drop_unwritten_output()
        os._exit(status)


def main() -> None:
    # The scan's dot products are too short to gain from threads, and starting them takes time.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    statuses: list[int] = []
    if _reads_models():
        # Registered first, it runs last: after threads have ended and temporary folders are removed.
        atexit.register(_skip_teardown, statuses)
    statuses.append(_exit_status())
    _drop_unwritten_output()
    raise SystemExit(statuses[0])
