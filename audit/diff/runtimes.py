"""The releases of a runtime that load only one of two models."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from audit.diff.result import RunsOnChange
from audit.phrases import mid_sentence
from audit.report import Description, ReleaseRange, RunsOn, model_hashes
from audit.targets import first_text, numbers, range_text


def _range_of(release: str, side: RunsOn) -> ReleaseRange | None:
    """None for a release that was not known when the report was made."""
    holding = (r for r in side["ranges"] if numbers(r["first"]) <= numbers(release) <= numbers(r["last"]))
    return next(holding, None)


def _only_in(side: RunsOn, other: RunsOn, releases: Sequence[str]) -> list[tuple[str, str, str]]:
    """The first and last of each run of releases that `side` loads and `other` refuses, and a reason."""
    runs: list[tuple[str, str, str]] = []
    for previous, release in zip([None, *releases], releases, strict=False):
        own, theirs = _range_of(release, side), _range_of(release, other)
        if own and theirs and own["loads"] and not theirs["loads"]:
            first = runs.pop()[0] if runs and runs[-1][1] == previous else release
            runs.append((first, release, theirs["reasons"][0]))
    return runs


def _change(before: RunsOn, after: RunsOn) -> Iterator[RunsOnChange]:
    ends = {span[end] for side in (before, after) for span in side["ranges"] for end in ("first", "last")}
    releases, name = sorted(ends, key=numbers), after["runtime"]
    lost, gained = _only_in(before, after, releases), _only_in(after, before, releases)
    if not lost and not gained:
        return
    spans = " and ".join(range_text(first, last, releases) for first, last, _ in lost or gained)
    oldest = after["oldest"]
    if not lost:
        text = f"Now also runs on {name} {spans}"
    elif oldest and numbers(lost[0][0]) < numbers(oldest):
        bound, reason = first_text(oldest, releases), mid_sentence(after["reason"] or "")
        text = f"Now needs {name} {bound} for {reason}, and no longer runs on {spans}"
    else:
        text = f"No longer runs on {name} {spans}, because of {mid_sentence(lost[-1][2])}"
    yield RunsOnChange(runtime=name, before=before["oldest"], after=oldest, narrowed=bool(lost), text=text)


def runs_on_changes(before: Description, after: Description) -> list[RunsOnChange]:
    """Nothing for a side that does not tell, as a broken model or the report of an earlier release."""
    # Of the same files, two reports can differ only in what their profiles knew.
    if model_hashes(before) == model_hashes(after):
        return []
    earlier = {entry["runtime"]: entry for entry in before.get("runs_on") or ()}
    return [
        change
        for entry in after.get("runs_on") or ()
        if entry["runtime"] in earlier
        for change in _change(earlier[entry["runtime"]], entry)
    ]
