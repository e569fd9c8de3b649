"""What `check`, `upload` and `pull` return."""

from dataclasses import dataclass, field

from weighbridge._errors import AuditFailed
from weighbridge._reports import Finding, Report, Verdict


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """The verdict on one or more models. It is true only if they passed, and `str()` gives `text`."""

    verdict: Verdict
    """`fail` if any model failed, or if there was no model."""
    reports: tuple[Report, ...]
    """One for each model."""
    text: str = field(repr=False)
    """The report as the command prints it."""

    @property
    def passed(self) -> bool:
        """Whether the verdict is `pass`."""
        return self.verdict == "pass"

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Those of every report, in order. Waived findings are included."""
        return tuple(finding for report in self.reports for finding in report.findings)

    def raise_for_verdict(self) -> None:
        """Raises `AuditFailed`, with the text report as its message, unless the verdict is `pass`."""
        __tracebackhide__ = True  # pytest then shows the failure at the caller's line.
        if not self.passed:
            raise AuditFailed(self.text.rstrip())

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True, kw_only=True)
class UploadResult(Result):
    """A server's verdict. If there were no files to send, it is `fail` and the fields below are None."""

    audit_id: int | None
    model: str | None
    version: str | None
    url: str | None
    """The audit's page on the dashboard."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PulledFile:
    """A file in the folder of a pull."""

    path: str
    """From the folder, with forward slashes."""
    bytes: int
    sha256: str


@dataclass(frozen=True, slots=True, kw_only=True)
class PullResult:
    """The audit whose files are now in `folder`. `str()` gives `text`."""

    model: str
    version: str
    audit_id: int
    url: str
    """The audit's page on the dashboard."""
    folder: str
    """An absolute path, with links resolved."""
    files: tuple[PulledFile, ...]
    """Without model.sig."""
    signed: bool
    """Whether the folder has model.sig. It has not been checked against a key."""
    downloaded_bytes: int
    removed: tuple[str, ...]
    """The paths that only the earlier pull had."""
    text: str = field(repr=False)
    """What the command prints."""

    def __str__(self) -> str:
        return self.text
