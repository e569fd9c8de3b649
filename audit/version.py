"""The versions that a report and a stored analysis carry."""

import os
from collections.abc import Iterator
from pathlib import Path

import xxhash

VERSION = "0.1.0"
_SOURCE_SUFFIXES = (".py", ".json", ".txt", ".gz")
"""Generated tables decide findings as code does."""
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_READ_BYTES = 2**16


def _sources(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith(_SOURCE_SUFFIXES):
            yield entry.path
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry.path)


def source_digest(root: Path) -> str:
    """Every command pays for this. There are over a thousand files, so none gets a Path or a file object."""
    digest = xxhash.xxh3_128()
    for package in ("audit", "parsers"):
        for path in _sources(f"{root}/{package}"):
            descriptor = os.open(path, _READ_FLAGS)
            while block := os.read(descriptor, _READ_BYTES):
                digest.update(block)
            os.close(descriptor)
    return digest.hexdigest()[:12]


ANALYSER = f"{VERSION}+{source_digest(Path(__file__).parents[1])}"
"""Changes with any parser or rule, so that an analysis by older code is never reused."""
