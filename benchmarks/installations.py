"""The services that benchmarks start, and a small model to send them."""

from __future__ import annotations

import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.backends import Postgres, Redis
from tests.servers import Cluster, Service

_SEEDS = itertools.count()


def databases() -> list[str]:
    if shutil.which("postgres") and shutil.which("redis-server"):
        return ["SQLite", "PostgreSQL"]
    print("postgres or redis-server is not on PATH, so PostgreSQL is left out.", file=sys.stderr)
    return ["SQLite"]


@contextmanager
def installation(database: str, workers: int = 1) -> Iterator[Service]:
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
