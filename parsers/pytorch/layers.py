"""The layer classes of torch.nn, and the shapes that each one's settings give its weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from parsers.pytorch.records import Global


def _ranks(*names: str) -> str:
    return " ".join(f"{name}{rank}d" for name in names for rank in (1, 2, 3))


_CLASSES = {
    "activation": "CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid "
    "LogSoftmax Mish MultiheadAttention PReLU RReLU ReLU ReLU6 SELU SiLU Sigmoid Softmax Softmax2d Softmin "
    "Softplus Softshrink Softsign Tanh Tanhshrink Threshold",
    "adaptive": "AdaptiveLogSoftmaxWithLoss",
    "batchnorm": _ranks("BatchNorm", "LazyBatchNorm") + " SyncBatchNorm",
    "channelshuffle": "ChannelShuffle",
    "container": "Container ModuleDict ModuleList ParameterDict ParameterList Sequential",
    "conv": _ranks("Conv", "ConvTranspose", "LazyConv", "LazyConvTranspose"),
    "distance": "CosineSimilarity PairwiseDistance",
    "dropout": _ranks("Dropout") + " AlphaDropout Dropout FeatureAlphaDropout",
    "flatten": "Flatten Unflatten",
    "fold": "Fold Unfold",
    "instancenorm": _ranks("InstanceNorm", "LazyInstanceNorm"),
    "linear": "Bilinear Identity LazyLinear Linear NonDynamicallyQuantizableLinear _LinearWithBias",
    "loss": "BCELoss BCEWithLogitsLoss CTCLoss CosineEmbeddingLoss CrossEntropyLoss GaussianNLLLoss "
    "HingeEmbeddingLoss HuberLoss KLDivLoss L1Loss LinearCrossEntropyLoss MSELoss MarginRankingLoss "
    "MultiLabelMarginLoss MultiLabelSoftMarginLoss MultiMarginLoss NLLLoss NLLLoss2d PoissonNLLLoss "
    "SmoothL1Loss SoftMarginLoss TripletMarginLoss TripletMarginWithDistanceLoss",
    "module": "Module",
    "normalization": "CrossMapLRN2d GroupNorm LayerNorm LocalResponseNorm RMSNorm",
    "padding": _ranks("CircularPad", "ConstantPad", "ReflectionPad", "ReplicationPad", "ZeroPad"),
    "pixelshuffle": "PixelShuffle PixelUnshuffle",
    "pooling": _ranks("AdaptiveAvgPool", "AdaptiveMaxPool", "AvgPool", "LPPool", "MaxPool", "MaxUnpool")
    + " FractionalMaxPool2d FractionalMaxPool3d",
    "rnn": "GRU GRUCell LSTM LSTMCell RNN RNNBase RNNCell RNNCellBase",
    "sparse": "Embedding EmbeddingBag",
    "transformer": "Transformer TransformerDecoder TransformerDecoderLayer TransformerEncoder "
    "TransformerEncoderLayer",
    "upsampling": "Upsample UpsamplingBilinear2d UpsamplingNearest2d",
}
LAYER_CLASSES = {
    Global(f"torch.nn.modules.{file}", name) for file, names in _CLASSES.items() for name in names.split()
}

Settings = Mapping[str, Any]
Shapes = dict[str, tuple[int, ...]]
_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}
_MOST_LAYERS = 256


def _linear(s: Settings) -> Shapes:
    return {"weight": (s["out_features"], s["in_features"]), "bias": (s["out_features"],)}


def _bilinear(s: Settings) -> Shapes:
    return {"weight": (s["out_features"], s["in1_features"], s["in2_features"]), "bias": (s["out_features"],)}


def _convolution(s: Settings) -> Shapes:
    first, second = (
        ("in_channels", "out_channels") if s.get("transposed") else ("out_channels", "in_channels")
    )
    return {"weight": (s[first], s[second] // s["groups"], *s["kernel_size"]), "bias": (s["out_channels"],)}


def _vectors(setting: str) -> Callable[[Settings], Shapes]:
    return lambda s: dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (s[setting],))


def _gates(gates: int, hidden: int, inputs: int, state: int, suffix: str = "") -> Shapes:
    rows = gates * int(hidden)
    shapes: Shapes = {
        "weight_ih": (rows, inputs),
        "weight_hh": (rows, state),
        "bias_ih": (rows,),
        "bias_hh": (rows,),
    }
    return {name + suffix: shape for name, shape in shapes.items()}


def _cell(gates: int) -> Callable[[Settings], Shapes]:
    return lambda s: _gates(gates, s["hidden_size"], s["input_size"], s["hidden_size"])


def _recurrent(s: Settings) -> Shapes:
    hidden, directions = s["hidden_size"], ("", "_reverse") if s["bidirectional"] else ("",)
    state = int(s.get("proj_size") or hidden)
    shapes: Shapes = {}
    for layer in range(min(s["num_layers"], _MOST_LAYERS)):
        for direction in directions:
            inputs = state * len(directions) if layer else s["input_size"]
            shapes |= _gates(_GATES[s["mode"]], hidden, inputs, state, f"_l{layer}{direction}")
            shapes[f"weight_hr_l{layer}{direction}"] = (state, hidden)
    return shapes


def _attention(s: Settings) -> Shapes:
    size = int(s["embed_dim"])
    return {
        "in_proj_weight": (3 * size, size),
        "in_proj_bias": (3 * size,),
        "q_proj_weight": (size, size),
        "k_proj_weight": (size, s.get("kdim", size)),
        "v_proj_weight": (size, s.get("vdim", size)),
    }


_RULES: dict[str, Callable[[Settings], Shapes]] = {
    "Linear NonDynamicallyQuantizableLinear _LinearWithBias": _linear,
    "Bilinear": _bilinear,
    _ranks("Conv", "ConvTranspose"): _convolution,
    _ranks("BatchNorm", "InstanceNorm") + " SyncBatchNorm": _vectors("num_features"),
    "GroupNorm": _vectors("num_channels"),
    "PReLU": _vectors("num_parameters"),
    "LayerNorm RMSNorm": lambda s: dict.fromkeys(("weight", "bias"), tuple(s["normalized_shape"])),
    "Embedding EmbeddingBag": lambda s: {"weight": (s["num_embeddings"], s["embedding_dim"])},
    "RNN LSTM GRU": _recurrent,
    "RNNCell": _cell(1),
    "GRUCell": _cell(3),
    "LSTMCell": _cell(4),
    "MultiheadAttention": _attention,
}
_BY_CLASS = {name: rule for names, rule in _RULES.items() for name in names.split()}


def weight_shapes(layer: str, settings: Settings) -> Shapes | None:
    """By weight name. None if the settings that give them are absent or senseless."""
    try:
        shapes = _BY_CLASS[layer](settings) if layer in _BY_CLASS else {}
    except (LookupError, TypeError, ValueError, ArithmeticError):
        return None
    return shapes if all(isinstance(size, int) for shape in shapes.values() for size in shape) else None
