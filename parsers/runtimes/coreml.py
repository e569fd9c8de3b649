"""Core ML on iOS and macOS, by a model's specification version. tools/coreml_profiles.py writes the table."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from parsers.runtimes import Refusal

_TABLE = json.loads(Path(__file__).with_name("coreml.json").read_bytes())
_FIRST_CONVERTED = 4
_FIRST_WITH_PROGRAMS = 6


def _numbers(version: str) -> list[int]:
    return [*map(int, version.split(".")), 0, 0, 0][:4]


def _major(version: str) -> list[int]:
    """Up to macOS 10.15, a major release had two numbers."""
    numbers = _numbers(version)
    return numbers[: 2 if numbers[0] == 10 else 1]


class _System:
    def __init__(self, name: str) -> None:
        self._name = name
        self._newest: dict[str, int] = _TABLE[name]

    def releases(self) -> Sequence[str]:
        return list(self._newest)

    def release_for(self, version: str) -> str | None:
        """A deployment target is the oldest system to serve: 17.4 is 17, and 11 is not 11.2."""
        alike = [release for release in self._newest if _major(release) == _major(version)]
        return next((release for release in reversed(alike) if _numbers(release) <= _numbers(version)), None)

    def refusals(self, facts: tuple[Any, ...]) -> Iterator[tuple[str, Refusal]]:
        if facts[0] == "specification":
            for release, newest in self._newest.items():
                if facts[1] > newest:
                    yield release, Refusal(f"Core ML specification version {facts[1]}", self._fix(release))

    def _fix(self, release: str) -> str:
        if self._newest[release] < _FIRST_CONVERTED:
            return "coremltools no longer converts for this system, so raise the app's deployment target."
        arguments = f"minimum_deployment_target=coremltools.target.{self._name}{release.replace('.', '_')}"
        if self._newest[release] < _FIRST_WITH_PROGRAMS:
            arguments += ', convert_to="neuralnetwork"'
        return f"Convert the model again with `{arguments}`."


IOS, MACOS = _System("iOS"), _System("macOS")
