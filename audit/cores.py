"""Runs jobs that read weights on the cores that the process may use.

They are threads: hashing, reading and NumPy's loops all release the interpreter's lock.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

Progress = Callable[[int, int], None]
"""Hears of the tensor bytes read so far, and of their total."""

_Result = TypeVar("_Result")
_MOST_THREADS = 16
"""Each has a stack and buffers of its own, and they all share the interpreter's lock."""
_BYTES_FOR_A_THREAD = 4 * 2**20
"""Less is done sooner than a thread pool is loaded and started."""
_MEMORY_FOR_A_THREAD = 128 * 2**20
"""Of a memory limit. A thread's stack and buffers take up to half, and the model needs the rest."""


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _most_threads() -> int:
    """Without a bound from the memory limit, a model would pass on few cores and be refused on many."""
    if sys.platform == "linux":
        import resource

        limit, _ = resource.getrlimit(resource.RLIMIT_DATA)
        if limit != resource.RLIM_INFINITY:
            return min(limit // _MEMORY_FOR_A_THREAD, _MOST_THREADS)
    return _MOST_THREADS


def _keep_freed_memory() -> None:
    """glibc returns freed memory to the system, so each tensor's temporary arrays would cost page faults.

    Once a larger block has been freed, it keeps up to twice that size.
    """
    bytes(2**19)


class _Abandoned(Exception):
    """Ends a job whose result is no longer wanted."""


class Work:
    """Jobs that together read `total` bytes of tensors."""

    def __init__(self, total: int, progress: Progress | None = None) -> None:
        self._total = total
        self._progress = progress
        self._done = 0
        self._lock = threading.Lock()
        self._abandoned = False

    def advance(self, length: int = 0) -> None:
        """A job calls this after each block. It ends here after Ctrl-C, or once `run` has met an error."""
        if self._abandoned:
            raise _Abandoned
        if self._progress:
            with self._lock:
                self._done += length
                self._progress(min(self._done, self._total), self._total)

    def run(self, jobs: Sequence[Callable[[], _Result]]) -> list[_Result]:
        """Starts the jobs in order. Results, and the first error, are in that order however they finish."""
        _keep_freed_memory()
        threads = min(usable_cores(), _most_threads(), len(jobs), 1 + self._total // _BYTES_FOR_A_THREAD)
        if threads <= 1:
            return [job() for job in jobs]
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(threads)
        try:
            try:
                futures = [pool.submit(job) for job in jobs]
            except RuntimeError as error:
                # At the memory limit there is no room for a thread's stack.
                raise MemoryError from error
            return [future.result() for future in futures]
        except BaseException:
            self._abandoned = True
            raise
        finally:
            pool.shutdown(cancel_futures=True)
