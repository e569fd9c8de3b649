"""The folder that is pulled into: tells an earlier pull's files from a user's, and replaces them.

A finished folder holds no record of the pull, since `verify` would count that as an added file. A file is an
earlier pull's if model.sig lists it, or if a passing audit of the model has the same path and content.
"""

import os
import stat
from collections.abc import Mapping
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

_MAX_LOOKUPS = 50
"""The server is asked about the largest files. One of them names the audit, and that names the rest."""
_Known = set[tuple[str, str]]


class Folder:
    def __init__(self, path: Path, model: str, staging: Staging) -> None:
        self._path, self._model, self._staging = path, model, staging
        self._found = self._scan()
        if odd := [path for path, (mode, *_) in self._found.items() if not stat.S_ISREG(mode)]:
            self._refuse(odd)
        sizes = {path: size for path, (_, size, _) in self._found.items()}
        self.hashes = dict(hash_files(path, dict(sorted(sizes.items(), key=lambda item: -item[1]))))
        """Of the files that are there now, the largest first."""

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
            f"{self._path} has files that were changed, or are not from a pull of {self._model}: "
            f"{listed(sorted(paths))}. Nothing was replaced. Move or delete them, or pull into a new folder."
        )

    def _recorded(self) -> _Known:
        known: _Known = set()
        with suppress(FileNotFoundError, msgspec.DecodeError):
            known = msgspec.json.decode(self._staging.journal.read_bytes(), type=_Known)
        if SIGNATURE_FILE in self.hashes:
            with suppress(BadSignature):
                statement = unverified_statement(read_signature(self._path / SIGNATURE_FILE))
                if statement.provenance and statement.provenance.model == self._model:
                    known |= {*statement.files.items(), (SIGNATURE_FILE, self.hashes[SIGNATURE_FILE])}
        return known

    def refuse_own_files(self, server: Server, wanted: Mapping[str, str]) -> None:
        """They are neither deleted nor left beside the model, where a loader might take them instead."""
        unknown = self.hashes.items() - wanted.items() - self._recorded()
        asked = set()
        for sha256 in islice(dict.fromkeys(self.hashes.values()), _MAX_LOOKUPS):
            for audit_id in audits_with(server, self._model, sha256) if unknown else ():
                if unknown and audit_id not in asked:
                    asked.add(audit_id)
                    unknown -= {(f.path, f.sha256) for f in uploaded_files(server, audit_id) if f.audited}
        if unknown:
            self._refuse([path for path, _ in unknown])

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
