"""Model names, and the patterns by which tokens and webhooks choose among them."""

import json
import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

MAX_NAME_LENGTH = 128
NAME_PATTERN = r"^[A-Za-z0-9._*?-]+$"

# A name of dots alone could not stand in a URL.
MODEL_NAME_PATTERN = r"^\.*[A-Za-z0-9_-][A-Za-z0-9._-]*$"
MODEL_NAME_RULE = (
    f"A model's name is up to {MAX_NAME_LENGTH} letters, digits, '.', '_' and '-', not only dots."
)

ModelName = Annotated[str, Field(pattern=MODEL_NAME_PATTERN, max_length=MAX_NAME_LENGTH)]
NamePattern = Annotated[str, Field(pattern=NAME_PATTERN, max_length=MAX_NAME_LENGTH)]
NamePatterns = Annotated[list[NamePattern], Field(min_length=1, max_length=100)]


def as_regex(patterns: Sequence[str]) -> str:
    """One expression that Python and PostgreSQL read alike. SQLite's LIKE would ignore case."""
    return f"^{_any_of(patterns, star='.', question_mark='.')}$"


def matches(patterns: Sequence[str] | None, name: str) -> bool:
    """No patterns at all, as opposed to an empty list, match every name."""
    return patterns is None or re.fullmatch(as_regex(patterns), name) is not None


def wider_regex(patterns: Sequence[str], key: str | None = None) -> str:
    """Is found in any JSON but a list of patterns that each lie within one of these.

    A pattern lies within another that matches its text, where only a `*` may stand for a `*`. That never
    admits a wider pattern. It refuses a few that are not wider, such as `*a` within `?*`.
    With `key`, the list is that member of an object.
    """
    start = rf'"{key}": ?\[' if key else r"^\["
    inside = _any_of(patterns, star='[^"]', question_mark='[^"*]')
    return rf'^(?!.*{start}")|{start}(?:[^\]]*, ?)?"(?!{inside}")'


def within(inner: Sequence[str] | None, outer: Sequence[str] | None) -> bool:
    """Whether every name that `inner` matches is sure to match `outer`."""
    return outer is None or re.search(wider_regex(outer), json.dumps(inner)) is None


def _any_of(patterns: Sequence[str], *, star: str, question_mark: str) -> str:
    def translate(pattern: str) -> str:
        first, *others = (
            "".join(question_mark if letter == "?" else re.escape(letter) for letter in piece)
            for piece in re.split(r"\*+", pattern)
        )
        # A piece between two stars takes its first place. Trying every place would take exponential time.
        middle = "".join(f"(?:(?!{piece}){star})*{piece}" for piece in others[:-1])
        return f"{first}{middle}{star}*{others[-1]}" if others else first

    return f"(?:{'|'.join(map(translate, patterns))})"
