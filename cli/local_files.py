"""Lists, reads and hashes local files."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from cli.progress import ProgressMeter

CHUNK_BYTES = 2**20


def walk(folder: Path, skip: Callable[[str], bool] = lambda _: False) -> Iterator[tuple[str, os.stat_result]]:
    """All that is not a folder, by its path from `folder`. No link is followed."""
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


def read_chunks(
    path: Path, progress: Callable[[int], None], start: int = 0, end: int = sys.maxsize
) -> Iterator[bytes]:
    """Up to `end`, or to the end of the file. `progress` is called with the offset that has been reached."""
    with path.open("rb") as stream:
        stream.seek(start)
        while chunk := stream.read(min(CHUNK_BYTES, end - start)):
            progress(start := start + len(chunk))
            yield chunk


def sha256_of(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def hash_files(folder: Path, sizes: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Each path of `sizes` with its SHA-256, in that order."""
    done, total = 0, sum(sizes.values())
    with ProgressMeter("Hashing") as meter:

        def progress(offset: int) -> None:
            meter(done + offset, total)

        for path, size in sizes.items():
            yield path, sha256_of(read_chunks(folder / path, progress))
            done += size


def read_signature(path: Path) -> bytes:
    """Enough of it to tell that it is too large."""
    # It loads cryptography, which an upload does without.
    from audit.signatures.envelope import MAX_SIGNATURE_BYTES

    with path.open("rb") as stream:
        return stream.read(MAX_SIGNATURE_BYTES + 1)
