"""How fast the service answers lists when it holds many audits."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import closing

from benchmarks import history
from benchmarks.installations import databases, installation, small_onnx
from benchmarks.measuring import Row, medians
from tests.servers import Service
from tests.service.dashboard.browsing import logged_in_client

_TARGET = "target=onnxruntime@1.18"
_RECORDED = "filters that find no model"
"""No target: their counts go through every model, which is all their work if no row is shown."""
_LISTS = {
    "inventory": ["/api/v1/models", "/"],
    "inventory by standing": ["/?standing=pass", "/?alias=production&standing=pass"],
    "inventory by target": [f"/?{_TARGET}&outcome=loads", f"/?{_TARGET}&outcome=loads&alias=production"],
    _RECORDED: ["/?standing=unchecked", f"/?{_TARGET}", f"/api/v1/targets/models?{_TARGET}"],
    "history": ["/api/v1/models/m1/history", "/api/v1/models/m1/history?verdict=fail", "/models/m1"],
    "filtered lists": [f"/api/v1/audits?{query}" for query in history.QUERIES],
    "metrics": ["/metrics"],
}


def lists() -> Iterator[Row]:
    """Of each kind of list, the request that slows down most."""
    for database in databases():
        with installation(database) as small, installation(database) as large:
            browsers = [_filled(large, 100_000), _filled(small, 1_000)]
            for kind, routes in _LISTS.items():
                times = {
                    route: medians([[_time_get(browser, route) for browser in browsers] for _ in range(15)])
                    for route in routes
                }
                route, (slow, fast) = max(times.items(), key=lambda item: item[1][0] / item[1][1])
                target = ("", None) if kind == _RECORDED else ("at most 3", slow / fast <= 3)
                yield Row(
                    f"{kind.capitalize()} at 100,000 audits, {database}: `{route}`",
                    f"{slow * 1000:.1f} ms",
                    f"1,000 audits: {fast * 1000:.1f} ms",
                    f"{slow / fast:.2f} times",
                    *target,
                )


def _filled(service: Service, audits: int):
    """A browser that is logged in to the service, which now has this many audits."""
    first = service.audit({"model.onnx": small_onnx()}, model="m0")
    with closing(service.database()) as database:
        history.multiply(database, first["id"], audits)
    return logged_in_client(service)


def _time_get(browser, route: str) -> float:
    start = time.perf_counter()
    browser.get(route).raise_for_status()
    return time.perf_counter() - start
