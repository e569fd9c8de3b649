"""Reports as one page that needs no other file and runs no script."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from audit import interface
from audit.exports import Subject, plain
from audit.report import overall_verdict
from audit.rules.catalogue import RULES
from parsers import phrases

_HEIGHT = 18


def _shown(value: object) -> object:
    return plain.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _outline(counts: Sequence[int]) -> Markup:
    """The path of a histogram, with bars of width 1."""
    top = max(counts) or 1
    bars = "".join([f"V{_HEIGHT - math.ceil(_HEIGHT * count / top)}h1" for count in counts])
    return Markup(f"M0 {_HEIGHT}{bars}V{_HEIGHT}z")


def render(subjects: Sequence[Subject]) -> str:
    return "".join(pieces(subjects))


def pieces(subjects: Sequence[Subject]) -> Iterator[str]:
    """It goes through each report's tensors once, and keeps none."""
    environment = Environment(
        loader=PackageLoader("audit.exports", "."),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").generate(
        subjects=sorted(subjects, key=lambda subject: subject.report["verdict"] == "pass"),
        verdict=overall_verdict([subject.report for subject in subjects]),
        rules=RULES,
        plain=plain,
        outline=_outline,
        height=_HEIGHT,
        phrases=phrases,
        type_text=interface.type_text,
    )
