"""Sends the files of an upload that the server lacks."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click

from audit.exports.plain import printable
from audit.phrases import size_text
from cli.client import Refused, Server
from cli.local_files import read_chunks, sha256_of
from cli.options import NoVerdict
from cli.progress import ProgressMeter
from cli.resuming import MIN_BYTES, PartSender, body_headers, has_blob
from cli.selection import Selection
from parsers.phrases import count_of, listed


class _Unsendable(NoVerdict):
    """The cause is in one file, and not in the server."""


def announce(selection: Selection) -> None:
    """Says what will leave this machine besides the graphs and weights, and what will not."""
    lines = []
    if beside := sorted(selection.files.keys() - selection.weights):
        lines.append(f"Sending {count_of(len(beside), 'file')} beside the weights:")
        lines += [f"  {path}" for path in beside]
    if selection.ignored:
        lines.append(f"Left out, as git ignores them: {listed(selection.ignored)}.")
    for line in lines:
        click.echo(printable(line), err=True)


def _chunks(path: str, local: Path, size: int, meter: ProgressMeter, start: int, end: int) -> Iterator[bytes]:
    for chunk in read_chunks(local, partial(meter, total=size), start, end):
        start += len(chunk)
        yield chunk
    if start < end or local.stat().st_size != size:
        raise _Unsendable(f"{path} changed while it was being read.")


def _check_name(path: str, is_optional: bool) -> None:
    try:
        path.encode()
    except UnicodeEncodeError:
        raise _Unsendable(f"The name {path} is not valid UTF-8. Rename it before the upload.") from None
    # For a file that is needed, the server decides.
    if is_optional and any(letter < " " or letter == "\\" for letter in path):
        raise _Unsendable("Its name contains a control character or a backslash.")


def _send_file(path: str, local: Path, server: Server) -> tuple[str, int | None]:
    """Its SHA-256, and how much of it was sent. None if the server had it."""
    size = local.stat().st_size
    with ProgressMeter(f"Hashing {local.name}") as meter:
        sha256 = sha256_of(_chunks(path, local, size, meter, 0, size))
    if has_blob(server, sha256):
        return sha256, None
    with ProgressMeter(f"Sending {local.name}") as meter:
        read = partial(_chunks, path, local, size, meter)
        if size >= MIN_BYTES and (sender := PartSender(server, path, sha256, size, read)).send():
            return sha256, size - sender.skipped
        server.request("PUT", f"blobs/{sha256}", body=partial(read, 0, size), headers=body_headers(size))
    return sha256, size


def send(selection: Selection, server: Server) -> dict[str, str]:
    """The SHA-256 of each file that the server now has. For any other, the selection gains a warning."""
    for path in selection.files.keys() - selection.optional:
        _check_name(path, is_optional=False)
    hashes, sent = {}, []
    for path, local in selection.files.items():
        try:
            _check_name(path, path in selection.optional)
            hashes[path], size = _send_file(path, local, server)
        except (OSError, _Unsendable, Refused) as error:
            if path not in selection.optional:
                raise
            reason = f"{error.strerror}." if isinstance(error, OSError) else error.message
            selection.warnings.append(f"{path} is left out. {reason}")
        else:
            sent += [] if size is None else [size]
    had = f" The server already had {count_of(len(hashes) - len(sent), 'file')}." * (len(sent) < len(hashes))
    click.echo(f"Sent {count_of(len(sent), 'file')}, {size_text(sum(sent))}.{had}", err=True)
    return hashes
