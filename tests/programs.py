"""Finds the programs that tests need, and runs them as servers that end with the test run."""

import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

# The kernel forgets the tie to the parent when the user changes, so the tie comes second.
_LAUNCHER = """
import os, sys
from workers.processes import die_with_parent
parent, user, group = map(int, sys.argv[1:4])
if user != os.getuid():
    os.setgroups([])
    os.setgid(group)
    os.setuid(user)
die_with_parent(parent)
try:
    os.execv(sys.argv[4], sys.argv[4:])
except PermissionError:
    sys.exit(f"User {user} cannot run {sys.argv[4]}. Every folder above it must be open to all users.")
"""
_PORTS = random.SystemRandom()


def lacking(reason):
    if os.environ.get("WEIGHBRIDGE_TEST_STRICT") == "1":
        pytest.fail(f"{reason}, and WEIGHBRIDGE_TEST_STRICT=1 allows no skip", pytrace=False)
    pytest.skip(reason)


def program(name):
    return shutil.which(name) or lacking(f"{name} is not on PATH")


def eventually(probe, seconds=60):
    """The first true value that `probe` gives."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} seconds"
        time.sleep(0.03)
    return value


def free_ports(count):
    """Below the range of outgoing connections, one of which could take the port during a restart."""
    ports = set()
    while len(ports) < count:
        port = _PORTS.randrange(15000, 32000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)


def descendants(pid):
    """Process ids, each parent before its children."""
    listing = subprocess.run(
        [program("ps"), "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=True
    )
    parents = dict(map(int, line.split()) for line in listing.stdout.splitlines())
    found = [pid]
    for parent in found:
        found.extend(child for child, its_parent in parents.items() if its_parent == parent)
    return found[1:]


class Server:
    """A subclass gives `command()` and `answers()`. After a stop, it comes back with its port and data."""

    stop_signal = signal.SIGKILL
    refuses_root = False

    def __init__(self):
        # Not under pytest's folder, which only its owner may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="weighbridge-test-"))
        self.user, self.group, self.popen = os.getuid(), os.getgid(), None
        if self.refuses_root and self.user == 0:
            self.user, self.group = pwd.getpwnam("nobody")[2:4]
            os.chown(self.folder, self.user, self.group)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def running(self):
        return self.popen is not None and self.popen.poll() is None

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def launch(self, command):
        launcher = [sys.executable, "-P", "-c", _LAUNCHER, os.getpid(), self.user, self.group]
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                list(map(str, [*launcher, *command])),
                env={"PATH": os.environ["PATH"], "HOME": str(self.folder), "LC_ALL": "C"},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def start(self):
        if not self.running:
            self.popen = self.launch(self.command())
            eventually(lambda: not self.running or self.answers(), 120)
            assert self.running, self.log
        return self

    def stop(self, number=None):
        if self.running:
            self.popen.send_signal(number or self.stop_signal)
            self.popen.wait(60)
