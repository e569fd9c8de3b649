"""Analyses the models at the given paths on this machine, downloading those that are remote."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from audit.analysis import analyse_model
from audit.memory import collect_rarely
from audit.report import Analysis
from cli.progress import ProgressMeter
from cli.sources.downloads import Downloads
from cli.sources.locations import Location
from parsers.model import InputShapes, Model
from parsers.paths import find_models


def opened(
    paths: Sequence[Location],
    shapes: InputShapes,
    keep: ExitStack | None,
    allow_none: bool = False,
    exclude: Sequence[str] = (),
) -> Iterator[tuple[str, Model, Analysis]]:
    """Each with the folder that its paths are relative to, as the user calls it.

    The models' files last until `keep` is closed, or without it until the iteration ends.
    """
    collect_rarely()
    with ExitStack() as own:
        stack = keep or own
        downloads = stack.enter_context(Downloads(exclude))
        local_paths = [downloads.local(path) for path in paths]
        for root, model in find_models(local_paths, allow_none, exclude, keep=stack):
            folder = downloads.name(root)
            with ProgressMeter(f"Reading {model.files[0].path if model.files else folder}") as meter:
                analysis = analyse_model(model, shapes, graphs=False, progress=meter)
            yield folder, model, analysis
