"""How fast the service gives a verdict and answers lists, and how fast its database grows."""

from __future__ import annotations

import itertools
import json
import os
import re
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks import history
from benchmarks.measuring import GIB, MIB, Row, model, reference, run
from tests.backends import Postgres, Redis
from tests.servers import ADMIN_TOKEN, Cluster, Service

_SEEDS = itertools.count()
_CHECKER = "import sys, onnx; onnx.checker.check_model(sys.argv[1])"
_LISTS = {
    "inventory": ["/api/v1/models", "/"],
    "history": ["/api/v1/models/m1/history", "/api/v1/models/m1/history?verdict=fail", "/models/m1"],
    "filtered lists": [f"/api/v1/audits?{query}" for query in history.QUERIES],
    "metrics": ["/metrics"],
}


def _databases() -> list[str]:
    if shutil.which("postgres") and shutil.which("redis-server"):
        return ["SQLite", "PostgreSQL"]
    print("postgres or redis-server is not on PATH, so PostgreSQL is left out.", file=sys.stderr)
    return ["SQLite"]


@contextmanager
def _installation(database: str, workers: int = 1) -> Iterator[Service]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="weighbridge-bench-"))
        if database == "SQLite":
            yield stack.enter_context(Service(folder))
            return
        postgres, redis = stack.enter_context(Postgres(durable=True)), stack.enter_context(Redis())
        urls = {"database_url": postgres.new_database(), "broker_url": redis.new_database()}
        yield stack.enter_context(Cluster(folder, workers=workers, **urls))


def small_onnx() -> bytes:
    """1 MB in 100 tensors and 100 nodes, with new values each time."""
    rng, width, layers = np.random.default_rng(next(_SEEDS)), 70, 50
    nodes, weights = [], []
    for n in range(layers):
        for name, shape in ((f"fc{n}.weight", (width, width)), (f"fc{n}.bias", width)):
            weights.append(numpy_helper.from_array(rng.normal(0, 0.1, shape).astype(np.float32), name))
        nodes += [
            helper.make_node("Gemm", [f"v{n}", f"fc{n}.weight", f"fc{n}.bias"], [f"g{n}"], f"fc{n}"),
            helper.make_node("Relu", [f"g{n}"], [f"v{n + 1}"], f"relu{n}"),
        ]
    ports = [
        [helper.make_tensor_value_info(f"v{n}", onnx.TensorProto.FLOAT, [1, width])] for n in (0, layers)
    ]
    graph = helper.make_graph(nodes, "chain", *ports, weights)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    ).SerializeToString()


def _upload(service: Service, path: Path) -> float:
    """The seconds of a whole curl process that sends a model which the service has not seen."""
    reply = service.folder / "reply.json"
    form = ["-H", f"Authorization: Bearer {ADMIN_TOKEN}", "-F", "model=bench", "-F", f"file=@{path}"]
    cost = run(["curl", "-sS", "--noproxy", "*", "-o", reply, *form, f"{service.url}/api/v1/audits?wait=600"])
    audit = json.loads(reply.read_text())
    if audit.get("verdict") != "pass" or audit["analysis_reused"]:
        raise RuntimeError(f"The upload was not audited afresh and passed: {audit}")
    return cost.seconds


def _medians(pairs: list[tuple[float, float]]) -> list[float]:
    return [statistics.median(times) for times in zip(*pairs, strict=True)]


def small_upload() -> Iterator[Row]:
    for database in _databases():
        with _installation(database) as service:
            path, pairs = service.folder / "model.onnx", []
            for _ in range(18):
                path.write_bytes(small_onnx())
                pairs.append((_upload(service, path), run([sys.executable, "-c", _CHECKER, path]).seconds))
        ours, theirs = _medians(pairs[3:])
        yield Row(
            f"Upload to verdict, a new 1 MB ONNX model, {database}",
            f"{ours:.3g} s",
            f"`onnx.checker` in a new process: {theirs:.3g} s",
            f"{ours / theirs:.2f} times",
            "at most 0.5",
            ours / theirs <= 0.5,
        )


def large_upload() -> Iterator[Row]:
    with model("safetensors", 2 * GIB) as path, _installation("SQLite") as service:
        service.audit({"model.onnx": small_onnx()})
        pairs = []
        for number in range(3):
            with path.open("r+b") as stream:
                stream.seek(-4, os.SEEK_END)
                stream.write(np.float32(number).tobytes())
            os.sync()
            pairs.append((_upload(service, path), run(reference("sha256", path)).seconds))
            for blob in service.data_dir.glob("blobs/??/*"):
                blob.unlink()
        status = Path(f"/proc/{service.process.descendants()[0]}/status").read_text()
    peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024
    ours, theirs = _medians(pairs)
    yield Row(
        "Upload to verdict, 2 GiB safetensors",
        f"{ours:.3g} s, web process {peak / MIB:,.0f} MiB",
        f"SHA-256: {theirs:.3g} s",
        f"{ours / theirs:.2f} times",
        "at most 4, under 200 MiB",
        ours / theirs <= 4 and peak < 200 * MIB,
    )


def lists() -> Iterator[Row]:
    """Of each kind of list, the request that slows down most."""
    for database in _databases():
        with _installation(database) as small, _installation(database) as large:
            browsers = [_filled(large, 100_000), _filled(small, 1_000)]
            for kind, routes in _LISTS.items():
                times = {
                    route: _medians([[_time_get(browser, route) for browser in browsers] for _ in range(15)])
                    for route in routes
                }
                route, (slow, fast) = max(times.items(), key=lambda item: item[1][0] / item[1][1])
                yield Row(
                    f"{kind.capitalize()} at 100,000 audits, {database}: `{route}`",
                    f"{slow * 1000:.1f} ms",
                    f"1,000 audits: {fast * 1000:.1f} ms",
                    f"{slow / fast:.2f} times",
                    "at most 3",
                    slow / fast <= 3,
                )


def _filled(service: Service, audits: int):
    """A browser that is logged in to the service, which now has this many audits."""
    first = service.audit({"model.onnx": small_onnx()}, model="m0")
    with closing(service.database()) as database:
        history.multiply(database, first["id"], audits)
    browser = service.client(prefix="")
    csrf_token = re.findall(r'name="csrf_token" value="([^"]+)"', browser.get("/login").text)[0]
    browser.post("/login", data={"token": ADMIN_TOKEN, "csrf_token": csrf_token})
    return browser


def _time_get(browser, route: str) -> float:
    start = time.perf_counter()
    browser.get(route).raise_for_status()
    return time.perf_counter() - start


def throughput() -> Iterator[Row]:
    """Eight clients send new models, and each waits for its verdict."""
    count = 200
    for database in _databases():
        for workers in (1, 2) if database == "PostgreSQL" else (1,):
            with _installation(database, workers) as service, ThreadPoolExecutor(8) as clients:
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
