"""Runs inside one release: gives the index of each layer type, and what some models compute."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ncnn
import numpy as np

from tools.forks import steps_of


def _running(graph: str, weights: str, inputs: list[Any]) -> Iterator[Any]:
    net = ncnn.Net()
    net.opt.num_threads = 1
    if (net.load_param_bin if graph.endswith(".bin") else net.load_param)(graph) or net.load_model(weights):
        return
    yield "loaded"
    extractor = net.create_extractor()
    # A binary graph has numbers in place of names, so all blobs are given by number.
    for blob, values in enumerate(inputs):
        array = np.array(values, np.float32)
        extractor.input(blob, ncnn.Mat(array).clone())
    status, result = extractor.extract(len(net.blobs()) - 1)
    if status == 0:
        yield np.array(result).tolist()


def main(jobs: str) -> None:
    wanted = json.loads(Path(jobs).read_text())
    layers = {name: ncnn.layer_to_index(name) for name in wanted["layers"]}
    print("\n" + json.dumps({"layers": layers, "run": [steps_of(_running, *job) for job in wanted["run"]]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
