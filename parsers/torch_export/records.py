"""The records of a .pt2 archive: JSON, raw storages, and whole checkpoints, which hold pickles."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from parsers import pickled, pytorch
from parsers.containers.json_values import Record, record, text, valid_unicode
from parsers.model import Tensor
from parsers.problems import Malformed, Problem, RuleId, first_few
from parsers.pytorch.archive import Archive
from parsers.pytorch.ledger import Blob, Ledger
from parsers.pytorch.records import MAX_LISTED, Storage, View
from parsers.torch_export.metadata import view_of
from parsers.upload import File, Upload

_SAMPLES = ("data/sample_inputs/", "serialized_example_inputs.")
_FAKE = (
    "Export a model whose weights are loaded: torch writes empty records for fake tensors, and loads zeros."
)


class Records:
    """By their names under the top folder."""

    def __init__(self, file: File, upload: Upload) -> None:
        self.file, self._upload = file, upload
        self.archive = archive = Archive(file, upload)
        marks = (name for name in archive.records if name.partition("/")[2] == "archive_format")
        is_flat = "serialized_exported_program.json" in archive.records
        self.top = "" if is_flat else next(marks, "").removesuffix("archive_format")
        self.names = [name.removeprefix(self.top) for name in archive.records if name.startswith(self.top)]
        self.problems: list[Problem] = []
        self._blobs: dict[str, Blob] = {}
        self._ledger = Ledger(file, self._blobs, archive.text(f"{self.top}byteorder") == "big")
        self._storages: dict[str, Storage] = {}
        self._checkpoints: dict[str, tuple[Tensor, ...]] = {}
        if (other := next(marks, "")) and not other.startswith("extra_files/"):
            self.corrupt(f"{file.path} holds a second archive, at {other}, so it is unclear which is loaded.")

    def __contains__(self, name: str) -> bool:
        return self.top + name in self.archive.records

    def corrupt(self, message: str, name: str = "") -> None:
        """Unless the damage that explains it is already reported."""
        found = self.archive.records.get(self.top + name)
        if not self.archive.truncated and self.archive.is_sound(self.top + name):
            self.problems.append(
                self.file.problem(RuleId.CORRUPT, message, at=found.offset if found else None)
            )

    def require(self, name: str) -> bool:
        if name not in self:
            self.corrupt(f"{self.file.path} has no record {name}, so torch cannot load it.")
        return name in self

    def document(self, name: str) -> Record | None:
        if not self.require(name):
            return None
        try:
            document = json.loads(self.archive.read(self.top + name).decode())
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict):
            self.corrupt(f"The record {name} of {self.file.path} is not a JSON object.", name)
            return None
        return document

    def checkpoint(self, name: str) -> tuple[Tensor, ...]:
        """The tensors of a record that torch unpickles. It falls back to full unpickling."""
        if name not in self._checkpoints:
            self._checkpoints[name] = self._opened(name) if self.require(name) else ()
        return self._checkpoints[name]

    def _opened(self, name: str) -> tuple[Tensor, ...]:
        outer, extent = self.archive.records[self.top + name], self.archive.locate(self.top + name)
        if not extent or not extent.length or outer.name.endswith(self.archive.partial or "\0"):
            return ()
        inner = self.file.part(name, extent)

        def place(offset: int | None) -> int:
            return outer.offset + (0 if outer.deflated else offset or 0)

        def moved(problem: Problem) -> Problem:
            members = tuple(map(moved, problem.members))
            return replace(problem, file=self.file.path, offset=place(problem.offset), members=members)

        tensors, problems = self._contents(inner, name)
        self.problems += map(moved, problems)
        return tuple(replace(t, file=self.file.path, offset=place(t.offset)) for t in tensors)

    def _contents(self, inner: File, name: str) -> tuple[tuple[Tensor, ...], list[Problem]]:
        try:
            if pytorch.match_file(inner):
                model = pytorch.open_file(inner, self._upload)
                return model.tensors, [p for p in model.problems if p.severity != "info"]
        except Malformed as error:
            return (), [error.problem(inner.path)]
        inspection = pickled.inspect(inner, self._upload)
        if not inspection.is_pickle and not inspection.problems:
            self.corrupt(f"The record {name} of {self.file.path} is not a file that torch wrote.", name)
        return (), list(inspection.problems)

    def configured(self, name: str) -> dict[str, Tensor | None] | None:
        """The tensors that a config lists, by name. One that is pickled, and so has parts, is None."""
        if (document := self.document(name)) is None:
            return None
        views: dict[str, View | None] = {}
        for key, entry in record(document.get("config")).items():
            key, entry = valid_unicode(key), record(entry)
            path = f"{name.rpartition('/')[0]}/{valid_unicode(text(entry.get('path_name')))}"
            views[key] = None
            if entry.get("use_pickle") and path not in self._checkpoints:
                parts = self.checkpoint(path)
                self._checkpoints[path] = tuple(
                    replace(t, name=f"{key}.{t.name}".removesuffix(".tensor")) for t in parts
                )
            elif not entry.get("use_pickle"):
                views[key] = self._view(key, entry.get("tensor_meta"), path, name)
        self._ledger.enter({key: view for key, view in views.items() if view})
        return {key: self._ledger.tensor(view) if view else None for key, view in views.items()}

    def _view(self, key: str, meta: Any, path: str, config: str) -> View | None:
        view = view_of(meta, path)
        if view is None or view.storage is None:
            self.corrupt(f"{config} gives {key} no valid sizes, strides and offset.", config)
            return None
        self._storages.setdefault(path, view.storage)
        if path in self and path not in self._blobs:
            found = self.archive.records[name := self.top + path]
            self._blobs[path] = Blob(found.offset, found.size, self.archive.locate(name), not found.deflated)
        return view

    def tensors(self) -> list[Tensor]:
        weights = (found for name, found in self._checkpoints.items() if not name.startswith(_SAMPLES))
        return [*self._ledger.tensors(), *(tensor for found in weights for tensor in found)]

    def damage(self) -> list[Problem]:
        """Ask when all has been read."""
        archive = self.archive
        if archive.truncated:
            in_weights = any(
                word in (archive.partial or "") for word in ("weights/", "constants", "state_dict")
            )
            ending = f" It ends in the record {archive.partial}." if archive.partial else ""
            security = [problem for problem in self.problems if problem.rule.startswith("security.")]
            return [
                replace(archive.truncated, message=archive.truncated.message + ending, in_weights=in_weights),
                *security,
            ]
        empty = {path for path, blob in self._blobs.items() if not blob.length}
        unwritten = self._ledger.problems(each for path, each in self._storages.items() if path in empty)
        unwritten = [
            replace(p, hint=_FAKE)
            for each in unwritten
            for p in each.members or (each,)
            if p.rule == RuleId.SIZE_MISMATCH
        ]
        return [
            *first_few(list(archive.damaged.values()), "record", MAX_LISTED),
            *self.problems,
            *first_few(unwritten, "record"),
            *self._ledger.problems(each for path, each in self._storages.items() if path not in empty),
        ]
