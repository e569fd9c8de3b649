"""One-node models that ask a release what its schemas and kernels do not say."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from parsers.runtimes.ort.registry import OPSET, TYPE

MICROSOFT = "com.microsoft"
UNKNOWN_ATTRIBUTE = "no_such_attribute"


class Trial(NamedTuple):
    domain: str
    op: str
    settings: dict[str, Any]
    """What is on trial. With none, it is the control: the operator's trials count only if it runs."""
    model: ModelProto


def _model(node, inputs, stored, opsets, ir_version=8) -> ModelProto:
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = helper.make_graph([node], "trial", inputs, outputs, stored)
    imports = [helper.make_opsetid(*each) for each in ({"": 13} | opsets).items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=ir_version)


def versioned(opsets: dict[str, int], ir_version: int = 8) -> ModelProto:
    """A model that any release runs, but for its versions."""
    node = helper.make_node("Constant", [], ["y"], value=numpy_helper.from_array(np.ones(1, np.float32)))
    return _model(node, [], [], opsets, ir_version)


def with_weight(code: int) -> ModelProto:
    """A model that returns a weight of this element type, so that it needs no kernel."""
    weight = numpy_helper.from_array(np.ones(8, helper.tensor_dtype_to_np_dtype(code)), "y")
    graph = helper.make_graph([], "trial", [], [helper.make_tensor_value_info("y", code, [8])], [weight])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def with_unknown_attribute(schema: dict[str, Any]) -> ModelProto:
    """The runtime looks at a node's attributes before its types, so those need not fit."""
    inputs, outputs = ([f"{side}{n}" for n in range(schema[side][0])] for side in ("inputs", "outputs"))
    node = helper.make_node(schema["op"], inputs, outputs, domain=schema["domain"], **{UNKNOWN_ATTRIBUTE: 1})
    declared = [helper.make_tensor_value_info(name, TensorProto.COMPLEX128, None) for name in inputs]
    return _model(node, declared, [], {schema["domain"]: schema["since"]})


def _trial(domain, op, opset, operands, settings, **attributes) -> Trial:
    """The first operand is fed, so that the node is not folded. The others are stored, or None."""
    names = [f"x{slot}" if operand is not None else "" for slot, operand in enumerate(operands)]
    attributes |= {name: value for name, value in settings.items() if name not in (TYPE, OPSET)}
    node = helper.make_node(op, names, ["y"], domain=domain, **attributes)
    code = helper.np_dtype_to_tensor_dtype(operands[0].dtype)
    fed = helper.make_tensor_value_info(names[0], code, operands[0].shape)
    stored = [
        numpy_helper.from_array(a, name) for name, a in zip(names[1:], operands[1:], strict=True) if name
    ]
    return Trial(domain, op, settings, _model(node, [fed], stored, {domain: opset}))


def _ones(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return np.ones(shape, dtype)


def _matmul_nbits(**settings: int) -> Trial:
    bits, size = settings.get("bits", 4), settings.get("block_size", 32)
    operands = [_ones(2, 2 * size), _ones(16, 2, size * bits // 8, dtype=np.uint8), _ones(32)]
    return _trial(MICROSOFT, "MatMulNBits", 1, operands, settings, K=2 * size, N=16, bits=4, block_size=32)


def _gather_block_quantized(**settings: int) -> Trial:
    table = _ones(4, 32 * settings.get("bits", 4) // 8, dtype=np.uint8)
    operands = [table, _ones(2, dtype=np.int64), _ones(4, 1)]
    return _trial(MICROSOFT, "GatherBlockQuantized", 1, operands, settings, block_size=32)


def _dft(**settings: int) -> Trial:
    return _trial("", "DFT", 17, [_ones(1, 5, 2 if settings.get("inverse") else 1)], settings)


def _fused_activations() -> Iterator[Trial]:
    """Every release has the other activations that the optimiser fuses."""
    for domain, op in ((MICROSOFT, "FusedConv"), (f"{MICROSOFT}.nchwc", "Conv")):
        for settings in ({}, {"activation": "HardSwish"}):
            yield _trial(domain, op, 1, [_ones(1, 16, 2, 2), _ones(16, 16, 1, 1)], settings)


def _blocks_of_scales() -> Iterator[Trial]:
    for op, dtype in (("QuantizeLinear", np.float32), ("DequantizeLinear", np.int8)):
        yield _trial("", op, 21, [_ones(2, 2, dtype=dtype), _ones()], {})
        for size in (16, 32, 64, 128, 256):
            yield _trial("", op, 21, [_ones(2, 2 * size, dtype=dtype), _ones(2, 2)], {"block_size": size})


def _types() -> Iterator[Trial]:
    """Kernels that are registered and not written, and function bodies that are expanded and invalid."""
    for op, gates in (("GRU", 3), ("LSTM", 4)):
        for settings in ({}, {TYPE: "float64"}):
            operands = (_ones(1, n, 1, dtype=settings.get(TYPE, "float32")) for n in (1, gates, gates))
            yield _trial("", op, 14, list(operands), settings, hidden_size=1)
    for op, count in (("LayerNormalization", 2), ("LogSoftmax", 1), ("Softmax", 1)):
        yield _trial("", op, 18, [_ones(2)] * count, {})
        for opset in (18, 19):
            operands, settings = [_ones(2, dtype="float16")] * count, {OPSET: opset, TYPE: "float16"}
            yield _trial("", op, opset, operands, settings)
            # With these the node has no body, and gets casts.
            for stash in (0, TensorProto.FLOAT16, TensorProto.DOUBLE) if op == "LayerNormalization" else ():
                yield _trial("", op, opset, operands, settings | {"stash_type": stash})


def of_settings() -> Iterator[Trial]:
    yield from (*_fused_activations(), *_blocks_of_scales(), *_types())
    yield from (_dft(), _dft(inverse=1, onesided=1))
    yield _gather_block_quantized()
    for bits in (2, 4, 8):
        yield _gather_block_quantized(bits=bits)
    yield _matmul_nbits()
    for bits in range(1, 9):
        yield _matmul_nbits(bits=bits)
    yield _matmul_nbits(bits=8, accuracy_level=4)
    for size in (8, 16, 32, 64, 128, 256, 512):
        yield _matmul_nbits(block_size=size)
