"""Runs the installed `weighbridge` command as a process."""

import os
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent
_INHERITED = ("HOME", "LANG", "TMPDIR", "SYSTEMROOT")


def environment(**variables):
    """Free of this machine's CI and Weighbridge settings."""
    kept = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return (
        kept | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | {k: str(v) for k, v in variables.items()}
    )


def weighbridge(*arguments, cwd=None, **variables):
    done = subprocess.run(
        [BIN / "weighbridge", *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=environment(**variables),
        check=False,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done
