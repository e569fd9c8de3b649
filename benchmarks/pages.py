"""What each page, route and export of a very large audit costs the web process, and the audit its worker.

To tune some routes, print the rows of `pages((20_000, 2_000), only="graph/", every_row=True)`. Linux only.
"""

from __future__ import annotations

import ctypes
import re
import tempfile
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import httpx
from sqlalchemy import Text, cast, func, select

from audit.exports import FORMS
from benchmarks.installations import installation
from benchmarks.measuring import MIB, Row, model
from service.app import create_app
from store.database.schema import migrate
from store.database.tables import Audit, Graph, Tensor
from store.settings import Settings
from tests.servers import ADMIN_TOKEN, Service
from tests.service.dashboard.browsing import logged_in_client
from workers.context import Context

WRITERS = {"tensors": "many_tensors", "nodes": "onnx_nodes"}
_TIMES, _GROWTH = 12, 100 * MIB
_WARM_UP = 400
"""The size of the audit on which a route is first asked for, so that its imports and templates are loaded."""
_ENOUGH_SECONDS = 0.4
_LEFT_OVER = 30 * MIB
"""A web process that has kept this much is replaced, with whatever it has cached."""
_IN_ONE_VISIT = "/graph/"
"""These routes share one new process. The first, a drawing, pays for the index that the others use."""
_POLICY = 'allowed_dtypes = ["float32"]'
"""It has a rule that looks at every tensor."""

_QUERIES = {
    "/audits/{id}/tensors": ["", "q=1&sort=name"],
    "/audits/{id}/waiver-warnings": ["rule=weights.nan&subject=a", "rule=policy.dtype&subject=a"],
    "/audits/{id}/graph/drawing": ["", "open={group}", "node=block77/fc"],
    "/audits/{id}/graph/panel": ["", "at=308", "at={size}"],
    "/audits/{id}/graph/matches": ["q=block77/fc", "q=b"],
    "/api/v1/audits/{id}/report": [f"format={name}" for name in FORMS],
    "/api/v1/audits/{id}/tensors": ["", "format=csv"],
    "/api/v1/audits/{id}/tensors/values": ["name={tensor}"],
    "/api/v1/audits/{id}/diff": ["", "basis=values"],
}
"""Any other route of an audit is asked for with no query."""
_KINDS = {
    "diff": "/diff|/compare",
    "clicks in the graph": "/graph/panel",
    "graph": "/graph",
    "exports": "format=",
    "API": "^/api/",
    "pages": "",
}
"""A route is of the first kind whose pattern it has."""

_Audit = dict[str, object]
"""What fills in a route."""


@dataclass(frozen=True, slots=True)
class _Usage:
    cpu_seconds: float
    growth: int

    def __str__(self) -> str:
        return f"{self.cpu_seconds:.3g} s of CPU, grows by {self.growth / MIB:,.0f} MiB"


class _Process:
    """Growth is counted from the size of the new process, so memory that is used again counts too."""

    def __init__(self, pid: int) -> None:
        self._folder, self._clock = Path(f"/proc/{pid}"), ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(self._clock)):
            raise ProcessLookupError(pid)
        self._idle = self._bytes("VmRSS")

    def _bytes(self, field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+) kB", (self._folder / "status").read_text())[0]) * 1024

    def has_grown(self) -> bool:
        return self._bytes("VmRSS") - self._idle > _LEFT_OVER

    def reset(self) -> None:
        (self._folder / "clear_refs").write_text("5")
        self._start = time.clock_gettime(self._clock.value)

    def usage(self) -> _Usage:
        seconds = time.clock_gettime(self._clock.value) - self._start
        return _Usage(seconds, max(self._bytes("VmHWM") - self._idle, 0))


class _Web:
    """The service's web process, and a client that is logged in to it."""

    def __init__(self, service: Service, client: httpx.Client) -> None:
        self.service, self.client, self._process = service, client, None
        client.cookies.update(logged_in_client(service).cookies)

    def restart(self) -> None:
        self.service.stop_web()
        self.service.start_web()
        self._process = None

    def process(self, *, keep: bool = False) -> _Process:
        if self._process and self._process.has_grown() and not keep:
            self.restart()
        self._process = self._process or _Process(self.service.process.descendants()[0])
        return self._process

    def get(self, route: str) -> None:
        with self.client.stream("GET", route) as reply:
            if reply.status_code != 200:
                raise RuntimeError(f"{route} answered {reply.status_code}: {reply.read()[:500]!r}")
            for _ in reply.iter_raw():
                pass

    def wait_for(self, route: str) -> httpx.Response:
        while (reply := self.client.get(route).raise_for_status()).status_code == 202:
            pass
        return reply

    def measure(self, route: str, warm_up: _Audit, large: _Audit, small: _Audit) -> tuple[_Usage, _Usage]:
        """A quick route is asked for several times, as often at both sizes, since one request is noisy."""
        first = self._usage(route, warm_up, large, 1)
        count = min(int(_ENOUGH_SECONDS / first.cpu_seconds), 20)
        rest = self._usage(route, warm_up, large, count) if count else first
        seconds = (first.cpu_seconds + count * rest.cpu_seconds) / (count + 1)
        return _Usage(seconds, max(first.growth, rest.growth)), self._usage(route, warm_up, small, count + 1)

    def _usage(self, route: str, warm_up: _Audit, audit: _Audit, count: int) -> _Usage:
        process = self.process(keep=_IN_ONE_VISIT in route)
        self.get(route.format(**warm_up))
        process.reset()
        for _ in range(count):
            self.get(route.format(**audit))
        total = process.usage()
        return _Usage(total.cpu_seconds / count, total.growth)


def pages(
    sizes: Sequence[int] = (100_000, 10_000),
    *,
    only: str = "",
    models: Sequence[str] = tuple(WRITERS),
    database: str = "SQLite",
    every_row: bool = False,
) -> Iterator[Row]:
    """Of each kind of route, the one that is nearest to a limit. `only` is a pattern that routes must have.

    With SQLite, the database's work is the web process's too.
    """
    for unit in models:
        routes = [r for r in _routes() if re.search(only, r) and (unit == "nodes" or "/graph" not in r)]
        with installation(database) as service, _client(service) as client:
            web, audits = _Web(service, client), []
            for size in (_WARM_UP, *sizes):
                audit, worker = _audited(web, unit, size, routes)
                audits.append(audit)
                if size == sizes[0]:
                    yield _worker_row(service, f"{size:,} {unit}", audit, worker)
            # What the uploads left in its caches would favour one size.
            web.restart()
            visit = [route for route in routes if _IN_ONE_VISIT in route]
            usages = {route: web.measure(route, *audits) for route in routes if route not in visit}
            if visit:
                web.restart()
                usages |= {route: web.measure(route, *audits) for route in visit}
        for kind in reversed(_KINDS):
            own = [route for route in routes if _kind(route) == kind]
            own.sort(key=lambda route: -_share_of_limit(*usages[route]))
            for route in own if every_row else own[:1]:
                large, small = usages[route]
                yield Row(
                    f"{kind[0].upper()}{kind[1:]} at {sizes[0]:,} {unit}: `{route}`",
                    str(large),
                    f"{sizes[1]:,} {unit}: {small}",
                    f"{large.cpu_seconds / small.cpu_seconds:.1f} times",
                    f"at most {_TIMES}, under {_GROWTH // MIB} MiB",
                    _share_of_limit(large, small) <= 1,
                )


def _client(service: Service) -> httpx.Client:
    """Unlike the service's own clients, it outlasts a restart."""
    headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
    return httpx.Client(base_url=service.url, headers=headers, timeout=900, trust_env=False)


def _routes() -> list[str]:
    """Every GET route of the application that names an audit."""
    with tempfile.TemporaryDirectory() as folder:
        context = Context.open(Settings(data_dir=Path(folder)))
        with closing(context.database):
            migrate(context.database)
            rules = create_app(context, "http://localhost").url_map.iter_rules()
    paths = [
        rule.rule.replace("<int:audit_id>", "{id}").replace("<path:path>", "{file}")
        for rule in rules
        if "GET" in rule.methods and "audit_id" in rule.arguments
    ]
    return [f"{path}?{query}".rstrip("?") for path in paths for query in _QUERIES.get(path, [""])]


def _kind(route: str) -> str:
    return next(kind for kind, pattern in _KINDS.items() if re.search(pattern, route))


def _share_of_limit(large: _Usage, small: _Usage) -> float:
    return max(large.cpu_seconds / small.cpu_seconds / _TIMES, large.growth / _GROWTH)


def _upload(web: _Web, path: Path, name: str) -> int:
    fields = {"model": name, "policy": _POLICY}
    with path.open("rb") as file:
        reply = web.client.post("/api/v1/audits", data=fields, files={"file": (path.name, file)})
    audit = reply.raise_for_status().json()
    while audit["status"] in ("queued", "running"):
        audit = web.client.get(f"/api/v1/audits/{audit['id']}?wait=60").raise_for_status().json()
    if audit["verdict"] != "pass":
        raise RuntimeError(f"{name} did not pass: {audit}")
    return audit["id"]


def _audited(web: _Web, unit: str, size: int, routes: Sequence[str]) -> tuple[_Audit, _Usage]:
    """A promoted audit, and what its worker used.

    Another model has the same file. If a diff is asked for, there is an earlier version too.
    """
    name, compares = f"{unit}-{size}", any(_kind(route) == "diff" for route in routes)
    if compares:
        with model(WRITERS[unit], size) as path:
            _upload(web, path, name)
    with model(WRITERS[unit], size, tuned=True) as path:
        worker = _Process(web.service.workers[0].popen.pid) if web.service.workers else web.process()
        worker.reset()
        audit_id = _upload(web, path, name)
        _upload(web, path, f"{name}-copy")
        usage = worker.usage()
    route = f"/api/v1/audits/{audit_id}"
    web.client.put(f"/api/v1/models/{name}/aliases/live", json={"audit_id": audit_id}).raise_for_status()
    if compares:
        web.wait_for(f"{route}/diff?basis=values&wait=60")
    tensor = web.client.get(f"{route}/tensors?limit=1").json()["items"][0]["name"]
    groups = re.findall(r'data-group="(\w+)"', web.client.get(f"/audits/{audit_id}/graph/drawing").text)
    graph = {"size": size, "group": groups[0]} if unit == "nodes" else {}
    return {"id": audit_id, "file": path.name, "tensor": tensor, **graph}, usage


def _worker_row(service: Service, what: str, audit: _Audit, usage: _Usage) -> Row:
    with closing(service.database()) as database, database.read() as session:
        analysis_id = session.get(Audit, audit["id"]).analysis_id
        lengths = select(func.sum(func.length(cast(Tensor.document, Text))))
        text = session.scalar(lengths.filter_by(analysis_id=analysis_id))
        for graph in session.scalars(select(Graph.document).filter_by(analysis_id=analysis_id)):
            text += len(zlib.decompress(graph))
    return Row(
        f"The worker, outside its sandbox, for {what}",
        f"grows by {usage.growth / MIB:,.0f} MiB",
        f"the result as JSON: {text / MIB:,.0f} MiB",
        f"{usage.growth / text:.1f} times",
    )
