"""The hidden folder in which a pull's files wait until all are whole. It outlasts a pull that is cut."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

import click

from audit.exports.plain import printable
from audit.signatures.statement import IGNORED_PATHS
from cli.options import NoVerdict

STAGING = ".weighbridge-pull"


def _can_move_in(folder: Path) -> bool:
    """Whether a file can be made beside the folder and renamed into it. At a mount point it cannot."""
    if os.path.ismount(folder) or not os.access(folder.parent, os.W_OK):
        return False
    # A bind mount may have its parent's device. Linux compares the mounts before it looks for the name.
    absent = f"{STAGING}-{os.urandom(8).hex()}"
    try:
        (folder.parent / absent).rename(folder / absent)
    except OSError as error:
        return error.errno == errno.ENOENT
    return True


def _place_for(folder: Path) -> Path:
    """Beside the folder if possible, so that an earlier pull still verifies in the meantime."""
    if folder.exists() and (os.path.lexists(folder / STAGING) or not _can_move_in(folder)):
        return folder / STAGING
    return folder.with_name(f".{folder.name}{STAGING}")


def _make_private(place: Path) -> None:
    with suppress(FileExistsError):
        place.mkdir(mode=0o700)
    if not stat.S_ISDIR((status := place.lstat()).st_mode):
        raise NoVerdict(f"{place} is in the way: `pull` keeps unfinished downloads in a folder of that name.")
    # Some mounted file systems give all files to one user, so the owner counts only in a folder like /tmp.
    if (
        sys.platform != "win32"
        and place.parent.stat().st_mode & stat.S_ISVTX
        and status.st_uid != os.getuid()
    ):
        raise NoVerdict(f"{place} belongs to another user, and `pull` keeps unfinished downloads there.")


@contextmanager
def _locked(place: Path) -> Iterator[None]:
    if sys.platform == "win32":
        _make_private(place)
        yield
        return
    import fcntl

    while True:
        try:
            _make_private(place)
            lock = os.open(place / "lock", os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        except FileNotFoundError:
            if place.parent.is_dir():
                continue
            raise
        with os.fdopen(lock, "wb") as stream:
            try:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                click.echo(printable(f"Waiting for the other pull that uses {place}."), err=True)
                fcntl.flock(stream, fcntl.LOCK_EX)
            except OSError as error:
                if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                    raise
            # The pull that held the lock removes it when it ends.
            if (place / "lock").exists() and os.path.samestat(os.fstat(lock), (place / "lock").stat()):
                yield
                return


class Staging:
    def __init__(self, place: Path) -> None:
        self.parts = place / "parts"
        """The downloads. They are named by hash, so that any later pull can go on with them."""
        self.tree = place / "tree"
        self.journal = place / "journal.json"
        """While a folder is half replaced, which of its files are a pull's."""

    def lay_out(self, paths: Iterable[str]) -> None:
        """Makes `tree` with an empty file at each path, before anything is downloaded.

        The file system itself thus tells which names it refuses, and which it takes for the same: by case,
        by Unicode form, or as a short name on Windows.
        """
        self.tree.mkdir()
        reserved = [self.tree / name for name in (*IGNORED_PATHS, STAGING)]
        for local in reserved:
            local.touch()
        folders = {PurePosixPath()}
        for path in paths:
            try:
                for parent in reversed(PurePosixPath(path).parents):
                    if parent not in folders:
                        (self.tree / parent).mkdir()
                        folders.add(parent)
                (self.tree / path).touch(exist_ok=False)
            except FileExistsError:
                raise NoVerdict(f"{path} cannot be pulled: here, that path clashes with another.") from None
            except OSError as error:
                raise NoVerdict(f"{path} cannot be created: {error.strerror}.") from None
        for local in reserved:
            local.unlink()

    def keep_parts(self, names: Iterable[str]) -> None:
        """Frees the space of a cut pull of another version. Only plain files of our own stay."""
        wanted = set(names)
        for part in self.parts.iterdir():
            status = part.lstat()
            if part.name not in wanted or not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
                _remove(part)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def staging_for(folder: Path) -> Iterator[Staging]:
    """One pull at a time has it. After an error it stays only if it holds something to go on with."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    place = _place_for(folder)
    staging = Staging(place)
    with _locked(place):
        _remove(staging.tree)
        _make_private(staging.parts)
        try:
            yield staging
            _remove(staging.journal)
            staging.keep_parts(())
        finally:
            _remove(staging.tree)
            if not staging.journal.exists() and not any(p.lstat().st_size for p in staging.parts.iterdir()):
                _remove(staging.parts)
                _remove(place / "lock")
                # A pull that waited may already have made its own lock.
                with suppress(OSError):
                    place.rmdir()
