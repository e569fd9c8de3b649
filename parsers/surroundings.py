"""Decides which model answers for each file that belongs to none: a pickle, or a model that is not read."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from parsers import side_files, unsupported
from parsers.guard import guarded
from parsers.impostors import impostor
from parsers.limits import MAX_ARCHIVE_DEPTH
from parsers.model import Model
from parsers.phrases import listed
from parsers.pickled import is_named_as_pickle
from parsers.problems import Problem, RuleId
from parsers.side_files import SideFile
from parsers.unsupported import Unsupported
from parsers.upload import File, Upload
from parsers.weight_names import weights_name

_CONFIGS = ("config.json", "adapter_config.json")


class _Homes:
    """The model that answers for each folder: the first whose entry is there, or else any of its files."""

    def __init__(self, models: Sequence[Model]) -> None:
        self.read = read = [model for model in models if model.format]
        self.first = read[0] if read else None
        self._by_folder = {file.folder: model for model in reversed(read) for file in model.files}
        self.with_entry = {model.files[0].folder: model for model in reversed(read)}
        self._by_folder |= self.with_entry
        self._of_first = self.first.auxiliary if self.first else ()

    def nearest(self, file: File) -> Model | None:
        # The first may be an upload's entry, and then no other model's findings are reported.
        if file in self._of_first:
            return self.first
        folder = file.folder
        while folder and folder not in self._by_folder:
            folder = posixpath.dirname(folder.lstrip("/"))
        return self._by_folder.get(folder)


def _beside_releases(upload: Upload, models: Sequence[Model]) -> Iterator[File]:
    """A config makes a folder the model's own, also when only its weights were named."""
    configs = (file for model in models for file in model.files if file.name in _CONFIGS)
    for config in {file.folder: file for file in configs if file.archive is None}.values():
        yield from upload.beside(config)


class Surroundings:
    """Collects the files that a search passes over, one upload at a time."""

    def __init__(
        self, is_named: Callable[[File], bool], must_be_model: Callable[[File], bool], reads_pickles: bool
    ) -> None:
        self.lost: list[File] = []
        """Files of no model that are only a stand-in, and that were named or that a loader would take."""
        self._is_named = is_named
        self._must_be_model = must_be_model
        self._reads_pickles = reads_pickles
        self._files: list[File] = []
        self._unsupported: list[Unsupported] = []
        self._members: dict[File, list[File]] = {}
        self._damage: dict[File, Problem] = {}
        self._strays: list[SideFile] = []
        self._unread: list[Unsupported] = []

    def add(self, file: File) -> bool:
        """Says whether it is in a format that is known and not read."""
        self._files.append(file)
        if isinstance(found := guarded(file, lambda: unsupported.recognise(file)), Unsupported):
            self._unsupported.append(found)
        return isinstance(found, Unsupported)

    def add_members(self, archive: File, members: list[File], damage: Problem | None) -> None:
        """An archive is unpacked already. `members` are those that the search will not come to."""
        self._members[archive] = members
        if damage:
            self._damage[archive] = damage

    def _unpack(self, archive: File, upload: Upload) -> list[File]:
        from parsers.containers import archives

        depth, outer = 0, archive.archive
        while outer:
            depth, outer = depth + 1, outer.archive
        is_new = archive not in self._members and depth < MAX_ARCHIVE_DEPTH
        if is_new and archives.is_archive(archive) and not side_files.is_checkpoint(archive):
            unpacked = archives.Unpacked(archive, upload)
            self.add_members(archive, list(unpacked.members.values()), unpacked.damage)
        return self._members.get(archive, [])

    def _sides(self, file: File, upload: Upload) -> Iterator[SideFile]:
        if side := side_files.check(file, upload):
            yield side
            return
        for member in self._unpack(file, upload):
            yield from self._sides(member, upload)
        if file in self._damage and (is_named_as_pickle(file) or file.name.lower().endswith(".npz")):
            yield SideFile(file, (self._damage[file].as_warning(),))
        elif is_named_as_pickle(file) and file not in self._members and not side_files.is_checkpoint(file):
            yield side_files.unread_pickle(file)

    def _read_pickles(
        self, upload: Upload, files: Iterable[File], homes: _Homes, everywhere: bool
    ) -> tuple[dict[Model | None, list[SideFile]], list[Problem]]:
        """By the model that answers for them, and a note on those that are too far from any."""
        sides: dict[Model | None, list[SideFile]] = {}
        pickles: set[File | None] = set()
        failing = {f for f in self._files if self._must_be_model(f) and not side_files.is_training_state(f)}
        skipped = []
        for file in files:
            outermost, model = file.outermost, homes.nearest(file)
            if model is None and (everywhere or not outermost.folder or self._is_named(outermost)):
                model = homes.first
            if model is None and homes.first:
                skipped += [file.path] if is_named_as_pickle(file) else []
            # A compressed pickle is read as it is, and not again as the member of an archive.
            elif file.archive not in pickles:
                for side in self._sides(file, upload):
                    pickles.add(side.file)
                    sides.setdefault(None if file in failing else model, []).append(side)
        if not skipped:
            return sides, []
        message = f"Pickles outside the models' folders were not checked: {listed(skipped)}."
        hint = "To check them, give their paths too."
        return sides, [Problem(RuleId.INCOMPLETE, message, hint, skipped[0], severity="info")]

    def _warnings(self, beside_model: bool) -> list[Problem]:
        """One at most, for the models that are not read. Those that are errors are kept for the end."""
        warned = []
        for each in self._unsupported:
            is_named = self._is_named(each.file)
            if not beside_model or self._must_be_model(each.file) or (is_named and not each.may_be_data):
                self._unread.append(each)
            elif is_named or not each.may_be_data:
                warned.append(each)
        return [unsupported.problem(warned, beside_model=True)] if warned else []

    def _is_lost(self, file: File, homes: _Homes) -> bool:
        if self._is_named(file) and (weights_name(file.name) or unsupported.is_named_as_one(file)):
            return impostor(file) is not None
        return bool(weights_name(file.name) and impostor(file)) and file.folder not in homes.with_entry

    def attach(
        self, upload: Upload, models: Sequence[Model], claimed: Container[File], everywhere: bool
    ) -> tuple[list[Model], list[File]]:
        """The models with their side files and warnings, and the files that are thereby accounted for.

        Pickles outside the models' folders are read only if they are named, or with `everywhere`.
        """
        homes = _Homes(models)
        passed = [file for file in self._files if file not in claimed]
        placed = [f for f in passed if f.folder in homes.with_entry and side_files.is_training_state(f)]
        reported = {problem.file for model in models for problem in model.problems}
        self.lost += [
            file
            for file in passed
            if self._is_lost(file, homes) and not self._must_be_model(file) and file.path not in reported
        ]
        # An OpenVINO graph has a common suffix, so only its weights show what it should have been.
        graphs = {file.path.removesuffix(".bin") + ".xml" for file in passed if file.path.endswith(".bin")}
        self.lost += [file for file in passed if file.path in graphs and impostor(file)]
        beside = (file for file in _beside_releases(upload, homes.read) if file not in claimed)
        auxiliary = (file for model in homes.read for file in model.files if file in model.auxiliary)
        files = dict.fromkeys([*passed, *beside, *auxiliary]) if self._reads_pickles else {}
        sides, notes = self._read_pickles(upload, files, homes, everywhere)
        self._strays += sides.get(None, [])
        notes += self._warnings(beside_model=homes.first is not None)
        self._files, self._unsupported = [], []
        return [
            side_files.attached(model, sides.get(model, []), notes if model is homes.first else [])
            for model in models
        ], placed

    def strays(self) -> dict[File, tuple[Problem, ...]]:
        """The problems of the pickles for which no model answers."""
        return {side.file: side.problems for side in self._strays if side.problems}

    def unread(self, is_all: bool) -> list[Unsupported]:
        """The models that are not read and count as errors. What may be data counts only if it `is_all`."""
        certain = [each for each in self._unread if not each.may_be_data]
        if certain or not is_all:
            return certain
        pickled = (unsupported.pickled_model(side.file, side.imports) for side in self._strays)
        return list(filter(None, pickled)) or self._unread
