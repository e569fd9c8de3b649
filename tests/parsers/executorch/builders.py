"""Programs that ExecuTorch's exporter wrote, and small ones written here for what it never writes."""

import shutil
from pathlib import Path

import numpy as np

from tests.auditing import write_files
from tests.parsers.flatbuffer_writer import flatbuffer
from tests.parsers.layers import BATCH, CASES, measured, pair

SAMPLES = Path(__file__).parent / "samples"


def copy_sample(name, folder):
    return shutil.copytree(SAMPLES / name, folder, dirs_exist_ok=True)


class Program:
    """One method. Its constants are inside the flatbuffer, as in the first programs."""

    def __init__(self):
        self.values, self.constants, self.instructions, self.operators = [], [{}], [], []

    def _add(self, kind, table):
        self.values.append({0: np.uint8(kind), 1: table})
        return len(self.values) - 1

    def tensor(self, *shape, data=None, fields=None):
        table = {0: np.int8(6), 2: np.array(shape, np.int32)} | (fields or {})
        if data is not None:
            table[5] = len(self.constants)
            self.constants.append({0: data})
        return self._add(5, table)

    def weight(self, *shape):
        return self.tensor(*shape, data=np.random.default_rng(0).normal(size=shape).astype("<f4").tobytes())

    def setting(self, value):
        if isinstance(value, list):
            return self._add(7, {0: np.array([self.setting(each) for each in value], np.int64)})
        return self._add(1, {}) if value is None else self._add(2, {0: np.int64(value)})

    def call(self, op, *args):
        self.instructions.append({0: np.uint8(1), 1: {0: len(self.operators), 1: np.array(args, np.int32)}})
        self.operators.append({0: op, 1: "out"})

    def written(self, source, result, delegate=None, fields=None):
        ports = {3: np.array([source], np.int32), 4: np.array([result], np.int32)}
        if delegate:
            self.instructions.append({0: np.uint8(2), 1: {1: np.array([source, result], np.int32)}})
        plan = {0: "forward", 2: self.values, 5: [{2: self.instructions}], 6: self.operators, **ports}
        plan[7] = [{0: delegate, 1: {}}] if delegate else []
        root = {1: [plan], 2: self.constants, 3: [{0: b"compiled for another backend"}]}
        return flatbuffer(root | (fields or {}), b"ET12")

    def save(self, folder, source, result, delegate=None):
        return write_files(folder, {"model.pte": self.written(source, result, delegate)})


def in_executorch(folder, layer):
    program = Program()
    (shape,) = (shape for case, shape, _ in CASES.values() if case == layer)
    source, result = program.tensor(*layer.given), program.tensor(*shape)
    window = [pair(layer.stride), pair(layer.pad), pair(layer.dilation)]
    op, weights, settings = {
        "conv": ("convolution", [layer.weight], [None, *window, 0, [0, 0], layer.groups]),
        "pool": ("max_pool2d", [], [pair(layer.kernel), *window, layer.ceil]),
        "linear": ("linear", [layer.weight], [None]),
        "reshape": ("view_copy", [], [[BATCH, *layer.target]]),
    }[layer.kind]
    arguments = [*(program.weight(*each) for each in weights), *map(program.setting, settings)]
    program.call(f"aten::{op}", source, *arguments, result, result)
    return measured(program.save(folder, source, result))
