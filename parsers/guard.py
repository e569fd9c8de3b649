"""Turns whatever goes wrong while a file is read into a problem of that file."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from parsers.limits import LimitExceeded
from parsers.problems import Malformed, Problem, RuleId
from parsers.upload import File

_Read = TypeVar("_Read")


def internal_failure(path: str | None, error: Exception) -> Problem:
    """Keeps a bug in Weighbridge from passing a model, or from losing the other reports."""
    import logging

    logging.getLogger(__name__).debug("failed on %s", path, exc_info=error)
    message = f"Weighbridge could not finish reading {path}: {type(error).__name__}: {error}"
    hint = "This is a bug in Weighbridge, perhaps triggered by a damaged file. Please report it."
    return Problem(RuleId.AUDIT_FAILED, message, hint, file=path)


def guarded(file: File, read: Callable[[], _Read]) -> _Read | Problem:
    """Only MemoryError and OSError get through, which say nothing about the file."""
    try:
        return read()
    except Malformed as error:
        return error.problem(file.path)
    except LimitExceeded as error:
        return file.problem(RuleId.LIMIT, str(error))
    except (MemoryError, OSError):
        raise
    except Exception as error:
        return internal_failure(file.path, error)
