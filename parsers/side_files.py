"""Checks the files around a model that hold none of its weights: training state and other pickles."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from parsers import pickled, pytorch
from parsers.guard import guarded
from parsers.impostors import impostor, lfs_pointer
from parsers.model import Checksum, Model
from parsers.problems import Problem, RuleId
from parsers.upload import File, Upload

if TYPE_CHECKING:
    from parsers.containers.pickle_records import Global

# As Trainer, Accelerate and DeepSpeed name them. A number is that of a process, or of a further optimizer.
_TRAINING_STATE = re.compile(
    r"(rank\d+-of-\d+-)?(optimizer|scheduler|scaler|sampler|dl_state_dict)(_\d+)?\.(pt|bin)"
    r"|rng_state(_\d+)?\.pth|(random_states|custom_checkpoint)_\d+\.pkl|training_args\.bin"
    r"|\w*mp_rank_\d+_optim_states\.pt"
)
_SECURITY = (RuleId.CODE_EXECUTION, RuleId.UNKNOWN_CLASS)
_DAMAGE = (RuleId.CORRUPT, RuleId.SIZE_MISMATCH, RuleId.WEIGHTS_MISSING)
_UNREAD = (RuleId.LIMIT, RuleId.AUDIT_FAILED, RuleId.UNRECOGNIZED)


class SideFile(NamedTuple):
    file: File
    problems: tuple[Problem, ...] = ()
    checksums: tuple[Checksum, ...] = ()
    imports: frozenset[Global] = frozenset()


def is_training_state(file: File) -> bool:
    """TorchScript is a model under any name."""
    if not _TRAINING_STATE.fullmatch(file.name):
        return False
    return guarded(file, lambda: pytorch.match_file(file)) != "torchscript"


def is_checkpoint(file: File) -> bool:
    return isinstance(guarded(file, lambda: pytorch.match_file(file)), str)


def _as_damage(problem: Problem) -> Problem:
    """None of the model's weights are lost, so it raises no alert about them."""
    members = tuple(map(_as_damage, problem.members))
    return replace(problem, rule=RuleId.CORRUPT, in_weights=False, tensor=None, node=None, members=members)


def _of_checkpoint(file: File, upload: Upload) -> SideFile | None:
    """Training state gets the checks of its container. Of another checkpoint, only the pickles count."""
    opened = pytorch.open_file(file, upload)
    own = [replace(problem, file=file.path) for problem in opened.problems]
    problems = [problem for problem in own if problem.rule in _SECURITY]
    if not is_training_state(file):
        return SideFile(file, tuple(problems)) if problems else None
    problems += [_as_damage(problem) for problem in own if problem.rule in _DAMAGE]
    problems += [problem for problem in own if problem.rule in _UNREAD]
    return SideFile(file, tuple(problems), opened.checksums)


def _checked(file: File, upload: Upload) -> SideFile | None:
    if is_checkpoint(file):
        return _of_checkpoint(file, upload)
    inspection = pickled.inspect(file, upload)
    if inspection.is_pickle or inspection.problems:
        return SideFile(file, tuple(inspection.problems), imports=inspection.imports)
    if _TRAINING_STATE.fullmatch(file.name) and file.name.endswith((".pt", ".pth", "training_args.bin")):
        message = f"{file.path} is not a file that torch wrote. It starts with {file.head[:8].hex(' ')}."
        return SideFile(file, (impostor(file) or file.problem(RuleId.UNRECOGNIZED, message),))
    return None


def check(file: File, upload: Upload) -> SideFile | None:
    """None for a file that is neither a pickle nor training state."""
    found = guarded(file, lambda: _checked(file, upload))
    return SideFile(file, (found,)) if isinstance(found, Problem) else found


def unread_pickle(file: File) -> SideFile:
    """Only a warning, since it may be data that the model does not need."""
    what = "a Git LFS pointer" if lfs_pointer(file) else "not a pickle in a form that Weighbridge reads"
    message = f"{file.path} was not checked: it is {what}."
    return SideFile(file, (file.problem(RuleId.INCOMPLETE, message),) if file.size else ())


def attached(model: Model, sides: list[SideFile], notes: list[Problem]) -> Model:
    files = []
    for side in sides:
        file: File | None = side.file
        while file:
            files.append(file)
            file = file.archive
    joined = model.with_auxiliary(files, [*(problem for side in sides for problem in side.problems), *notes])
    return replace(joined, checksums=(*model.checksums, *(c for side in sides for c in side.checksums)))
