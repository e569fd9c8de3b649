"""The table of operators, for TorchScript nodes and for the layers of torch.nn."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from parsers.model import UNKNOWN, Node, Operator, Type
from parsers.pytorch.aten import elementwise as each
from parsers.pytorch.aten import layers, layout
from parsers.pytorch.aten.arguments import Arguments


@dataclass(frozen=True, slots=True)
class Entry:
    category: str = "other"
    overloads: str = ""
    """Argument names. Overloads are parted by `|`, and the first that is long enough is taken."""
    rule: Callable[[Arguments], Type] | None = None
    cost: Callable[[Arguments, Type], int | None] | None = None


def _ranks(pattern: str) -> str:
    return " ".join(pattern.replace("#", str(rank)) for rank in (1, 2, 3))


def _convolution(names: str) -> Entry:
    return Entry("convolution", names, layers.convolution, layers.convolution_cost)


def _linear(names: str) -> Entry:
    return Entry("linear", names, layers.linear, layers.linear_cost)


_CONV = "input weight bias stride padding"
_NORM = "input weight bias running_mean running_var"
_RNN = "hx params has_biases num_layers dropout train bidirectional"
_MADE = "dtype layout device pin_memory"
_REQUANTIZED = "input packed_weight output_scale output_zero_point"
_PROJECTIONS = "qkv_weight qkv_bias proj_weight proj_bias"

# A name without a namespace is in `aten`. A trailing underscore, for in place, is looked up without it.
_ENTRIES: dict[str, Entry] = {
    _ranks("conv#d") + " _convolution_mode": _convolution(f"{_CONV} dilation groups"),
    _ranks("conv_transpose#d"): _convolution(f"{_CONV} output_padding groups dilation"),
    "_convolution convolution": _convolution(
        f"{_CONV} dilation transposed output_padding groups benchmark deterministic cudnn_enabled allow_tf32"
    ),
    _ranks("quantized::conv#d quantized::conv#d_relu quantized::conv_transpose#d"): _convolution(
        _REQUANTIZED
    ),
    "prepacked::conv2d_clamp_run prepacked::conv2d_transpose_clamp_run": _convolution("input packed_weight"),
    "linear": _linear("input weight bias"),
    "quantized::linear quantized::linear_relu": _linear(_REQUANTIZED),
    "quantized::linear_dynamic quantized::linear_relu_dynamic quantized::linear_dynamic_fp16 "
    "prepacked::linear_clamp_run": _linear("input packed_weight reduce_range"),
    "matmul mm bmm mv": Entry("linear", "input other", layers.matrix_product, layers.matrix_cost),
    "addmm baddbmm": Entry("linear", "bias mat1 mat2 beta alpha", layers.matrix_product, layers.matrix_cost),
    "bilinear": Entry("linear", "input1 input2 weight bias"),
    "einsum": Entry("linear", "equation tensors path"),
    "tensordot addbmm addmv dot inner outer": Entry("linear"),
    "lstm gru rnn_tanh rnn_relu quantized_lstm quantized_gru": Entry(
        "recurrent", f"input {_RNN} batch_first", layers.recurrent, layers.every_matrix_cost
    ),
    "lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell": Entry(
        "recurrent", "input hx w_ih w_hh b_ih b_hh", layers.cell, layers.every_matrix_cost
    ),
    "scaled_dot_product_attention": Entry(
        "attention",
        "query key value attn_mask dropout_p is_causal scale enable_gqa",
        layers.attention,
        layers.attention_cost,
    ),
    "_native_multi_head_attention": Entry(
        "attention",
        f"query key value embed_dim num_head {_PROJECTIONS} mask need_weights average_attn_weights mask_type",
        layers.fused_attention,
        layers.fused_attention_cost,
    ),
    "_transformer_encoder_layer_fwd": Entry(
        "attention",
        f"input embed_dim num_heads {_PROJECTIONS} use_gelu norm_first eps norm_weight_1 norm_bias_1 "
        "norm_weight_2 norm_bias_2 ffn_weight_1 ffn_bias_1 ffn_weight_2 ffn_bias_2 mask mask_type",
        each.same,
        layers.fused_attention_cost,
    ),
    "batch_norm": Entry("normalization", f"{_NORM} training momentum eps cudnn_enabled", layers.channel_norm),
    "instance_norm": Entry(
        "normalization", f"{_NORM} use_input_stats momentum eps cudnn_enabled", layers.channel_norm
    ),
    "group_norm": Entry(
        "normalization", "input num_groups weight bias eps cudnn_enabled", layers.channel_norm
    ),
    "layer_norm": Entry(
        "normalization", "input normalized_shape weight bias eps cudnn_enable", layers.layer_norm
    ),
    "rms_norm": Entry("normalization", "input normalized_shape weight eps", layers.layer_norm),
    "_weight_norm": Entry("normalization", "input g dim", each.same),
    "relu relu6 selu silu mish hardswish hardsigmoid log_sigmoid": Entry("activation", "input", each.same),
    "sigmoid tanh": Entry("activation", "input", each.floating),
    "gelu": Entry("activation", "input approximate", each.same),
    "elu celu": Entry("activation", "input alpha scale input_scale", each.same),
    "leaky_relu": Entry("activation", "input negative_slope", each.same),
    "prelu": Entry("activation", "input weight", each.same),
    "hardtanh": Entry("activation", "input min_val max_val", each.same),
    "softplus": Entry("activation", "input beta threshold", each.same),
    "threshold": Entry("activation", "input threshold value", each.same),
    "softmax log_softmax": Entry("activation", "input dim dtype", each.like),
    "glu": Entry("activation", "input dim"),
    _ranks("max_pool#d max_pool#d_with_indices"): Entry(
        "pooling", "input kernel_size stride padding dilation ceil_mode", layers.pooling
    ),
    _ranks("avg_pool#d"): Entry(
        "pooling",
        "input kernel_size stride padding ceil_mode count_include_pad divisor_override",
        layers.pooling,
    ),
    _ranks("adaptive_avg_pool#d adaptive_max_pool#d"): Entry(
        "pooling", "input output_size", layers.adaptive_pooling
    ),
    _ranks("upsample_nearest#d _upsample_nearest_exact#d"): Entry(
        "shape",
        "input output_size scale_factors | input output_size scales scales_2 scales_3",
        layers.upsampling,
    ),
    "upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d": Entry(
        "shape",
        "input output_size align_corners scale_factors | input output_size align_corners scales scales_2 "
        "scales_3",
        layers.upsampling,
    ),
    "embedding": Entry("data", "weight indices padding_idx scale_grad_by_freq sparse", layers.embedding),
    "quantized::embedding_byte quantized::embedding_4bit": Entry(
        "data", "packed_weight indices pruned_weights", layers.embedding
    ),
    "embedding_bag": Entry(
        "data", "weight indices offsets scale_grad_by_freq mode sparse per_sample_weights"
    ),
    "dropout feature_dropout alpha_dropout feature_alpha_dropout": Entry("other", "input p train", each.same),
    "add sub rsub": Entry("math", "input other alpha", each.binary),
    "mul div true_divide floordiv floor_divide remainder fmod pow atan2 maximum minimum __and__ "
    "__or__ __xor__ bitwise_and bitwise_or": Entry("math", "input other rounding_mode", each.binary),
    "eq ne lt le gt ge logical_and logical_or": Entry("math", "input other", each.comparison),
    "where": Entry("math", "condition input other", each.where),
    "neg": Entry("math", "input", each.negative),
    "sign floor ceil round square bitwise_not": Entry("math", "input", each.same),
    "abs sqrt rsqrt exp expm1 log log1p log2 log10 sin cos erf reciprocal": Entry(
        "math", "input", each.floating
    ),
    "isnan isinf isfinite logical_not": Entry("math", "input", each.retyped("bool")),
    "clamp clip clamp_min": Entry("math", "input min max", each.floating),
    "masked_fill": Entry("math", "input mask value", each.same),
    "tril triu": Entry("math", "input diagonal", each.same),
    "cumsum cumprod": Entry("math", "input dim dtype", each.retyped(None)),
    "sum mean prod amax amin argmax argmin logsumexp": Entry(
        "math", "input dim keepdim dtype", each.reduction
    ),
    "max min": Entry("math", "input dim keepdim", each.extremum),
    "norm linalg_vector_norm": Entry("math", "input p dim keepdim dtype", each.reduction),
    "topk": Entry("math", "input k dim largest sorted"),
    "view reshape _unsafe_view": Entry("shape", "input size", layout.reshape),
    "view_as reshape_as expand_as": Entry("shape", "input other", layout.as_other),
    "expand": Entry("shape", "input size implicit", layout.expand),
    "repeat": Entry("shape", "input repeats", layout.repeat),
    "flatten": Entry("shape", "input start_dim end_dim", layout.flatten),
    "unflatten": Entry("shape", "input dim sizes", layout.unflatten),
    "permute": Entry("shape", "input dims", layout.permute),
    "transpose": Entry("shape", "input dim0 dim1", layout.transpose),
    "t numpy_T": Entry("shape", "input", layout.reverse),
    "squeeze": Entry("shape", "input dim", layout.squeeze),
    "unsqueeze": Entry("shape", "input dim", layout.unsqueeze),
    "select": Entry("shape", "input dim index", layout.select),
    "slice": Entry("shape", "input dim start end step", layout.sliced),
    "narrow": Entry("shape", "input dim start length", layout.narrow),
    "index": Entry("shape", "input indices"),
    "index_put": Entry("shape", "input indices values accumulate", each.same),
    "index_select": Entry("shape", "input dim index", layout.index_select),
    "gather": Entry("shape", "input dim index", layout.gather),
    "cat concat": Entry("shape", "tensors dim", layout.concatenate),
    "stack": Entry("shape", "tensors dim", layout.stack),
    "split split_with_sizes": Entry("shape", "input split_size dim", layout.split),
    "chunk": Entry("shape", "input chunks dim", layout.split),
    "unbind": Entry("shape", "input dim", layout.split),
    "pad": Entry("shape", "input padding mode value", layout.pad),
    _ranks("reflection_pad#d replication_pad#d") + " constant_pad_nd": Entry(
        "shape", "input padding value", layout.pad
    ),
    "pixel_shuffle": Entry("shape", "input upscale_factor", layout.pixel_shuffle),
    "flip": Entry("shape", "input dims", each.same),
    "roll": Entry("shape", "input shifts dims", each.same),
    "contiguous clone detach cpu cuda": Entry("shape", "input", each.same),
    "copy": Entry("shape", "input source non_blocking", each.same),
    "to": Entry("shape", "input target", each.converted),
    "type_as": Entry("shape", "input other", lambda a: Type(a.type("other").dtype, a.type().shape)),
    "size": Entry("shape", "input dim", layout.size),
    "dim": Entry("shape", "input", layout.rank),
    "len": Entry("shape", "input", layout.length),
    "numel": Entry("shape", "input", layout.elements),
    "Int": Entry("shape", "input", each.whole_number),
    "Float": Entry("shape", "input", lambda _: Type("float64", ())),
    "Bool __not__": Entry("control", "input", each.truth),
    "__is__ __isnot__": Entry("control", "input other", lambda _: Type("bool", ())),
    "__contains__": Entry("control", "input item", each.contains),
    "__getitem__": Entry("shape", "input index", layout.item),
    "append": Entry("shape", "input item", layout.appended),
    "prim::NumToTensor ScalarImplicit": Entry("shape", "input", each.to_tensor),
    "list prim::TupleUnpack prim::TupleConstruct prim::ListConstruct prim::Identity": Entry(
        "shape", "input", layout.passed_on
    ),
    "prim::Constant prim::GetAttr": Entry("data", "value", lambda a: a.type("value")),
    "zeros ones empty rand randn": Entry("data", f"size {_MADE}", layout.filled),
    "full": Entry("data", f"size fill_value {_MADE}", layout.filled),
    "new_zeros new_ones new_empty": Entry("data", f"input size {_MADE}", layout.filled),
    "zeros_like ones_like empty_like rand_like randn_like": Entry("data", f"input {_MADE}", each.like),
    "full_like": Entry("data", f"input fill_value {_MADE}", each.like),
    "arange": Entry("data", "end | start end step", layout.arange),
    "quantize_per_tensor": Entry("quantization", "input scale zero_point dtype", each.like),
    "dequantize": Entry("quantization", "input", each.retyped("float32")),
    "fake_quantize_per_tensor_affine fake_quantize_per_channel_affine": Entry(
        "quantization", "input scale zero_point", each.same
    ),
    "quantized::add quantized::add_relu quantized::mul": Entry(
        "math", "input other scale zero_point", each.binary
    ),
    "prim::If prim::Loop prim::CallMethod": Entry("control"),
    "prim::RaiseException": Entry("control", "message class"),
}

_LAYERS = {
    _ranks("Conv#d"): "conv2d",
    _ranks("ConvTranspose#d"): "conv_transpose2d",
    "Linear NonDynamicallyQuantizableLinear": "linear",
    "Bilinear": "bilinear",
    "RNN LSTM GRU": "lstm",
    "RNNCell LSTMCell GRUCell": "lstm_cell",
    _ranks("BatchNorm#d InstanceNorm#d") + " SyncBatchNorm GroupNorm": "batch_norm",
    "LayerNorm RMSNorm": "layer_norm",
    "CELU ELU GELU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid LogSoftmax Mish "
    "PReLU RReLU ReLU ReLU6 SELU SiLU Sigmoid Softmax Softmax2d Softmin Softplus Softshrink "
    "Softsign Tanh Tanhshrink Threshold": "relu",
    _ranks("Dropout#d") + " AlphaDropout Dropout FeatureAlphaDropout Identity LocalResponseNorm": "dropout",
    _ranks("MaxPool#d AvgPool#d"): "max_pool2d",
    _ranks("AdaptiveAvgPool#d AdaptiveMaxPool#d"): "adaptive_avg_pool2d",
    "Upsample UpsamplingBilinear2d UpsamplingNearest2d": "upsample_nearest2d",
    _ranks("CircularPad#d ConstantPad#d ReflectionPad#d ReplicationPad#d ZeroPad#d"): "pad",
    "Embedding": "embedding",
    "Flatten": "flatten",
    "Unflatten": "unflatten",
    "PixelShuffle": "pixel_shuffle",
}

_TABLE = {
    name if "::" in name else f"aten::{name}": entry
    for names, entry in _ENTRIES.items()
    for name in names.split()
}
_TABLE |= {f"nn.{layer}": _TABLE[f"aten::{op}"] for names, op in _LAYERS.items() for layer in names.split()}
_TABLE["nn.MultiheadAttention"] = Entry("attention")
_OTHER = Entry()
_PACKED_SEQUENCE = f"input batch_sizes {_RNN}"
_UNLISTED = {"convolution": re.compile(r"conv(?!ert)"), "linear": re.compile(r"(?<!bi|ri)linear|matmul")}


def is_in_place(op: str) -> bool:
    return op.endswith("_") and not op.endswith("__")


def entry_for(op: str) -> Entry:
    if found := _TABLE.get(op[:-1] if is_in_place(op) else op):
        return found
    # The category keeps the cost of an unlisted convolution or matrix product from counting as nothing.
    return next((Entry(kind) for kind, name in _UNLISTED.items() if name.search(op.lower())), _OTHER)


def argument_names(op: str, args: Sequence[object]) -> list[str]:
    entry = entry_for(op)
    overloads = [overload.split() for overload in entry.overloads.split("|")]
    if entry.rule is layers.recurrent and len(args) > 3 and isinstance(args[3], list):
        overloads = [_PACKED_SEQUENCE.split()]
    names = next((names for names in overloads if len(names) >= len(args)), overloads[-1]) or ["input"]
    return [names[index] if index < len(names) else f"arg{index}" for index in range(len(args))]


@cache
def _operator(entry: Entry) -> Operator:
    cost = entry.cost

    def macs(node: Node, inputs: Sequence[Type], outputs: Sequence[Type]) -> int | None:
        return cost(Arguments(node, inputs), outputs[0] if outputs else UNKNOWN) if cost else None

    return Operator(entry.category, macs=macs if cost else None)


def operator_for(op: str) -> Operator:
    return _operator(entry_for(op))
