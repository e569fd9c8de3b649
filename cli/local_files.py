"""Lists and hashes the files of a folder, for `pull` and `verify`. No link is followed."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from audit.signatures.envelope import MAX_SIGNATURE_BYTES
from cli.progress import ProgressMeter

CHUNK_BYTES = 2**20


def walk(folder: Path, skip: Callable[[str], bool] = lambda _: False) -> Iterator[tuple[str, os.stat_result]]:
    """All that is not a folder, by its path from `folder`."""
    prefixes = [""]
    while prefixes:
        prefix = prefixes.pop()
        # It is at the top of most mounted volumes, and only root can list it.
        if prefix == "lost+found/" and not os.access(folder / prefix, os.R_OK):
            continue
        with os.scandir(folder / prefix) as entries:
            for entry in entries:
                if skip(path := prefix + entry.name):
                    continue
                status = entry.stat(follow_symlinks=False)
                # To Python a Windows junction is a folder, and it leads elsewhere as a link does.
                is_junction = getattr(status, "st_reparse_tag", 0) == 0xA0000003
                if entry.is_dir(follow_symlinks=False) and not is_junction:
                    prefixes.append(f"{path}/")
                else:
                    yield path, status


def hash_files(folder: Path, sizes: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Each path of `sizes` with its SHA-256, in that order."""
    done, total = 0, sum(sizes.values())
    with ProgressMeter("Hashing") as meter:
        for path in sizes:
            digest = hashlib.sha256()
            with (folder / path).open("rb") as stream:
                while chunk := stream.read(CHUNK_BYTES):
                    digest.update(chunk)
                    meter(done := done + len(chunk), total)
            yield path, digest.hexdigest()


def read_signature(path: Path) -> bytes:
    """Enough of it to tell that it is too large."""
    with path.open("rb") as stream:
        return stream.read(MAX_SIGNATURE_BYTES + 1)
