"""The likely cause of a size error: one that the bytes support, or none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from audit.findings import MAX_PER_RULE
from parsers.causes import EVIDENCE_BYTES, float_width, has_equal_halves, line_end_change
from parsers.impostors import DOWNLOAD_AGAIN, NEVER_WRITTEN, server_reply
from parsers.model import Model, Tensor
from parsers.problems import Cause, Diagnosis, Problem, RuleId
from parsers.upload import File

_CHUNK = 2**20
_BLOCK = 4096


def _written_twice(file: File) -> Diagnosis | None:
    half = file.size // 2
    if half < 16 or len(set(file.head[:half])) < 8 or not has_equal_halves(file):
        return None
    hint = f"The two halves of {file.path} are equal: it was written twice, as by appending. Save it again."
    return Diagnosis(Cause.WRITTEN_TWICE, hint)


def _garbling(file: File, problem: Problem) -> Diagnosis | None:
    if reply := server_reply(file.head):
        return Diagnosis(Cause.SERVER_REPLY, f"{file.path} is {reply}. {DOWNLOAD_AGAIN}")
    expected, actual = problem.expected_bytes, problem.actual_bytes
    if problem.tensor is None and expected is not None and actual is not None:
        return line_end_change(file, actual - expected)
    return line_end_change(file)


def _precision(problem: Problem, file: File, tensors: Iterable[Tensor]) -> Diagnosis | None:
    expected, actual = problem.expected_bytes, problem.actual_bytes
    if not expected or not actual or max(expected, actual) != 2 * min(expected, actual):
        return None
    declared = {tensor.dtype for tensor in tensors}
    start = (problem.offset or 0) if problem.tensor else 0
    width = float_width(file.read(start, min(actual, _CHUNK)))
    if actual < expected and "float32" in declared and width == 16:
        found = "half the size, and reads as float16 where float32 is declared"
    elif actual > expected and "float16" in declared and width == 32:
        found = "double the size, and reads as float32 where float16 is declared"
    else:
        return None
    hint = f"The data is exactly {found}. Take the graph and the weights from the same export."
    return Diagnosis(Cause.FLOAT_WIDTH, hint)


def _truncation(problem: Problem, file: File) -> Diagnosis | None:
    expected, actual = problem.expected_bytes or 0, problem.actual_bytes or 0
    if problem.rule == RuleId.CORRUPT:
        short = problem.in_weights or problem.offset == file.size
    else:
        short = actual < expected and (not problem.tensor or (problem.offset or 0) + expected > file.size)
    if short and file.size == 0:
        return Diagnosis(Cause.EMPTY_FILE, f"{file.path} is empty. {NEVER_WRITTEN.hint}")
    if short and file.size % _BLOCK == 0:
        hint = f"The file ends at a multiple of {_BLOCK:,} bytes: probably an interrupted download."
        return Diagnosis(Cause.CUT_DOWNLOAD, f"{hint} Copy it again.")
    return None


def _padding(problem: Problem, file: File) -> Diagnosis | None:
    surplus = (problem.actual_bytes or 0) - (problem.expected_bytes or 0)
    whole_file = problem.tensor is None and problem.expected_bytes and problem.actual_bytes == file.size
    if (
        whole_file
        and 16 <= surplus <= EVIDENCE_BYTES
        and not file.read(file.size - surplus, surplus).strip(b"\0")
    ):
        hint = "The extra bytes are all zeros, as in a file that was padded or allocated in advance."
        return Diagnosis(Cause.PADDING, hint)
    return None


class Diagnosed(NamedTuple):
    problems: list[Problem]
    garbled: set[str]
    """Files in which nothing is where it should be. Each has one error, and is not measured."""


def diagnose(model: Model) -> Diagnosed:
    """The parser's problems, with hints. A cause that the bytes prove replaces the parser's own guess."""
    files = {file.path: file for file in model.files if file not in model.auxiliary}
    tensors = {tensor.name: tensor for tensor in model.tensors}
    found = Diagnosed([], set())
    looks: Counter[str] = Counter()
    for problem in model.problems:
        file = files.get(problem.file or "")
        if file is None or problem.rule not in (RuleId.SIZE_MISMATCH, RuleId.CORRUPT):
            found.problems.append(problem)
            continue
        looks[file.path] += 1
        if file.path in found.garbled:
            continue
        diagnosis = None
        if looks[file.path] == 1:
            if diagnosis := _garbling(file, problem):
                found.garbled.add(file.path)
            diagnosis = diagnosis or _written_twice(file)
        if not diagnosis and not problem.hint and looks[file.path] <= MAX_PER_RULE:
            concerned = [tensors[problem.tensor]] if problem.tensor in tensors else model.tensors
            diagnosis = (
                _precision(problem, file, concerned) or _truncation(problem, file) or _padding(problem, file)
            )
        found.problems.append(problem.explained(diagnosis))
    return found
