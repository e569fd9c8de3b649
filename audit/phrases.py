"""Sizes and large numbers as messages and pages spell them."""

from __future__ import annotations

import re
from collections.abc import Sequence


def _scaled(amount: float, units: Sequence[str]) -> str:
    for unit in units[:-1]:
        if abs(amount) < 999.5:
            return f"{amount:.3g}{unit}"
        amount /= 1000
    return f"{amount:,.1f}{units[-1]}"


def mid_sentence(phrase: str) -> str:
    """Of a phrase that was written to open one. Only an article is known not to be a name."""
    return re.sub(r"^(A|An|The) ", lambda article: article[0].lower(), phrase)


def size_text(size: int) -> str:
    return _scaled(size, (" B", " kB", " MB", " GB", " TB"))


def amount_text(amount: int) -> str:
    return f"{amount:,}" if abs(amount) < 100_000 else _scaled(amount, ("", " k", " M", " G", " T"))
