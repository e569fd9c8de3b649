"""The sides of a diff that are on a server: their audits, reports and files, and a worker's comparison."""

from __future__ import annotations

import hashlib
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from audit.exports.plain import printable
from audit.report import GraphView, Report
from cli.client import Server
from cli.options import NoVerdict
from cli.progress import ProgressMeter
from cli.references import overturn_of, resolve

if TYPE_CHECKING:
    from audit.diff import Diff
    from audit.diff.files import Opened

_FIRST_WAIT_SECONDS = 3
_POLL_SECONDS = 25
_UPLOAD_WAIT_SECONDS = 60
"""The verdict is known by then, and is held back no longer than this for the sake of a diff."""


def _by_worker(server: Server, before_id: int, after_id: int, timeout: float) -> Diff:
    deadline, wait = time.monotonic() + timeout, _FIRST_WAIT_SECONDS
    while True:
        asked = time.monotonic()
        seconds = f"{max(min(deadline - asked, wait), 0):.3f}"
        query = {"against": before_id, "basis": "values", "wait": seconds}
        answer = server.json("GET", f"audits/{after_id}/diff", params=query, allow=429)
        if "tensors" in answer:
            found: Diff = answer
            return found
        if answer.get("status") != "pending":
            raise NoVerdict(
                f"The server is too busy to compare the values. {answer.get('detail', '')}".strip()
            )
        if time.monotonic() >= deadline:
            raise NoVerdict(f"The server has not compared the values after {timeout:g} s.")
        if wait != _POLL_SECONDS:
            click.echo("Waiting for the server to compare the values.", err=True)
            wait = _POLL_SECONDS
        # A busy server answers at once instead of waiting.
        time.sleep(max(min(asked + 1, deadline) - time.monotonic(), 0))


def figures_warning(refusal: NoVerdict) -> str:
    return printable(f"Only figures were compared. {refusal.message}")


def since_baseline(server: Server, audit: dict[str, Any], timeout: float) -> tuple[Diff | None, list[str]]:
    """The diff that follows an upload's report, and any warning. By values if a worker is quick enough."""
    if audit["baseline_id"] is None:
        return None, []
    reply = server.request("GET", f"audits/{audit['id']}/diff", allow=404)
    if not reply.is_success:
        return None, []
    found: Diff = reply.json()
    # An earlier release has no basis but figures. Of equal or unreadable bytes, values say no more.
    if "basis" not in found or found["unreadable"] or found["counts"]["same"] == len(found["tensors"]):
        return found, []
    try:
        return _by_worker(server, audit["baseline_id"], audit["id"], min(timeout, _UPLOAD_WAIT_SECONDS)), []
    except NoVerdict as refusal:
        return found, [figures_warning(refusal)]


class StoredSide:
    """The audit that NAME@REF stands for."""

    def __init__(self, server: Server, name: str, ref: str) -> None:
        self._server, self._title, self._audit = server, f"{name}@{ref}", resolve(server, name, ref)
        if self._audit["status"] != "done":
            raise NoVerdict(f"The server has no finished audit of {self._title}.")
        self.warnings = [printable(overturn)] if (overturn := overturn_of(self._audit)) else []
        self._route = f"audits/{self._audit['id']}"

    def report(self) -> Report:
        report: Report = self._server.json("GET", f"{self._route}/report")
        return report

    def graph(self, entry: str) -> GraphView:
        part = {"part": entry} if self._audit["format"] == "bundle" else {}
        graph: GraphView = self._server.json("GET", f"{self._route}/graph", params=part)
        return graph

    def compared_by_worker(self, before: StoredSide, timeout: float) -> Diff:
        return _by_worker(self._server, before._audit["id"], self._audit["id"], timeout)

    def compared_by_figures(self, before: StoredSide) -> Diff:
        found: Diff = self._server.json("GET", f"{self._route}/diff", params={"against": before._audit["id"]})
        return found

    def _download(self, file: dict[str, Any], target: Path) -> None:
        route, size = f"{self._route}/files/{quote(file['path'])}", file["bytes"]
        digest = hashlib.sha256()
        with target.open("wb") as stream, ProgressMeter(f"Downloading {file['path']}") as meter:
            for chunk in self._server.download(route, 0, size):
                digest.update(chunk)
                stream.write(chunk)
                meter(stream.tell(), size)
        if digest.hexdigest() != file["sha256"]:
            raise NoVerdict(f"{file['path']} of {self._title} arrived with another SHA-256 than was audited.")

    def downloaded(self, shapes: dict[str, tuple[int, ...]], keep: ExitStack) -> Opened:
        from audit.diff.uploads import StoredUpload, open_upload

        folder = Path(keep.enter_context(tempfile.TemporaryDirectory(prefix="weighbridge-")))
        files = self._server.json("GET", f"{self._route}/files")["items"]
        # No name that the server gives becomes a path here.
        blobs = {file["sha256"]: folder / str(number) for number, file in enumerate(files)}
        for file in {file["sha256"]: file for file in files}.values():
            self._download(file, blobs[file["sha256"]])
        stored = StoredUpload(
            hashes={file["path"]: file["sha256"] for file in files},
            entry=self._audit["entry"],
            input_shapes={name: list(shape) for name, shape in shapes.items()},
            analysis=None,
            has_companions="chat_templates" in self.report(),
        )
        return open_upload(blobs, stored, keep)
