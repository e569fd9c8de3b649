"""Holds an audit or an upload half way, so that a fault strikes at a known point."""

import fcntl
import os
import signal
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from store.blobs import FileBlobs
from tests.faults.ledger import broken_model, temporary_files
from tests.servers import eventually

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it takes file leases and /proc")


@contextmanager
def held_audit(ledger, padding=0, **options):
    """Gives the id of an audit whose worker waits to open the weights, until the block ends.

    Linux makes it wait for our lease on that file, for up to /proc/sys/fs/lease-break-time (45 seconds).
    """
    files, blobs = broken_model(padding), FileBlobs(ledger.service.data_dir / "blobs")
    # Sent beforehand, since an upload compares its files with those that are stored.
    hashes = ledger.put_blobs(files)
    with blobs.open(hashes["net.bin"]) as stream:
        # The signal that announces another reader is SIGIO by default, which would end this process.
        fcntl.fcntl(stream, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        audit_id = ledger.upload_listing(hashes, **options)
        eventually(lambda: fcntl.fcntl(stream, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
        eventually(lambda: has_sandbox(ledger.service))
        yield audit_id


def has_sandbox(service):
    """Only a sandbox works in a scratch folder."""
    running = [process for process in service.started if process.popen.poll() is None]
    folders = (os.path.realpath(f"/proc/{pid}/cwd") for process in running for pid in process.descendants())
    return any(Path(folder).parent.name == "scratch" for folder in folders)


@contextmanager
def half_an_upload(ledger):
    """Gives the socket and the rest of the request, once the service has begun to store the file."""
    service, files = ledger.service, broken_model(padding=2**22)
    request = service.api.build_request(
        "POST",
        "/audits",
        headers={"Connection": "close"},
        data={"model": ledger.model},
        files=[("file", file) for file in files.items()],
    )
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    whole = f"POST {request.url.path} HTTP/1.1\r\n{head}\r\n".encode() + request.read()
    with socket.create_connection(("127.0.0.1", service.port), timeout=90) as client:
        client.sendall(whole[: 2**21])
        eventually(lambda: any((folder / "2").exists() for folder in temporary_files(service.folder)))
        yield client, whole[2**21 :]


def reply_on(client):
    with client.makefile("rb") as stream:
        head, _, body = stream.read().partition(b"\r\n\r\n")
    return httpx.Response(int(head.split()[1]), content=body)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
