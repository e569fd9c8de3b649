"""Finds the models among a set of files by their content, and says what is there when there is none."""

from __future__ import annotations

import errno
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from parsers import unsupported
from parsers.formats import FORMATS, Parser, formats
from parsers.guard import guarded
from parsers.guard import internal_failure as internal_failure
from parsers.impostors import impostor, lfs_pointer
from parsers.limits import MAX_ARCHIVE_DEPTH
from parsers.model import Model
from parsers.phrases import listed
from parsers.pickled.recognition import FIRST_OPCODE
from parsers.problems import Problem, RuleId
from parsers.releases import complete
from parsers.side_files import is_training_state
from parsers.surroundings import Surroundings
from parsers.upload import File, Upload, is_litter

_MODEL_SUFFIXES = tuple(suffix for known in FORMATS.values() for suffix in known.suffixes)
_WEIGHTS_SUFFIXES = tuple(suffix for known in FORMATS.values() for suffix in known.weights_suffixes)
_SHARED_SUFFIXES = tuple(suffix for known in FORMATS.values() for suffix in known.shared_suffixes)
_DOUBTFUL_SUFFIXES = (*_SHARED_SUFFIXES, ".zip", ".gz", ".tgz", ".tar")
_WEIGHTS_ALONE = "A weights file needs its graph: send the .param, .xml, model.json or .onnx with it."
_LISTED = 5
MAX_HELD_NODES = 20_000
"""Of the graphs that wait for the end of a search. They take about 3 kB each."""


def _open(reader: Parser, file: File, upload: Upload) -> Model | None:
    name = guarded(file, partial(reader.match, file))
    if name is None:
        return None
    if isinstance(name, Problem):
        return Model(None, (file,), problems=(name,))
    opened = guarded(file, partial(reader.open_model, file, upload))
    return Model(name, (file,), problems=(opened,)) if isinstance(opened, Problem) else opened


def _completed(model: Model, upload: Upload) -> Model:
    whole = guarded(model.files[0], partial(complete, model, upload))
    return replace(model, problems=(*model.problems, whole)) if isinstance(whole, Problem) else whole


def outline(model: Model) -> Model:
    """Only its files, and what is wrong with them."""
    return Model(
        model.format,
        model.files,
        problems=model.problems,
        checksums=model.checksums,
        auxiliary=model.auxiliary,
    )


def is_model_name(name: str) -> bool:
    # The pnnx converter always leaves a picture of its graph for viewers, which no runtime loads.
    return name.lower().endswith(_MODEL_SUFFIXES) and not name.lower().endswith(".pnnx.onnx")


def _is_named_as_model(file: File) -> bool:
    return is_model_name(file.name)


def _unrecognized(file: File) -> Problem:
    message = (
        f"{file.path} is not a model in any known format. "
        f"Its length is {file.size:,}, and it starts with {file.head[:8].hex(' ')}."
    )
    return impostor(file) or Problem(RuleId.UNRECOGNIZED, message, unsupported.SUPPORTED, file=file.path)


def _together(own: Sequence[Problem], of_pickles: Sequence[Problem]) -> tuple[Problem, ...]:
    """A file that is neither a model nor a pickle is reported once."""
    known = {(problem.rule, problem.file) for problem in own}
    return (*own, *(problem for problem in of_pickles if (problem.rule, problem.file) not in known))


class Search:
    """One search for models. Files that belong to none are kept, to explain what was passed over.

    Without `side_files`, a model has only the files that its loader needs, and no other pickle is read.
    """

    def __init__(self, entry: str | None = None, side_files: bool = True) -> None:
        self.named: set[File] = set()
        """The files that the user asked for by name."""
        self._entry = entry
        self._claimed: set[File] = set()
        self._others: list[File] = []
        self._errors: dict[File, list[Problem]] = {}
        self._found = False
        self._held_nodes = 0
        self._openers: dict[File, tuple[Parser, File]] = {}
        self._set_aside: set[File] = set()
        self._around = Surroundings(self._is_asked_for, _is_named_as_model, side_files)

    def _is_entry(self, file: File) -> bool:
        return self._entry is not None and _is_named(file, self._entry)

    def _is_asked_for(self, file: File) -> bool:
        return file in self.named or self._is_entry(file)

    def _opened(self, upload: Upload, files: Sequence[File]) -> Iterator[Model]:
        for reader in formats():
            if self._claimed.issuperset(files):
                return
            for file in files:
                if file not in self._claimed and (model := _open(reader, file, upload)):
                    fresh = model.files[0] not in self._claimed
                    model = _completed(model, upload) if fresh else model
                    self._claimed.update((file, *model.files))
                    if fresh:
                        self._openers[model.files[0]] = reader, file
                        yield model

    def _direct(self, upload: Upload, files: Sequence[File]) -> Iterator[Model]:
        """Training state is a model only if it is the entry, or if its folder has no other."""
        state = dict.fromkeys(f for f in files if is_training_state(f) and not self._is_entry(f))
        folders = set()
        for model in self._opened(upload, [file for file in files if file not in state]):
            folders.add(model.files[0].folder)
            yield model
        yield from self._opened(upload, [file for file in state if file.folder not in folders])

    def _packed(self, upload: Upload, archive: File, depth: int) -> Iterator[Model]:
        from parsers.containers import archives

        if not archives.is_archive(archive):
            return
        if depth == MAX_ARCHIVE_DEPTH:
            message = f"{archive.path} is an archive nested deeper than the limit of {MAX_ARCHIVE_DEPTH}."
            self._errors[archive] = [Problem(RuleId.LIMIT, message, file=archive.path)]
            return
        unpacked = archives.Unpacked(archive, upload)
        members = list(unpacked.members.values())
        if damage := unpacked.damage:
            # What came out may be truncated anywhere, so it gives the format and no findings of its own.
            # Another archive may have used up the allowance, so this one is not passed over in silence.
            if (first := next(self._direct(upload, members), None)) or unpacked.too_large:
                broken = replace(damage, in_weights=damage.rule == RuleId.CORRUPT)
                self._claimed.add(archive)
                problems = (broken, *unpacked.escapes)
                yield Model(first.format if first else None, (archive,), problems=problems)
            self._errors[archive] = [damage]
            self._around.add_members(archive, members, damage)
            return
        self._errors[archive] = unpacked.escapes
        self._around.add_members(archive, [], None)
        for model in self.models(upload, members, depth + 1):
            self._claimed.add(archive)
            yield replace(model, files=(*model.files, archive), problems=(*unpacked.escapes, *model.problems))

    def models(self, upload: Upload, files: Iterable[File], depth: int = 0) -> Iterator[Model]:
        """Each model whose entry file is among `files` or in an archive among them, once."""
        given = list(files)
        files = [file for file in given if not is_litter(file.path)]
        for file in given:
            # A real resource fork does not start as a pickle does.
            if file.name.startswith("._") and FIRST_OPCODE.match(file.head):
                self._around.add(file)
        for model in self._direct(upload, files):
            self._found = True
            yield model
        for file in files:
            if file in self._claimed:
                continue
            self._others.append(file)
            # These may be zips, and hold no model of their own.
            if self._around.add(file) or is_training_state(file):
                continue
            for model in self._packed(upload, file, depth):
                self._found = True
                yield model

    def owners(
        self, upload: Upload, companions: Sequence[File], further: Sequence[File] = ()
    ) -> Iterator[Model]:
        """The models to which files that are no model themselves belong: beside them, or among `further`."""
        wanted = set(companions) - self._claimed
        neighbours = dict.fromkeys([*(other for file in wanted for other in upload.beside(file)), *further])
        for model in Search()._direct(upload, [file for file in neighbours if file not in self._claimed]):
            if not wanted.isdisjoint(model.files):
                self._found = True
                self._claimed.update(model.files)
                yield model

    def held(self, model: Model) -> Model:
        """The model, or once many nodes are in memory, an outline that `restored` makes whole again."""
        if not model.graph or model.files[0].archive or self._held_nodes <= MAX_HELD_NODES:
            self._held_nodes += sum(len(graph.nodes) for graph in model.graphs())
            return model
        self._set_aside.add(model.files[0])
        return outline(model)

    def restored(self, model: Model, upload: Upload) -> Model:
        if model.files[0] not in self._set_aside:
            return model
        whole = _open(*self._openers[model.files[0]], upload)
        if whole is None:
            raise OSError(errno.EBUSY, "It changed while it was being read", str(model.files[0].local))
        whole = _completed(whole, upload)
        added = replace(whole, checksums=(*whole.checksums, *model.checksums[len(whole.checksums) :]))
        return added.with_auxiliary(model.files, model.problems[len(whole.problems) :])

    def is_claimed(self, file: File) -> bool:
        return file in self._claimed

    def finish(self, upload: Upload, models: Sequence[Model], everywhere: bool = False) -> list[Model]:
        """After the search of one upload: its models, with what the files around them gave."""
        finished, placed = self._around.attach(upload, models, self._claimed, everywhere)
        self._claimed.update(placed)
        return finished

    def _problems(self, file: File) -> list[Problem]:
        return self._errors.get(file) or [_unrecognized(file)]

    def failures(self, allow_none: bool = False, excludes: bool = False) -> Iterator[Model]:
        """At the end: what fails and belongs to no model, or why there is no model at all."""
        others = [file for file in self._others if file not in self._claimed]
        is_all = not (self._found or allow_none)
        strays, unread = self._around.strays(), self._around.unread(is_all)
        accounted = {each.file for each in unread}
        suspects = [file for file in others if file not in accounted and _is_named_as_model(file)]
        suspects += [file for file in self._around.lost if file not in self._claimed]
        if not is_all:
            for file in dict.fromkeys([*suspects, *strays]):
                own = self._problems(file) if file in suspects else []
                yield Model(None, (file,), problems=_together(own, strays.get(file, ())))
            for each in unread:
                yield Model(None, (each.file,), problems=(unsupported.problem([each], beside_model=False),))
            return
        suspects += [f for f in others if f not in suspects and (self._errors.get(f) or lfs_pointer(f))]
        doubtful = (f for f in others if len(others) == 1 or f.name.lower().endswith(_DOUBTFUL_SUFFIXES))
        suspects = suspects or list(filter(impostor, doubtful))
        others = [file for file in others if file.archive is None]
        problems = [problem for file in suspects for problem in self._problems(file)]
        if unread:
            problems.append(unsupported.problem(unread, beside_model=False))
        if not problems:
            paths = [file.path for file in others]
            message = f"There is no model in {listed(paths)}." if paths else "There are no files."
            message += " Files that match `exclude` were left out." if excludes else ""
            weights = any(path.lower().endswith(_WEIGHTS_SUFFIXES) for path in paths)
            hint = _WEIGHTS_ALONE if weights else unsupported.SUPPORTED
            problems = [Problem(RuleId.UNRECOGNIZED, message, hint, file=paths[0] if paths else None)]
        together = _together(problems, [problem for found in strays.values() for problem in found])
        files = [*suspects, *(each.file for each in unread[:_LISTED])] or others[:_LISTED]
        yield Model(None, tuple(dict.fromkeys([*files, *strays])), problems=together)


def _is_named(file: File, entry: str) -> bool:
    """A file in an archive answers to its path there too."""
    return file.path == entry or (file.archive is not None and file.path == f"{file.archive.path}/{entry}")


def named_by(entry: str, models: Sequence[Model]) -> list[Model]:
    """The models whose main file is `entry`, or failing that, those that have such a file."""
    entry = entry.removeprefix("./")
    chosen = [model for model in models if _is_named(model.files[0], entry)]
    return chosen or [model for model in models if any(_is_named(file, entry) for file in model.files)]


def upload_models(upload: Upload, entry: str | None = None) -> list[Model]:
    """Every model of an upload, those that cannot be read included, or the one that `entry` names.

    There is always at least one, and with an `entry` exactly one.
    """
    return choose_models(upload, entry)[0]


def choose_models(upload: Upload, entry: str | None) -> tuple[list[Model], list[str]]:
    """`upload_models`, and the paths of the uploaded files that hold any of what `entry` passed over."""
    search = Search(entry and entry.removeprefix("./"))
    models = list(search.models(upload, upload))
    nothing = not models
    # Of the models in a folder, the first answers for the other files there.
    first = named_by(entry, models) if entry else []
    models = search.finish(upload, list(dict.fromkeys([*first, *models])), everywhere=True)
    models += search.failures()
    if entry is None or nothing:
        return models, []
    chosen = named_by(entry, models)
    if len(chosen) != 1:
        return [_no_choice(entry, chosen, models)], []
    others = {file for model in models for file in model.files}.difference(chosen[0].files)
    return chosen, sorted({file.outermost.path for file in others})


def _no_choice(entry: str | None, chosen: Sequence[Model], models: Sequence[Model]) -> Model:
    entries = tuple(model.files[0] for model in chosen or models)
    names = listed([file.path for file in entries])
    if chosen:
        hint = "Name the main file of one in the `entry` field."
        problem = Problem(RuleId.AMBIGUOUS, f"The upload holds {len(chosen):,} models: {names}.", hint)
    else:
        message = f"The entry {entry} is not a model of this upload, which holds {names}."
        problem = Problem(RuleId.UNRECOGNIZED, message, "Give the path as it was uploaded.", file=entry)
    return Model(None, entries, problems=(problem,))
