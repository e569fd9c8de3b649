"""Small ONNX files that only some releases of onnxruntime load."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from audit.support import Support
from audit.targets import numbers
from parsers.runtimes import RUNTIMES, Refusal
from tests.auditing import analyse, write_files


def onnx_file(op="Relu", element=TensorProto.FLOAT, *, count=1, ir=8, opset=14, weight=None):
    """A chain of `count` nodes. With the defaults, every known release loads it."""
    names = ["x", *(f"v{n}" for n in range(count - 1)), "y"]
    stored = [] if weight is None else [numpy_helper.from_array(np.asarray(weight, np.float32), "w")]
    nodes = [
        helper.make_node(op, [names[n], *(t.name for t in stored)], [names[n + 1]], f"{op.lower()}{n}")
        for n in range(count)
    ]
    x, y = (helper.make_tensor_value_info(name, element, (2, 2)) for name in "xy")
    graph = helper.make_graph(nodes, "g", [x], [y], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir)
    return {"model.onnx": model.SerializeToString()}


def from_1_18(**options):
    return onnx_file(ir=10, **options)


def from_1_19(**options):
    return onnx_file("Trilu", TensorProto.BOOL, **options)


def upload_of(folder, files):
    """The analysis that the service would make."""
    write_files(folder, files)
    return analyse({path: folder / path for path in files})


class Listed:
    """A runtime with onnxruntime's releases, whose needs list the lines that refuse them."""

    name = "onnxruntime"

    def __init__(self, up_to="1.21"):
        known = RUNTIMES[self.name].profile().releases()
        self._releases = [release for release in known if numbers(release)[:2] <= numbers(up_to)]

    def profile(self):
        return self

    def releases(self):
        return self._releases

    def refusals(self, facts):
        subject, starts, silent = facts
        refusal = Refusal(subject, "Export it again.", silent)
        return [(release, refusal) for release in self._releases if release.startswith(starts)]


def support(up_to="1.21", silent=False, **refusing):
    """Each keyword is a need, with the releases that refuse it: `Erf="1.16 1.17"`."""
    needs = [
        {"facts": [subject, lines.split(), silent], "node": subject.lower(), "graph": "main", "nodes": 1}
        for subject, lines in refusing.items()
    ]
    return Support(Listed(up_to), needs)
