"""The folder that is pulled into: tells an earlier pull's files from a user's, and replaces them.

A finished folder holds no record of the pull, since `verify` would count that as an added file. A file is an
earlier pull's if model.sig lists it, or if a passing audit of the model has the same path and content.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NoReturn

import msgspec

from audit.signatures.envelope import unverified_statement
from audit.signatures.statement import GIT_PATHS, SIGNATURE_FILE, BadSignature
from cli.client import Server
from cli.local_files import hash_files, read_signature, walk
from cli.options import NoVerdict
from cli.pulling.listing import audits_with, uploaded_files
from cli.pulling.staging import STAGING, Staging
from parsers.limits import MAX_FILES
from parsers.phrases import listed

_CACHE = re.compile(r"(.*/)?(\.DS_Store|Thumbs\.db|__pycache__/[^/]+\.pyc)")
"""What opening the folder or importing from it leaves there. It is made again, and `verify` refuses it."""
_SMALL_BYTES = 2**24
_NAMED = 5
_Known = set[tuple[str, str]]


class Folder:
    def __init__(self, path: Path, model: str, staging: Staging) -> None:
        self._path, self._model, self._staging = path, model, staging
        self._found = self._scan()
        if odd := [path for path, (mode, *_) in self._found.items() if not stat.S_ISREG(mode)]:
            self._refuse(odd)
        self.hashes: dict[str, str] = {}
        """Of the files that are there, once `refuse_own_files` has passed."""

    def _scan(self) -> dict[str, tuple[int, int, int]]:
        if not self._path.exists():
            return {}
        found = walk(self._path, skip=lambda path: path in (*GIT_PATHS, STAGING))
        # A half-replaced folder may hold two versions.
        some = {path: (s.st_mode, s.st_size, s.st_mtime_ns) for path, s in islice(found, 2 * MAX_FILES + 2)}
        if next(found, None):
            self._refuse(list(some))
        return some

    def _refuse(self, paths: list[str]) -> NoReturn:
        raise NoVerdict(
            f"{self._path} has files that were changed, or are not from a pull of {self._model}, such as "
            f"{listed(sorted(paths))}. Nothing was replaced. A pulled folder holds the audited files and no "
            "others, so move or delete these, or pull into a new folder."
        )

    def _recorded(self) -> _Known:
        known: _Known = set()
        with suppress(FileNotFoundError, msgspec.DecodeError):
            known = msgspec.json.decode(self._staging.journal.read_bytes(), type=_Known)
        if SIGNATURE_FILE in self._found:
            with suppress(BadSignature):
                statement = unverified_statement(signature := read_signature(self._path / SIGNATURE_FILE))
                if statement.provenance and statement.provenance.model == self._model:
                    known.update(statement.files.items())
                    known.add((SIGNATURE_FILE, hashlib.sha256(signature).hexdigest()))
        return known

    def _own_files(self, server: Server, sizes: Mapping[str, int], known: _Known) -> Iterator[str]:
        for path, sha256 in hash_files(self._path, sizes):
            self.hashes[path] = sha256
            if (path, sha256) in known or _CACHE.fullmatch(path):
                continue
            for audit_id in audits_with(server, self._model, sha256):
                known.update((f.path, f.sha256) for f in uploaded_files(server, audit_id) if f.audited)
                if (path, sha256) in known:
                    break
            else:
                yield path

    def refuse_own_files(self, server: Server, wanted: Mapping[str, str]) -> None:
        """They are neither deleted nor left beside the model, where a loader might take them instead."""
        known = self._recorded() | set(wanted.items())
        by_size = sorted((size, path) for path, (_, size, _) in self._found.items())
        # The wrong folder may hold terabytes, and its small files nearly always give it away.
        for is_large in (False, True):
            sizes = {path: size for size, path in by_size if (size > _SMALL_BYTES) == is_large}
            if own := list(islice(self._own_files(server, sizes, known), _NAMED)):
                self._refuse(own)

    def replace(self, wanted: Mapping[str, str], parts: Mapping[str, Path]) -> list[str]:
        """Moves `parts` to their paths, and gives the paths that were removed."""
        if self._scan() != self._found:
            raise NoVerdict(f"{self._path} was changed during the pull. Nothing was replaced. Pull again.")
        if not self._path.exists():
            for path, part in parts.items():
                part.replace(self._staging.tree / path)
            self._staging.tree.rename(self._path)
            return []
        draft = self._staging.parts / "journal"
        draft.write_bytes(msgspec.json.encode([*self.hashes.items(), *wanted.items()]))
        draft.replace(self._staging.journal)
        stale = sorted(self.hashes.keys() - wanted.keys())
        for path in stale:
            (self._path / path).unlink()
            with suppress(OSError):
                for parent in PurePosixPath(path).parents[:-1]:
                    (self._path / parent).rmdir()
        for path, part in parts.items():
            for empty, _, _ in os.walk(self._path / path, topdown=False):
                Path(empty).rmdir()
            (self._path / path).parent.mkdir(parents=True, exist_ok=True)
            part.replace(self._path / path)
        return stale
