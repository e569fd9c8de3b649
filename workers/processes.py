"""Ties a process to the life of its parent, and clears a worker's environment of secrets."""

import ctypes
import os
import signal
import sys

from weighbridge._secrets import without_web_secrets

_PR_SET_PDEATHSIG = 1


def die_with_parent(parent_pid: int) -> None:
    """Linux only. The signal comes when the thread that forked ends, so fork from a main thread."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
    if os.getppid() != parent_pid:
        os._exit(1)


def restart_without_web_secrets() -> None:
    """Runs the same command again in this process, if it was given any.

    Deleting a variable is not enough: /proc/PID/environ keeps the environment that a program started with,
    and a sandbox has the same user as its worker.
    """
    environment = without_web_secrets(os.environ)
    if len(environment) < len(os.environ):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
