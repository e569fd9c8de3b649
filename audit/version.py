"""The versions that a report and a stored analysis carry."""

import os
from io import FileIO
from pathlib import Path

import xxhash

VERSION = "0.1.0"
_SOURCE_SUFFIXES = (".py", ".json", ".txt", ".gz")
"""Generated tables decide findings as code does."""


def _source_digest() -> str:
    """Every command pays for this, and there are over a thousand files, so it makes no Path for each."""
    digest = xxhash.xxh3_128()
    for package in ("audit", "parsers"):
        for folder, _, names in sorted(os.walk(Path(__file__).parents[1] / package)):
            for name in sorted(name for name in names if name.endswith(_SOURCE_SUFFIXES)):
                with FileIO(f"{folder}/{name}") as file:
                    digest.update(file.readall())
    return digest.hexdigest()[:12]


ANALYSER = f"{VERSION}+{_source_digest()}"
"""Changes with any parser or rule, so that an analysis by older code is never reused."""
