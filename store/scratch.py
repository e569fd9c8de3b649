"""Temporary folders that do not outlast their process for long, even if it is killed."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "tmp-"


@contextmanager
def scratch_folder(root: Path) -> Iterator[Path]:
    """The folder is locked while in use. The kernel drops the lock when the process dies."""
    root.mkdir(parents=True, exist_ok=True)
    # The shared lock keeps `remove_abandoned` away between making the folder and locking it.
    with _locked(root, fcntl.LOCK_SH) as root_lock:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=root))
        with _locked(folder, fcntl.LOCK_EX):
            fcntl.flock(root_lock, fcntl.LOCK_UN)
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(root: Path) -> None:
    try:
        with _locked(root, fcntl.LOCK_EX | fcntl.LOCK_NB):
            folders = list(root.glob(f"{_PREFIX}*"))
    except (FileNotFoundError, BlockingIOError):
        return
    for folder in folders:
        with suppress(FileNotFoundError, BlockingIOError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path, mode: int) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield descriptor
    finally:
        os.close(descriptor)
