"""Which releases of a runtime refuse a model and why, worked out from the model's stored needs."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from audit.report import NeedEntry
from parsers.runtimes import RUNTIMES, Refusal, TargetRuntime


@dataclass(slots=True)
class Obstacle:
    """One cause for which a release refuses the model."""

    refusal: Refusal
    need: NeedEntry
    """The first with this cause. One of the whole model, such as its opset, goes before any node's."""
    refusals: dict[str, Refusal]
    """Of that need, by release."""
    nodes: int


def as_stored(facts: tuple[Any, ...]) -> list[Any]:
    return [as_stored(fact) if isinstance(fact, tuple) else fact for fact in facts]


def as_facts(stored: list[Any]) -> tuple[Any, ...]:
    return tuple(as_facts(fact) if isinstance(fact, list) else fact for fact in stored)


class Support:
    def __init__(self, runtime: TargetRuntime, needs: Iterable[NeedEntry]) -> None:
        profile = runtime.profile()
        self.runtime = runtime.name
        self.releases = list(profile.releases())
        self._obstacles: dict[str, dict[str, Obstacle]] = {release: {} for release in self.releases}
        for need in sorted(needs, key=lambda need: need["node"] is not None):
            found = list(profile.refusals(as_facts(need["facts"])))
            by_release = dict(reversed(found))
            for release, refusal in found:
                obstacle = Obstacle(refusal, need, by_release, 0)
                self._obstacles[release].setdefault(refusal.subject, obstacle).nodes += need["nodes"]

    def obstacles(self, release: str) -> list[Obstacle]:
        return list(self._obstacles[release].values())

    def loading(self) -> list[str]:
        return [release for release in self.releases if not self._obstacles[release]]


def support_of(runtime: TargetRuntime, needs: Sequence[NeedEntry]) -> Support:
    """An analysis and its judgement ask the same, so the last few answers are kept."""
    return _remembered(runtime, json.dumps(needs))


@lru_cache(maxsize=4)
def _remembered(runtime: TargetRuntime, needs: str) -> Support:
    return Support(runtime, json.loads(needs))


def runtimes_of(format_name: str | None) -> list[TargetRuntime]:
    return [runtime for runtime in RUNTIMES.values() if format_name in runtime.formats]
