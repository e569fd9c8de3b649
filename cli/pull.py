"""`weighbridge pull`: downloads the files of a passing audit into a folder."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from audit.exports.plain import printable
from audit.phrases import size_text
from cli import options
from cli.output import show
from parsers.phrases import count_of, listed

if TYPE_CHECKING:
    from cli.client import Server
    from weighbridge._results import PullResult

FOLDER = click.Path(file_okay=False, path_type=Path)


def pull_model(server: Server, reference: str, given: Path) -> PullResult:
    from audit.signatures.statement import SIGNATURE_FILE
    from cli.pulling import listing
    from cli.pulling.download import Download
    from cli.pulling.folder import Folder
    from cli.pulling.staging import staging_for
    from weighbridge._results import PulledFile, PullResult

    name, _, ref = reference.partition("@")
    if not name or not ref:
        raise options.NoVerdict(
            f"{reference} must be NAME@REF, as in detector@production or detector@latest."
        )
    audit = listing.passing_audit(server, name, ref)
    uploaded = listing.uploaded_files(server, audit.id)
    files, left_out = listing.audited_files(audit, uploaded), listing.left_out(uploaded)
    wanted = {file.path: file.sha256 for file in files}
    signature = listing.signature_of(server, audit, wanted)
    if isinstance(signature, bytes):
        wanted[SIGNATURE_FILE] = hashlib.sha256(signature).hexdigest()

    path = Path(os.path.realpath(given))
    with staging_for(path) as staging:
        staging.lay_out(file.path for file in files)
        folder = Folder(path, audit.model, staging)
        folder.refuse_own_files(server, wanted)
        download = Download(server, audit.id, staging)
        parts = download.fetch_all(
            [file for file in files if folder.hashes.get(file.path) != file.sha256],
            {sha256: path / present for present, sha256 in folder.hashes.items()},
        )
        if isinstance(signature, bytes) and folder.hashes.get(SIGNATURE_FILE) != wanted[SIGNATURE_FILE]:
            parts[SIGNATURE_FILE] = staging.parts / SIGNATURE_FILE
            parts[SIGNATURE_FILE].write_bytes(signature)
        removed = folder.replace(wanted, parts)

    size = size_text(sum(file.bytes for file in files))
    subject = f"a pull request of {audit.model}" if audit.pull_request else f"{audit.model}@{audit.version}"
    lines = [
        f"Pulled {subject} (audit {audit.id}) into {given}: "
        f"{count_of(len(files), 'file')}, {size}. Downloaded {size_text(download.received_bytes)}.",
        *([f"Left out, since the audit does not cover them: {listed(left_out)}."] if left_out else []),
        *([f"Removed from the earlier pull: {listed(removed)}."] if removed else []),
        f"Not signed. {signature}" if isinstance(signature, str) else f"Signed: {given / SIGNATURE_FILE}",
    ]
    return PullResult(
        model=audit.model,
        version=audit.version,
        audit_id=audit.id,
        url=audit.url,
        folder=str(path),
        files=tuple(PulledFile(path=f.path, bytes=f.bytes, sha256=f.sha256) for f in files),
        signed=isinstance(signature, bytes),
        downloaded_bytes=download.received_bytes,
        removed=tuple(removed),
        text="".join(f"{printable(line)}\n" for line in lines),
    )


@click.command()
@click.argument("reference", metavar="NAME@REF")
@click.argument("folder", type=FOLDER)
@click.option(
    "--timeout",
    type=options.TIMEOUT,
    default=900,
    show_default=True,
    help="Seconds to wait for a server that went down.",
)
@options.server_url
def pull(reference: str, folder: Path, timeout: float, url: str | None) -> None:
    """Download the files of a passing audit.

    REF is an alias, a version, `latest` or `audit:ID`. FOLDER is new, empty, or holds an earlier pull of the
    model. It changes only once every file has arrived with the right hash, and gets model.sig if the audit
    was promoted. An interrupted pull resumes when it is run again.

    \b
    Example:
      weighbridge pull detector@production detector/
    """
    from cli.client import Server

    with Server(url, timeout) as server, options.system_errors():
        show(pull_model(server, reference, folder).text)
