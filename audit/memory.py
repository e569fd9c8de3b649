"""Limits the memory of a process that reads untrusted models, and tells when it has run out."""

import errno
import gc
import sys
from contextlib import suppress
from pathlib import Path


def limit_memory(memory_bytes: int) -> None:
    """Applies to this process, for the rest of its life."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # RLIMIT_AS would count mapped files. macOS refuses both.
        with suppress(ValueError, OverflowError, OSError):
            resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    # If the whole machine runs out of memory, Linux then kills this process and not the one that started it.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def collect_rarely() -> None:
    """Imports and large graphs make many objects that stay alive, so frequent collections find nothing."""
    gc.set_threshold(200_000, 50, 100)


def collect_less_often() -> None:
    """For a process that lives long. At Python's default, collections take a seventh of a service's time."""
    gc.set_threshold(20_000)


def is_out_of_memory(error: BaseException) -> bool:
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        # A thread's stack counts against the limit.
        or (isinstance(error, RuntimeError) and "start new thread" in str(error))
    )
