"""The table of operators: category, rule, and what each stored input is for."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from parsers.model import Role
from parsers.onnx.contrib import MICROSOFT, NCHWC, NHWC
from parsers.onnx.rules import layout, normalization, products
from parsers.onnx.rules.call import Rule, cost_only
from parsers.onnx.rules.convolution import Convolution, pooled
from parsers.onnx.rules.products import Product


class Entry(NamedTuple):
    rule: Rule | None = None
    roles: Mapping[int, Role] = {}
    since: int = 1
    """The opset from which the rule holds."""


def _layer(rule: Convolution | Product) -> Entry:
    return Entry(
        rule, {rule.weight: "weight"} if rule.bias is None else {rule.weight: "weight", rule.bias: "bias"}
    )


def _recurrent(gates: int) -> Entry:
    return Entry(partial(products.recurrent, gates=gates), {1: "weight", 2: "weight", 3: "bias"})


# The gain of a normalisation counts as a bias, since residual networks start it at zero.
_AFFINE: dict[int, Role] = {1: "bias", 2: "bias"}
_LAYER_NORM = Entry(normalization.layer_norm, roles=_AFFINE)
_SAME = Entry(normalization.same_as_input)
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"

_STANDARD = {
    "Conv": _layer(Convolution()),
    "ConvTranspose": _layer(Convolution(transposed=True)),
    "ConvInteger": _layer(Convolution(bias=None, per_channel=(3,), result="int32")),
    "DeformConv": _layer(Convolution(bias=3)),
    "QLinearConv": _layer(Convolution(3, 8, per_channel=(4, 5), result=7)),
    "Gemm": _layer(Product(bias=2, matrices=True)),
    "MatMul": _layer(Product()),
    "MatMulInteger": _layer(Product(per_column=(3,), result="int32")),
    "QLinearMatMul": _layer(Product(3, per_column=(4, 5), result=7)),
    "Einsum": Entry(products.einsum, {1: "weight"}),
    "Attention": Entry(products.attention),
    "RNN": _recurrent(1),
    "GRU": _recurrent(3),
    "LSTM": _recurrent(4),
    "BatchNormalization": Entry(normalization.per_channel, roles={**_AFFINE, 3: "state", 4: "state"}),
    "InstanceNormalization": Entry(normalization.per_channel, roles=_AFFINE),
    "GroupNormalization": Entry(normalization.group_norm, roles=_AFFINE),
    "LayerNormalization": _LAYER_NORM,
    "RMSNormalization": _LAYER_NORM,
    "SimplifiedLayerNormalization": _LAYER_NORM,
    "PRelu": Entry(partial(normalization.with_broadcast_weight, what="slope"), roles={1: "bias"}, since=7),
    "SoftmaxCrossEntropyLoss": Entry(normalization.cross_entropy),
    "QuantizeLinear": Entry(normalization.quantised),
    "DequantizeLinear": Entry(normalization.quantised),
    "Gather": Entry(roles={0: "weight"}),
    "Reshape": Entry(layout.reshape, since=5),
    "Expand": Entry(layout.expand),
    "ConstantOfShape": Entry(layout.constant_of_shape),
    "CenterCropPad": Entry(layout.center_crop_pad),
    "Resize": Entry(layout.resize),
    "Slice": Entry(layout.slice_axes, since=10),
    "SpaceToDepth": Entry(layout.space_to_depth),
    "Transpose": Entry(layout.transpose),
    **dict.fromkeys(("Split", "Squeeze", "Tile", "TopK"), Entry(layout.require_vectors, since=6)),
    **{f"Reduce{name}": Entry(layout.require_vectors) for name in _REDUCTIONS.split()},
    **dict.fromkeys(("Affine", "ImageScaler", "MemcpyFromHost", "MemcpyToHost", "Scale"), _SAME),
    **dict.fromkeys(
        ("MeanVarianceNormalization", "ParametricSoftplus", "ScaledTanh", "ThresholdedRelu"), _SAME
    ),
}
_EARLIER = {
    "GroupNormalization": (21, Entry(partial(normalization.group_norm, per_group=True), _AFFINE)),
    "Mod": (28, Entry(products.integer_modulo)),
}
"""The opset in which a standard operator changed, and its entry before that."""

_PACKED = Entry(products.packed_product, {1: "weight", 2: "scale", 3: "scale", 5: "bias"})
_QUANTISED_EXPERT: tuple[Role, ...] = ("weight", "scale", "bias")
_PROJECTED = Entry(products.projected_attention, {1: "weight", 2: "bias"})
_MICROSOFT = {
    "FusedConv": _STANDARD["Conv"],
    "QLinearConv": _STANDARD["QLinearConv"],
    "FusedGemm": _STANDARD["Gemm"],
    "QGemm": _layer(Product(3, 6, (4, 5), result=8, matrices=True)),
    **dict.fromkeys(("FusedMatMul", "FusedMatMulActivation", "TransposeMatMul"), _STANDARD["MatMul"]),
    "DynamicQuantizeMatMul": _layer(Product(bias=4, per_column=(2, 3))),
    "MatMulIntegerToFloat": _layer(Product(bias=6, per_column=(3, 5), result=2)),
    "MatMulInteger16": _layer(Product(result="int32")),
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4"), _PACKED),
    **dict.fromkeys(("Attention", "QAttention"), _PROJECTED),
    "MultiHeadAttention": Entry(products.attention),
    "DynamicQuantizeLSTM": _STANDARD["LSTM"],
    "EmbedLayerNormalization": Entry(
        normalization.embedding, {2: "weight", 3: "weight", 5: "bias", 6: "bias"}
    ),
    "QEmbedLayerNormalization": Entry(roles={2: "weight", 3: "weight", 5: "bias", 6: "bias"}),
    "GatherBlockQuantized": Entry(roles={0: "weight", 2: "scale", 3: "scale"}),
    "MoE": Entry(roles={slot: "bias" if slot % 2 else "weight" for slot in range(2, 8)}),
    "QMoE": Entry(roles={slot: _QUANTISED_EXPERT[(slot - 2) % 3] for slot in range(2, 11)}),
    **dict.fromkeys(("NhwcConv", "NhwcFusedConv"), Entry(roles=_STANDARD["Conv"].roles)),
    **dict.fromkeys(
        ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
        Entry(normalization.per_feature, {2: "bias", 3: "bias", 4: "bias"}),
    ),
    "BiasGelu": Entry(normalization.per_feature, {1: "bias"}),
    "FastGelu": Entry(normalization.fast_gelu, {1: "bias"}),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _STANDARD["QuantizeLinear"]),
    **dict.fromkeys(("NhwcMaxPool", "QLinearAveragePool", "QLinearGlobalAveragePool"), Entry(pooled)),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), Entry(layout.quantised_pair)),
    "QLinearConcat": Entry(layout.quantised_concat),
    **dict.fromkeys(("Gelu", "QuickGelu", "BiasAdd", "BiasSoftmax", "GroupNorm", "RotaryEmbedding"), _SAME),
    **dict.fromkeys(("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"), _SAME),
}
# The blocked layout pads its channels, so its weights are not checked against its inputs.
_ENTRIES = {
    "": _STANDARD,
    MICROSOFT: _MICROSOFT,
    NCHWC: {"Conv": Entry(cost_only(Convolution()), _STANDARD["Conv"].roles)},
    NHWC: {op: _STANDARD[op] for op in ("Conv", "ConvTranspose", "QLinearConv")},
}

# The first category with a word that is part of the operator's name.
_CATEGORIES = {
    "recurrent": "LSTM GRU RNN",
    "attention": "Attention",
    "convolution": "Conv",
    "linear": "MatMul Gemm Einsum MoE",
    "normalization": "Norm LRN",
    "pooling": "Pool Unpool RoiAlign",
    "quantization": "Quantize Dequantize",
    "activation": "elu Elu GLU Sigmoid Tanh Softmax Softplus Softsign Hardmax Swish Mish Clip Shrink Dropout",
    "control": "If Loop Scan Optional SequenceMap",
    "shape": "Shape Reshape Size Squeeze Unsqueeze Flatten Transpose Concat Split Slice Gather Scatter "
    "Expand Tile Pad Resize Upsample Space Crop Cast Identity Compress Sequence Reorder Trilu Col2Im Grid",
    "data": "Constant Random Range EyeLike OneHot Window Bernoulli Multinomial",
    "math": "Add Sub Mul Div Mod Pow Sqrt Exp Log Abs Neg Sign Sum Mean Min Max Reduce Floor Ceil Round "
    "Erf Sin Cos Tan Asin Acos Atan Reciprocal Equal Less Greater And Or Xor Not Where Bit Cum TopK "
    "DFT STFT Det Is Rotary",
}

PASS_THROUGH = frozenset(("Cast", "DequantizeLinear", "Identity", "QuantizeLinear", "Transpose"))
"""A stored tensor that one of these reads is for whatever their result is for."""


def category(op: str) -> str:
    if op == "ConstantOfShape":
        return "data"
    return next(
        (name for name, words in _CATEGORIES.items() if any(word in op for word in words.split())), "other"
    )


def entry(domain: str, op: str, opset: int) -> Entry:
    """For an operator that the runtime knows."""
    if not domain and op in _EARLIER and opset < _EARLIER[op][0]:
        return _EARLIER[op][1]
    found = _ENTRIES.get(domain, {}).get(op, Entry())
    return found if opset >= found.since else Entry(roles=found.roles)
