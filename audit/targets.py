"""Targets such as `onnxruntime@1.17`: reads them, and spells the releases of a runtime."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from typing_extensions import TypedDict

from parsers.phrases import clipped
from parsers.runtimes import RUNTIMES, Spelling

MAX_TARGETS = 100
_TARGET = re.compile(r"([a-z][a-z0-9_.-]{0,39})@(\d{1,9}(?:\.\d{1,9}){0,3})", re.ASCII)
_LISTED_IN_FULL = 12


class Target(NamedTuple):
    runtime: str
    version: str
    """As it was written."""
    in_policy: bool = False

    def __str__(self) -> str:
        return f"{self.runtime}@{self.version}"

    def release(self) -> str:
        """The known release that it means. If there is none, a ValueError names the known ones."""
        if self.runtime not in RUNTIMES:
            raise ValueError(_unknown_runtime(self.runtime))
        profile = RUNTIMES[self.runtime].profile()
        if isinstance(profile, Spelling) and (release := profile.release_for(self.version)):
            return release
        releases = profile.releases()
        meant = [r for r in releases if _line(r) == self.version or numbers(r) == numbers(self.version)]
        if not meant:
            raise ValueError(f"{self} is not a known release. {_known(self, releases)}")
        return meant[-1]


class KnownRuntime(TypedDict):
    name: str
    """As a target spells it."""
    title: str
    formats: list[str]
    releases: list[str]
    """Oldest first."""


def known_runtimes() -> list[KnownRuntime]:
    return [
        KnownRuntime(
            name=r.name, title=r.title, formats=list(r.formats), releases=list(r.profile().releases())
        )
        for r in RUNTIMES.values()
    ]


def parse_target(text: str, *, in_policy: bool = False) -> Target:
    """Checks only the spelling, since a server may know releases that its client does not."""
    spelt = text.strip().lower()
    if spelt.partition("@")[0] == "litert":
        # One product has two series of release numbers, and they overlap.
        raise ValueError(
            "litert@ is ambiguous. Write tflite@ with a TensorFlow version, or ai-edge-litert@ with a "
            "version of that package."
        )
    if not (match := _TARGET.fullmatch(spelt)):
        raise ValueError(
            f"{clipped(text, 80)!r} is not a target. Write NAME@VERSION, such as onnxruntime@1.17. "
            "`weighbridge targets` lists the known ones."
        )
    return Target(match[1], match[2], in_policy)


def parse_targets(texts: Iterable[str], *, in_policy: bool = False, known: bool = True) -> tuple[Target, ...]:
    """Each once. Unless `known` is false, all must be known here."""
    targets = tuple(dict.fromkeys(parse_target(text, in_policy=in_policy) for text in texts))
    if len(targets) > MAX_TARGETS:
        raise ValueError(f"There are more than the limit of {MAX_TARGETS} targets.")
    for target in targets if known else ():
        target.release()
    return targets


def numbers(release: str) -> tuple[int, ...]:
    """Sorts the releases of one runtime. 17 and 17.0 are equal."""
    return tuple(map(int, re.sub(r"(\.0+)+$", "", release).split(".")))


def _line(release: str) -> str:
    return ".".join(release.split(".")[:2])


def first_text(release: str, releases: Sequence[str]) -> str:
    """As the start of a range: without the patch number, unless that leaves out an earlier patch."""
    before = releases[: releases.index(release)]
    return release if before and _line(before[-1]) == _line(release) else _line(release)


def last_text(release: str, releases: Sequence[str]) -> str:
    return first_text(release, releases[::-1])


def range_text(first: str, last: str, releases: Sequence[str]) -> str:
    start, end = first_text(first, releases), last_text(last, releases)
    if first == last:
        return max(start, end, key=len)
    if _line(first) == _line(last) and start != end:
        return f"{first} to {last}"
    return start if start == end else f"{start} to {end}"


def ranges_text(chosen: Collection[str], releases: Sequence[str]) -> str:
    """`1.16 to 1.18, 1.30`."""
    runs = (list(run) for is_chosen, run in groupby(releases, chosen.__contains__) if is_chosen)
    return ", ".join(range_text(run[0], run[-1], releases) for run in runs)


def lines(releases: Sequence[str]) -> list[str]:
    """The releases without their patch numbers."""
    return list(dict.fromkeys(map(_line, releases)))


def _known(target: Target, releases: Sequence[str]) -> str:
    if patches := [release for release in releases if _line(release) == _line(target.version)]:
        return f"Known in that line: {', '.join(patches)}."
    known = lines(releases)
    if len(known) <= _LISTED_IN_FULL:
        return f"Known: {', '.join(known)}."
    earlier = [line for line in known if numbers(line) < numbers(target.version)]
    nearest = f", the nearest being {earlier[-1]}" if earlier else ""
    if earlier and (later := known[len(earlier) :]):
        nearest += f" and {later[0]}"
    return f"Known: {known[0]} to {known[-1]}{nearest}. `weighbridge targets` lists them."


def _unknown_runtime(name: str) -> str:
    close = difflib.get_close_matches(name, RUNTIMES, 1)
    guess = f" Did you mean {close[0]}?" if close else ""
    return f"{name} is not a known runtime.{guess} Known: {', '.join(RUNTIMES)}."
