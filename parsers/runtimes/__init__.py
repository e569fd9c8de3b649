"""The runtimes that a policy can name as targets, and the terms in which a model states what it needs of one.

A parser lists a model's needs, which are stored with its analysis. A runtime's profile then says, from the
needs alone, whether one of its releases refuses the model. So a profile imports no parser and reads no file.
"""

from __future__ import annotations

import importlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable


class Need(NamedTuple):
    """One thing that a runtime must support to load a model."""

    facts: tuple[Any, ...]
    """Its kind, then what a profile has to know, such as `("import", "ai.onnx", 21)`.

    Text, numbers, None and tuples of them, since it is stored as JSON. Stored needs outlive the code that
    wrote them, so a kind's fields never change, and a profile lets a kind that it does not know pass.
    """
    node: str | None = None
    graph: Hashable = None
    """The Graph that holds the node."""
    others: int = 0
    """How many further nodes have the same need."""


class Refusal(NamedTuple):
    """Why one release does not meet a need."""

    subject: str
    """What it lacks, to open a sentence: `Trilu on bool`, `IR version 10`. One subject gives one error."""
    fix: str | None = None
    """How to change the model so that this release loads it, in whole sentences."""
    silent: bool = False
    """The release loads the model, and then fails or gives wrong results."""


class Profile(Protocol):
    def releases(self) -> Sequence[str]:
        """Every known release as a target spells it, oldest first: `1.16.0`, `20230816`, `17`."""

    def refusals(self, facts: tuple[Any, ...]) -> Iterable[tuple[str, Refusal]]:
        """Each release that does not meet the need, with the reason. What is unknown is met."""


@runtime_checkable
class Spelling(Protocol):
    """A profile whose releases have other names too."""

    def release_for(self, version: str) -> str | None:
        """The release that a target's version means. None leaves it to the rule for all runtimes."""


class TargetRuntime(NamedTuple):
    name: str
    """As a target spells it."""
    title: str
    formats: tuple[str, ...]
    location: str
    """`module:attribute` of its profile, under this package."""

    def profile(self) -> Profile:
        module, _, attribute = self.location.partition(":")
        profile: Profile = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
        return profile


_RUNTIMES: tuple[TargetRuntime, ...] = (
    TargetRuntime("onnxruntime", "ONNX Runtime", ("onnx", "ort"), "ort.profile:PROFILE"),
    TargetRuntime("tflite", "TensorFlow Lite", ("tflite",), "tflite:TFLITE"),
    TargetRuntime("ai-edge-litert", "LiteRT", ("tflite",), "tflite:LITERT"),
    TargetRuntime("ncnn", "ncnn", ("ncnn",), "ncnn:NCNN"),
    TargetRuntime("ios", "Core ML on iOS", ("coreml",), "coreml:IOS"),
    TargetRuntime("macos", "Core ML on macOS", ("coreml",), "coreml:MACOS"),
)
RUNTIMES = {runtime.name: runtime for runtime in _RUNTIMES}
