"""The table of PNNX operators: category, argument names, shape rule and cost."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

from parsers.model import PLAIN, Node, Operator, Type
from parsers.pnnx import elements, movement, products, windows
from parsers.pnnx.call import Call, Unknown
from parsers.pnnx.expressions import expression

_Shapes: TypeAlias = Callable[[Call], Sequence[Type]]
_Macs: TypeAlias = Callable[[Call, Sequence[Type]], int | None]


def _entry(category: str, rule: _Shapes | None, cost: _Macs | None = None, inputs: str = "input") -> Operator:
    def shapes(node: Node, given: Sequence[Type]) -> Sequence[Type]:
        try:
            return rule(Call(node, given)) if rule else ()
        except Unknown:
            return ()

    def macs(node: Node, given: Sequence[Type], outputs: Sequence[Type]) -> int | None:
        try:
            return cost(Call(node, given), outputs) if cost and outputs else None
        except Unknown:
            return None

    return Operator(category, inputs=tuple(inputs.split()), shapes=shapes, macs=macs if cost else None)


def _all(prefix: str, names: str) -> str:
    return " ".join(prefix + name for name in names.split()) + " "


def _spatial(n: int) -> Iterator[tuple[str, Operator]]:
    convolution = partial(windows.convolution, n), windows.convolution_macs
    transposed = partial(windows.transposed_convolution, n), windows.transposed_convolution_macs
    quantized = f"nn.quantized.Conv{n}d nn.intrinsic.quantized.ConvReLU{n}d"
    yield f"nn.Conv{n}d F.conv{n}d {quantized}", _entry("convolution", *convolution, "input weight bias")
    yield (
        f"nn.ConvTranspose{n}d F.conv_transpose{n}d",
        _entry("convolution", *transposed, "input weight bias"),
    )
    yield (
        f"nn.MaxPool{n}d nn.AvgPool{n}d nn.LPPool{n}d F.max_pool{n}d F.avg_pool{n}d F.lp_pool{n}d",
        _entry("pooling", partial(windows.pooling, n)),
    )
    yield (
        f"nn.AdaptiveMaxPool{n}d nn.AdaptiveAvgPool{n}d F.adaptive_max_pool{n}d F.adaptive_avg_pool{n}d",
        _entry("pooling", partial(windows.adaptive_pooling, n)),
    )
    yield f"nn.MaxUnpool{n}d", _entry("pooling", None, inputs="input indices")
    yield f"nn.BatchNorm{n}d", _entry("normalization", partial(elements.per_channel, None))
    yield f"nn.InstanceNorm{n}d", _entry("normalization", partial(elements.per_channel, n))
    yield (
        f"nn.ConstantPad{n}d nn.ReflectionPad{n}d nn.ReplicationPad{n}d nn.ZeroPad{n}d nn.CircularPad{n}d",
        _entry("shape", windows.padding),
    )


_ACTIVATIONS = (
    "CELU ELU GELU Hardshrink Hardsigmoid Hardswish Hardtanh LogSigmoid Mish ReLU ReLU6 RReLU SELU SiLU "
    "Sigmoid Softmax Softmin Softplus Softshrink Softsign Tanh Tanhshrink Threshold"
)
_UNARY = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor lgamma log log10 log1p neg "
    "reciprocal round rsqrt sign sin sinh sqrt square tan tanh trunc cumsum cumprod bitwise_not logical_not"
)
_BINARY = (
    "add sub mul div pow atan2 fmod remainder floor_divide maximum minimum logaddexp clamp complex "
    "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
)
_COMPARISONS = "eq ne lt le gt ge logical_and logical_or logical_xor"
_REDUCTIONS = "sum mean prod amax amin std var norm logsumexp"

_ROWS: tuple[tuple[str, Operator], ...] = (
    *(row for rank in (1, 2, 3) for row in _spatial(rank)),
    ("pnnx.Input pnnx.Output", _entry("data", None)),
    ("pnnx.Attribute", _entry("data", lambda call: [call.tensor("data")])),
    ("pnnx.Expression", _entry("math", expression)),
    ("prim::TupleConstruct prim::ListConstruct", _entry("data", movement.pack, inputs="items")),
    ("prim::TupleUnpack prim::ListUnpack", _entry("data", movement.unpack)),
    ("nn.Embedding F.embedding", _entry("data", products.embedding, inputs="input weight")),
    (_all("torch.", "zeros ones empty full randn"), _entry("data", elements.filled, inputs="size")),
    (_all("Tensor.new_", "zeros ones empty"), _entry("data", elements.filled, inputs="input size")),
    (_all("torch.", "zeros_like ones_like empty_like full_like randn_like"), _entry("data", elements.cast)),
    (
        "nn.Linear F.linear nn.quantized.Linear nn.intrinsic.quantized.LinearReLU",
        _entry("linear", products.linear, products.linear_macs, "input weight bias"),
    ),
    (
        _all("torch.", "matmul mm bmm mv"),
        _entry("linear", partial(products.matmul, 0), partial(products.matmul_macs, 0), "input other"),
    ),
    (
        "torch.addmm torch.baddbmm",
        _entry("linear", partial(products.matmul, 1), partial(products.matmul_macs, 1), "input mat1 mat2"),
    ),
    ("torch.einsum", _entry("linear", products.einsum, products.einsum_macs, "operands")),
    (
        "torchvision.ops.DeformConv2d",
        _entry("convolution", partial(windows.convolution, 2), windows.convolution_macs, "input offset mask"),
    ),
    (
        "nn.RNN nn.GRU nn.LSTM",
        _entry("recurrent", products.recurrent, products.recurrent_macs, "input h_0 c_0"),
    ),
    (
        "nn.MultiheadAttention",
        _entry(
            "attention",
            products.multihead_attention,
            products.multihead_attention_macs,
            "query key value attn_mask",
        ),
    ),
    (
        "F.scaled_dot_product_attention",
        _entry(
            "attention",
            products.dot_product_attention,
            products.dot_product_attention_macs,
            "query key value attn_mask",
        ),
    ),
    (
        "nn.GroupNorm F.batch_norm F.group_norm F.instance_norm",
        _entry("normalization", partial(elements.per_channel, None)),
    ),
    ("nn.LayerNorm nn.RMSNorm F.layer_norm F.rms_norm", _entry("normalization", elements.layer_norm)),
    ("nn.LocalResponseNorm F.local_response_norm F.normalize", _entry("normalization", elements.same)),
    (_all("nn.", _ACTIVATIONS) + _all("F.", _ACTIVATIONS.lower()), _entry("activation", elements.same)),
    (
        "nn.LeakyReLU nn.LogSoftmax nn.Softmax2d F.leaky_relu F.log_softmax",
        _entry("activation", elements.same),
    ),
    ("nn.PReLU F.prelu", _entry("activation", elements.prelu, inputs="input weight")),
    ("nn.GLU F.glu", _entry("activation", elements.gated)),
    (_all("nn.", "Dropout Dropout2d Dropout3d AlphaDropout Identity"), _entry("other", elements.same)),
    (
        _all("F.", "dropout dropout2d dropout3d alpha_dropout feature_alpha_dropout"),
        _entry("other", elements.same),
    ),
    (
        _all("nn.quantized.", "Quantize DeQuantize") + "torch.dequantize torch.quantize_per_tensor",
        _entry("quantization", elements.same_shape),
    ),
    (_all("torch.", _UNARY), _entry("math", elements.same_shape)),
    (_all("torch.", _BINARY), _entry("math", partial(elements.broadcast, None), inputs="input other")),
    (_all("torch.", _COMPARISONS), _entry("math", partial(elements.broadcast, "bool"), inputs="input other")),
    ("torch.where", _entry("math", elements.where, inputs="condition input other")),
    ("Tensor.masked_fill", _entry("math", partial(elements.broadcast, None), inputs="input mask")),
    (_all("torch.", _REDUCTIONS), _entry("math", elements.reduction)),
    ("torch.argmax torch.argmin", _entry("math", elements.arg_reduction)),
    ("torch.max torch.min", _entry("math", elements.extremum, inputs="input other")),
    ("torch.topk", _entry("math", elements.topk)),
    ("Tensor.to Tensor.type_as", _entry("data", elements.cast)),
    (_all("Tensor.", "clone contiguous copy fill index_put slice_copy"), _entry("data", elements.same)),
    (_all("torch.", "clone positive flip roll scatter_add slice_scatter"), _entry("shape", elements.same)),
    ("nn.ChannelShuffle", _entry("shape", elements.same)),
    ("Tensor.size", _entry("shape", elements.size)),
    ("F.pad", _entry("shape", windows.padding)),
    ("nn.Upsample nn.UpsamplingNearest2d nn.UpsamplingBilinear2d", _entry("shape", windows.resize)),
    (_all("F.", "interpolate upsample upsample_nearest upsample_bilinear"), _entry("shape", windows.resize)),
    ("nn.PixelShuffle F.pixel_shuffle", _entry("shape", windows.pixel_shuffle)),
    ("nn.PixelUnshuffle F.pixel_unshuffle", _entry("shape", windows.pixel_unshuffle)),
    ("nn.Unfold F.unfold", _entry("shape", windows.unfold)),
    ("nn.Fold F.fold", _entry("shape", windows.fold)),
    ("F.grid_sample", _entry("shape", windows.grid_sample, inputs="input grid")),
    ("Tensor.reshape Tensor.view", _entry("shape", movement.reshape, inputs="input shape")),
    ("Tensor.reshape_as Tensor.expand_as", _entry("shape", movement.like_other, inputs="input other")),
    ("torch.flatten", _entry("shape", movement.flatten)),
    ("Tensor.unflatten", _entry("shape", movement.unflatten)),
    ("Tensor.permute torch.permute", _entry("shape", movement.permute)),
    ("torch.transpose torch.t", _entry("shape", movement.transpose)),
    ("torch.squeeze", _entry("shape", movement.squeeze)),
    ("torch.unsqueeze", _entry("shape", movement.unsqueeze)),
    ("Tensor.expand", _entry("shape", movement.expand)),
    ("Tensor.repeat torch.tile", _entry("shape", movement.repeat)),
    ("torch.cat", _entry("shape", movement.concatenate, inputs="tensors")),
    ("torch.stack", _entry("shape", movement.stack, inputs="tensors")),
    ("torch.chunk", _entry("shape", movement.chunk)),
    ("torch.split", _entry("shape", movement.split)),
    ("torch.tensor_split", _entry("shape", movement.tensor_split)),
    ("Tensor.select torch.unbind", _entry("shape", movement.select)),
    ("Tensor.slice", _entry("shape", movement.slice_)),
    ("torch.narrow", _entry("shape", movement.narrow)),
    ("torch.index_select", _entry("shape", movement.index_select, inputs="input index")),
    ("torch.gather", _entry("shape", movement.like_other, inputs="input index")),
)
OPERATORS = {name: operator for names, operator in _ROWS for name in names.split()}

_LOWERED = ("nn.", "F.", "torch.", "Tensor.", "pnnx.", "prim::", "torchaudio.", "torchvision.")
_OPAQUE = Operator(macs=lambda *_: None)


def operator_for(op: str, has_weights: bool) -> Operator:
    """A module that was kept whole, or an operator that was not converted, may cost anything."""
    return OPERATORS.get(op) or (PLAIN if op.startswith(_LOWERED) and not has_weights else _OPAQUE)
