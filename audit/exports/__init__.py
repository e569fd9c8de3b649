"""Reports in the forms that people and other programs read."""

from __future__ import annotations

import importlib
import json
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from audit.report import Report, overall_verdict

_SCHEME = re.compile(r"[a-z][a-z0-9]+://?")


@dataclass(frozen=True, slots=True)
class Form:
    media_type: str
    suffix: str
    tensors: Literal["none", "dtypes", "all"] = "none"
    """Which of a report's tensors it reads. For `dtypes`, one of each element type in each part is enough."""


FORMS = {
    "text": Form("text/plain", ".txt"),
    "json": Form("application/json", ".json", "all"),
    "markdown": Form("text/markdown", ".md"),
    "sarif": Form("application/sarif+json", ".sarif"),
    "junit": Form("application/xml", ".xml"),
    "cyclonedx": Form("application/vnd.cyclonedx+json", ".cdx.json", "dtypes"),
    "html": Form("text/html", ".html", "all"),
}


@dataclass(frozen=True, slots=True)
class Subject:
    """A report, with what only its caller knows."""

    report: Report
    folder: str = ""
    """What the report's paths are relative to: a folder, or an address such as `s3://bucket/out`."""
    name: str | None = None
    version: str | None = None
    url: str | None = None
    """Its page on a server."""

    @property
    def scheme(self) -> str:
        """Such as `s3://`. Empty for a folder on this machine."""
        return found[0] if (found := _SCHEME.match(self.folder)) else ""

    def path(self, relative: str | None) -> str:
        folder = self.folder.removeprefix(self.scheme)
        return self.scheme + posixpath.normpath(posixpath.join(folder, relative or "."))

    @property
    def title(self) -> str:
        if self.name:
            return f"{self.name}@{self.version}" if self.version else self.name
        return self.path(self.report["entry"])


def render(form: str, reports: Sequence[Report | Subject]) -> str:
    """`form` is a key of FORMS. Its module is imported only when it is asked for."""
    subjects = [report if isinstance(report, Subject) else Subject(report) for report in reports]
    if form == "json":
        plain = [subject.report for subject in subjects]
        return json.dumps({"verdict": overall_verdict(plain), "reports": plain}, allow_nan=False) + "\n"
    if form not in FORMS:
        raise ValueError(f"{form!r} is not a report format. Use one of {', '.join(FORMS)}.")
    text: str = importlib.import_module(f"audit.exports.{form}").render(subjects)
    return text
