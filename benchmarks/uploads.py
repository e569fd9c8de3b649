"""How fast the service gives a verdict, and how fast its database grows."""

from __future__ import annotations

import json
import os
import re
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import history
from benchmarks.installations import databases, installation, small_onnx
from benchmarks.measuring import GIB, MIB, WEIGHBRIDGE, Command, Row, medians, model, reference, run
from tests.servers import ADMIN_TOKEN, Service, unique

_CHECKER = "import sys, onnx; onnx.checker.check_model(sys.argv[1])"


def _require_fresh_pass(audit: dict[str, Any]) -> None:
    if audit.get("verdict") != "pass" or audit["analysis_reused"]:
        raise RuntimeError(f"The upload was not audited afresh and passed: {audit}")


def _upload(service: Service, path: Path) -> float:
    """The seconds of a whole curl process that sends a model which the service has not seen."""
    reply = service.folder / "reply.json"
    form = ["-H", f"Authorization: Bearer {ADMIN_TOKEN}", "-F", "model=bench", "-F", f"file=@{path}"]
    cost = run(["curl", "-sS", "--noproxy", "*", "-o", reply, *form, f"{service.url}/api/v1/audits?wait=600"])
    _require_fresh_pass(json.loads(reply.read_text()))
    return cost.seconds


def small_upload() -> Iterator[Row]:
    for database in databases():
        with installation(database) as service:
            path, pairs = service.folder / "model.onnx", []
            for _ in range(18):
                path.write_bytes(small_onnx())
                pairs.append((_upload(service, path), run([sys.executable, "-c", _CHECKER, path]).seconds))
        ours, theirs = medians(pairs[3:])
        yield Row(
            f"Upload to verdict, a new 1 MB ONNX model, {database}",
            f"{ours:.3g} s",
            f"`onnx.checker` in a new process: {theirs:.3g} s",
            f"{ours / theirs:.2f} times",
            "at most 0.5",
            ours / theirs <= 0.5,
        )


def _upload_by_command(service: Service, path: Path) -> float:
    """The same for `weighbridge upload`. The model is new too, so there is no baseline to compare it with."""
    command: Command = [WEIGHBRIDGE, "upload", path, "--model", name := unique(), "--url", service.url]
    cost = run(["env", f"WEIGHBRIDGE_TOKEN={ADMIN_TOKEN}", "NO_PROXY=*", *command])
    _require_fresh_pass(service.get("/audits", model=name)["items"][0])
    return cost.seconds


def _copy(service: Service, path: Path) -> float:
    """The seconds of a process that hashes the file and syncs a copy to the service's disk."""
    return run(reference("copy", path, service.folder / "copy")).seconds


def large_upload() -> Iterator[Row]:
    ways = {"curl": _upload, "`weighbridge upload`": _upload_by_command, "copy": _copy}
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    with model("safetensors", 2 * GIB) as path, installation("SQLite") as service:
        service.audit({"model.onnx": small_onnx()})
        for number, (name, way) in enumerate([*ways.items()] * 3):
            with path.open("r+b") as stream:
                stream.seek(-4, os.SEEK_END)
                stream.write(np.float32(number).tobytes())
            os.sync()
            seconds[name].append(way(service, path))
            for written in [*service.data_dir.glob("blobs/??/*"), *service.folder.glob("copy")]:
                written.unlink()
        status = Path(f"/proc/{service.process.descendants()[0]}/status").read_text()
    peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024
    theirs = statistics.median(seconds.pop("copy"))
    for name, times in seconds.items():
        ours = statistics.median(times)
        yield Row(
            f"Upload to verdict, 2 GiB safetensors, {name}",
            f"{ours:.3g} s, web process {peak / MIB:,.0f} MiB",
            f"A copy that is hashed and synced: {theirs:.3g} s",
            f"{ours / theirs:.2f} times",
            "at most 1.4, under 200 MiB",
            ours / theirs <= 1.4 and peak < 200 * MIB,
        )


def throughput() -> Iterator[Row]:
    """Eight clients send new models, and each waits for its verdict."""
    count = 200
    for database in databases():
        for workers in (1, 2) if database == "PostgreSQL" else (1,):
            with installation(database, workers) as service, ThreadPoolExecutor(8) as clients:
                uploads = [{"model.onnx": small_onnx()} for _ in range(count + 8)]
                list(clients.map(service.audit, uploads[count:]))
                with closing(service.database()) as store:
                    before, start = history.size_of(store), time.perf_counter()
                    audits = list(clients.map(service.audit, uploads[:count]))
                    rate = count / (time.perf_counter() - start)
                    growth = (history.size_of(store) - before) / count
            if any(audit["verdict"] != "pass" for audit in audits):
                raise RuntimeError("A sound model did not pass.")
            setup = "one process" if database == "SQLite" else ("one worker", "two workers")[workers - 1]
            yield Row(f"New 1 MB ONNX models, {database}, {setup}", f"{rate:.1f} audits a second", "", "")
        yield Row(f"Database growth, 100 tensors, {database}", f"{growth:,.0f} bytes an audit", "", "")
