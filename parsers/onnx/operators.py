"""The table of operators: category, shape rule, cost, and what each stored input is for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from parsers.model import Node, Role
from parsers.onnx.contrib import MICROSOFT, NCHWC, NHWC
from parsers.onnx.rules import layout, normalization, products
from parsers.onnx.rules.convolution import Convolution, pooled
from parsers.onnx.rules.operands import Types
from parsers.onnx.rules.products import Product
from parsers.onnx.rules.recurrent import Recurrent


@dataclass(frozen=True, slots=True)
class Entry:
    shapes: Callable[[Node, Types], Types] | None = None
    macs: Callable[[Node, Types, Types], int | None] | None = None
    roles: dict[int, Role] = field(default_factory=dict)
    since: int = 1
    """The opset from which the rules hold."""


def _unknown_cost(node: Node, inputs: Types, outputs: Types) -> None:
    return None


def _roles(weight: int, bias: int | None) -> dict[int, Role]:
    return {weight: "weight"} if bias is None else {weight: "weight", bias: "bias"}


def _convolution(rule: Convolution) -> Entry:
    return Entry(rule.shapes, rule.macs, _roles(rule.weight, rule.bias))


def _product(rule: Product) -> Entry:
    return Entry(rule.shapes, rule.macs, _roles(rule.right, rule.bias))


def _recurrent(rule: Recurrent) -> Entry:
    return Entry(rule.shapes, rule.macs, {1: "weight", 2: "weight", 3: "bias"})


# The gain of a normalisation counts as a bias, since residual networks start it at zero.
_AFFINE: dict[int, Role] = {1: "bias", 2: "bias"}
_QUANTISED_CONV = _convolution(Convolution(3, 8, per_channel=(4, 5), result=7))
_LAYER_NORM = Entry(normalization.stretched, roles=_AFFINE)
_SAME = Entry(normalization.same_as_input)

_STANDARD = {
    "Conv": _convolution(Convolution()),
    "ConvTranspose": _convolution(Convolution(transposed=True)),
    "ConvInteger": _convolution(Convolution(bias=None, per_channel=(3,), result="int32")),
    "DeformConv": _convolution(Convolution(bias=3)),
    "QLinearConv": _QUANTISED_CONV,
    "Gemm": _product(Product(bias=2, matrices=True)),
    "MatMul": _product(Product()),
    "MatMulInteger": _product(Product(per_column=(3,), result="int32")),
    "QLinearMatMul": _product(Product(3, per_column=(4, 5), result=7)),
    "Einsum": Entry(macs=products.einsum_macs, roles={1: "weight"}),
    "Attention": Entry(macs=products.attention_macs),
    "RNN": _recurrent(Recurrent(1)),
    "GRU": _recurrent(Recurrent(3)),
    "LSTM": _recurrent(Recurrent(4)),
    "BatchNormalization": Entry(normalization.per_channel, roles={**_AFFINE, 3: "state", 4: "state"}),
    "InstanceNormalization": Entry(normalization.per_channel, roles=_AFFINE),
    "GroupNormalization": Entry(normalization.grouped, roles=_AFFINE),
    "LayerNormalization": _LAYER_NORM,
    "RMSNormalization": _LAYER_NORM,
    "SimplifiedLayerNormalization": _LAYER_NORM,
    "PRelu": Entry(normalization.sloped, roles={1: "bias"}, since=7),
    "QuantizeLinear": Entry(normalization.quantised),
    "DequantizeLinear": Entry(normalization.quantised),
    "Gather": Entry(roles={0: "weight"}),
    "Reshape": Entry(layout.reshaped, since=5),
    "Expand": Entry(layout.expanded),
    "ConstantOfShape": Entry(layout.filled_to_shape),
    "Resize": Entry(layout.resized),
    "Slice": Entry(layout.sliced, since=10),
    **dict.fromkeys(("Affine", "ImageScaler", "MemcpyFromHost", "MemcpyToHost", "Scale"), _SAME),
    **dict.fromkeys(
        ("MeanVarianceNormalization", "ParametricSoftplus", "ScaledTanh", "ThresholdedRelu"), _SAME
    ),
}

_PACKED = Entry(products.packed_product, products.packed_product_macs, {1: "weight", 2: "scale"})
_PROJECTED = Entry(products.projected_attention, products.projected_attention_macs, _roles(1, 2))
_MICROSOFT = {
    "FusedConv": _STANDARD["Conv"],
    "QLinearConv": _QUANTISED_CONV,
    "FusedGemm": _STANDARD["Gemm"],
    "QGemm": _product(Product(3, 6, (4, 5), result=8, matrices=True)),
    **dict.fromkeys(("FusedMatMul", "FusedMatMulActivation", "TransposeMatMul"), _STANDARD["MatMul"]),
    "DynamicQuantizeMatMul": _product(Product(bias=4, per_column=(2, 3))),
    "MatMulIntegerToFloat": _product(Product(bias=6, per_column=(3, 5), result=2)),
    "MatMulInteger16": _product(Product(result="int32")),
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4"), _PACKED),
    **dict.fromkeys(("Attention", "QAttention"), _PROJECTED),
    "MultiHeadAttention": Entry(macs=products.attention_macs),
    "DynamicQuantizeLSTM": _recurrent(Recurrent(4, transposed=True)),
    "EmbedLayerNormalization": Entry(normalization.embedded, roles={2: "weight"}),
    **dict.fromkeys(
        ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "BiasGelu", "FastGelu"),
        Entry(normalization.per_feature),
    ),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _STANDARD["QuantizeLinear"]),
    **dict.fromkeys(("NhwcMaxPool", "QLinearAveragePool", "QLinearGlobalAveragePool"), Entry(pooled)),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), Entry(layout.quantised_pair)),
    "QLinearConcat": Entry(layout.quantised_concat),
    **dict.fromkeys(("Gelu", "QuickGelu", "BiasAdd", "BiasSoftmax", "GroupNorm", "RotaryEmbedding"), _SAME),
    **dict.fromkeys(("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"), _SAME),
}
# The blocked layout pads its channels, so its weights are not held against its inputs.
_ENTRIES = {
    "": _STANDARD,
    MICROSOFT: _MICROSOFT,
    NCHWC: {"Conv": Entry(macs=Convolution().macs, roles=_roles(1, 2))},
    NHWC: {
        "Conv": _convolution(Convolution(channels_last=True)),
        "ConvTranspose": _convolution(Convolution(transposed=True, channels_last=True)),
        "QLinearConv": _convolution(Convolution(3, 8, per_channel=(4, 5), result=7, channels_last=True)),
    },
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
_COSTLY = ("recurrent", "convolution", "linear")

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
    found = _ENTRIES.get(domain, {}).get(op)
    if found is None:
        return Entry(macs=_unknown_cost if category(op) in _COSTLY or "Attention" in op else None)
    return found if opset >= found.since else Entry(roles=found.roles)
