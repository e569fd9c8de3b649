"""Runs a probe's trials in child processes, since a runtime may crash or hang on a model that is too new."""

from __future__ import annotations

import json
import os
import resource
import signal
from collections.abc import Callable, Iterator
from typing import Any

_SECONDS = 120


def steps_of(trial: Callable[..., Iterator[Any]], *arguments: Any) -> list[Any]:
    """What the trial yielded before it ended, raised or crashed."""
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        with os.fdopen(reader) as lines:
            steps = [json.loads(line) for line in lines]
        os.waitpid(child, 0)
        return steps
    try:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.alarm(_SECONDS)
        with os.fdopen(writer, "w") as lines:
            for step in trial(*arguments):
                print(json.dumps(step), file=lines, flush=True)
    finally:
        os._exit(0)
