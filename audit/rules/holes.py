"""weights.hole: a stretch of a file that was never written. It is reported in place of all that it caused."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from audit.holes.evidence import Evidence, is_paged
from audit.holes.runs import PAGE, Run
from audit.learned import Learned
from audit.scan import Scan
from parsers.model import Model, Tensor
from parsers.phrases import count_of, listed
from parsers.problems import Cause, Diagnosis, Problem, RuleId
from parsers.reading import Reader

_RECORD_HEAD = 16
"""A record that breaks off in a hole may start so many bytes before it."""
_TAIL = Diagnosis(
    Cause.CUT_DOWNLOAD,
    "The file was probably allocated in full, and its download or copy then stopped. Copy it again.",
)
_MIDDLE = Diagnosis(
    Cause.CUT_DOWNLOAD,
    "A part of a parallel or resumed download probably never arrived. Copy the file again.",
)
_OF_LAYOUT = (RuleId.HOLE, RuleId.CORRUPT, RuleId.SIZE_MISMATCH)
_OF_SHAPES = (RuleId.SHAPE_CONFLICT, RuleId.SHAPE_MISMATCH)


def _is_met_in(problem: Problem, run: Run) -> bool:
    """Whether the parser wanted a record where the run is, and knows no other cause of its absence."""
    if problem.rule not in _OF_LAYOUT or problem.offset is None or problem.cause:
        return False
    # A zip that has lost its directory is reported at its end. A file that declares more is truncated.
    if problem.offset == run.file.size:
        return run.stop == run.file.size and problem.rule == RuleId.CORRUPT and not problem.expected_bytes
    return run.start - _RECORD_HEAD <= problem.offset < run.stop


def _breaks_framing(run: Run, problems: Iterable[Problem]) -> bool:
    # Of wrong sizes, only a count that reads as zero speaks for a hole.
    met = [
        p for p in problems if _is_met_in(p, run) and (p.rule != RuleId.SIZE_MISMATCH or p.actual_bytes == 0)
    ]
    if run.stop < run.file.size or -run.start % PAGE <= _RECORD_HEAD:
        return bool(met)
    # Zeros at the end may also be padding, or a tensor of zeros in which the file is truncated.
    in_tensors = sum(piece.stop - piece.start for piece in run.pieces) >= _RECORD_HEAD
    return any(
        problem.rule == RuleId.HOLE or (in_tensors and problem.offset != run.file.size) for problem in met
    )


def find(model: Model, scanned: Scan, learned: Learned, problems: Iterable[Problem]) -> list[Run]:
    """`problems` are all that are known so far, with their causes."""
    runs = scanned.zeros.runs(model)
    if not runs:
        return []
    of_checksums = set(scanned.problems)
    by_file: dict[str | None, list[Problem]] = defaultdict(list)
    for problem in problems:
        if problem.rule in _OF_LAYOUT and problem not in of_checksums:
            by_file[problem.file].append(problem)
    with Reader() as reader:
        evidence = Evidence(runs, scanned.figures, learned, reader)
        holes = {
            (run.file, run.start)
            for run in runs
            if _breaks_framing(run, by_file[run.file.path]) or evidence.is_hole(run)
        }
    failed = scanned.corrupt()
    if not holes and not failed:
        return []

    def is_confirmed(run: Run) -> bool:
        """Where a checksum fails, or another hole is known, it is enough that a run follows pages."""
        inside = [p.tensor for p in run.pieces if p.stop - p.start > _RECORD_HEAD and not p.is_whole]
        if not inside or not is_paged(run):
            return False
        return any(tensor.name in failed for tensor in inside) or (
            bool(holes) and evidence.touches_learned(run)
        )

    return [run for run in runs if (run.file, run.start) in holes or is_confirmed(run)]


def tensors_in(holes: Iterable[Run]) -> set[Tensor]:
    return {piece.tensor for hole in holes for piece in hole.pieces}


def _problem(hole: Run) -> Problem:
    file, length = hole.file, hole.stop - hole.start
    pieces = [p for p in hole.pieces if p.is_whole or p.stop - p.start >= _RECORD_HEAD]
    is_tail = hole.stop == file.size
    if length == file.size:
        message = f"All {length:,} bytes of {file.path} are zeros."
    else:
        end = "its end" if is_tail else f"byte {hole.stop:,}"
        message = f"{file.path} has {length:,} zero bytes in a row, from byte {hole.start:,} to {end}."
    if pieces:
        names = [piece.tensor.name if piece.is_whole else f"part of {piece.tensor.name}" for piece in pieces]
        many = f"{count_of(len(names), 'tensor')}: " if len(names) > 3 else ""
        message += f" They overwrite {many}{listed(names, 3)}."
    first = pieces[0].tensor if pieces else None
    node, name = (first.node, first.name) if first else (None, None)
    problem = Problem(RuleId.HOLE, message, None, file.path, hole.start, node, name)
    return problem.sized(length, 0).explained(_TAIL if is_tail else _MIDDLE)


def _is_sized_in(problem: Problem, hole: Run) -> bool:
    """A wrong size of a tensor whose data reaches into the hole, which may have erased its shape."""
    if problem.rule != RuleId.SIZE_MISMATCH or problem.tensor is None or problem.offset is None:
        return False
    return problem.offset < hole.start < problem.offset + (problem.actual_bytes or 0) < hole.file.size


def explain(holes: Sequence[Run], problems: Iterable[Problem]) -> Iterator[Problem]:
    """One problem for each hole, then the problems that no hole caused."""
    yield from map(_problem, holes)
    touched = {tensor.name for tensor in tensors_in(holes)}
    lost = {piece.tensor.name for hole in holes for piece in hole.pieces if piece.is_whole}
    by_file: dict[str | None, list[Run]] = defaultdict(list)
    for hole in holes:
        by_file[hole.file.path].append(hole)
    # Integer constants are the sizes and axes from which shapes are worked out.
    shapes_lost = any(t.role == "constant" and t.dtype in ("int32", "int64") for t in tensors_in(holes))
    for problem in problems:
        caused = (
            problem.tensor in lost
            or (problem.rule == RuleId.CORRUPT and problem.tensor in touched and not problem.in_weights)
            or (problem.rule in _OF_SHAPES and shapes_lost)
            or any(_is_met_in(problem, h) or _is_sized_in(problem, h) for h in by_file[problem.file])
        )
        if not caused or problem.rule.startswith("security."):
            yield problem
