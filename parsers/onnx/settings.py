"""Attribute values that ONNX Runtime refuses when it makes a node's kernel.

An operator of com.microsoft is named here with that domain, since some share a name with a standard one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from onnx import TensorProto

from parsers.model import Attribute
from parsers.phrases import clipped, count_of

_Settings = Mapping[str, Any]

_CONVOLUTIONS = ("Conv", "ConvInteger", "ConvTranspose", "QLinearConv")
_POOLS = ("AveragePool", "LpPool", "MaxPool")
_ACTIVATIONS_PER_DIRECTION = {"RNN": 1, "GRU": 2, "LSTM": 3}
_ACTIVATIONS = (
    *("Affine", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "ScaledTanh", "Sigmoid", "Softplus", "Softsign"),
    *("Tanh", "ThresholdedRelu"),
)
_OWN = "com.microsoft."
_OWN_WINDOWS = ("ConvTransposeWithDynamicPads", "FusedConv", "NhwcMaxPool", "QLinearConv")
_OWN_ATTENTIONS = (
    *("Attention", "DecoderMaskedMultiHeadAttention", "GroupQueryAttention", "LinearAttention"),
    *("MultiHeadAttention", "QAttention", "SparseAttention"),
)
_FLAG = (0, 1)
_PADDINGS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")
_INTERPOLATIONS = ("nearest", "linear", "cubic")
_INTERPOLATIONS_BEFORE_20 = ("bilinear", "nearest", "bicubic")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "")

# What the runtime takes, which can be more than the standard lists for an opset.
_CHOICES: dict[str, dict[str, Sequence[str | int]]] = {
    **{op: {"auto_pad": _PADDINGS} for op in _CONVOLUTIONS + _POOLS},
    **{_OWN + op: {"auto_pad": _PADDINGS} for op in _OWN_WINDOWS},
    **{
        op: {"direction": ("forward", "reverse", "bidirectional"), "layout": _FLAG}
        for op in _ACTIVATIONS_PER_DIRECTION
    },
    **{op: {"exclusive": _FLAG, "reverse": _FLAG} for op in ("CumProd", "CumSum")},
    **{op: {"mode": ("DCR", "CRD")} for op in ("DepthToSpace", "SpaceToDepth")},
    "BitShift": {"direction": ("LEFT", "RIGHT")},
    "Cast": {"round_mode": ("up", "down", "nearest")},
    "Gelu": {"approximate": ("none", "tanh")},
    "GridSample": {"mode": _INTERPOLATIONS, "padding_mode": ("zeros", "border", "reflection")},
    "LpNormalization": {"p": (1, 2)},
    "Mod": {"fmod": _FLAG},
    "NonMaxSuppression": {"center_point_box": _FLAG},
    "Normalizer": {"norm": ("MAX", "L1", "L2")},
    "Pad": {"mode": ("constant", "reflect", "edge", "wrap")},
    "Resize": {
        "mode": _INTERPOLATIONS,
        "coordinate_transformation_mode": (
            *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
            *("tf_crop_and_resize", "tf_half_pixel_for_nn"),
        ),
        "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    },
    "StringNormalizer": {"case_change_action": ("LOWER", "UPPER", "NONE")},
    "TensorScatter": {"mode": ("linear", "circular")},
    "TfIdfVectorizer": {"mode": ("TF", "IDF", "TFIDF")},
    "Upsample": {"mode": _INTERPOLATIONS},
}
_CHOICES["MaxPool"]["storage_order"] = _FLAG
_CHOICES[_OWN + "GridSample"] = _CHOICES["GridSample"] | {"mode": _INTERPOLATIONS_BEFORE_20}
_CHOICES[_OWN + "MatMulBnb4"] = {"quant_type": _FLAG}
_CHOICES[_OWN + "Pad"] = _CHOICES["Pad"]
_POSITIVE = {
    **{_OWN + op: ("num_heads", "kv_num_heads", "q_num_heads") for op in _OWN_ATTENTIONS},
    _OWN + "NGramRepeatBlock": ("ngram_size",),
    "GRU": ("hidden_size", "clip"),
    "GroupNormalization": ("num_groups",),
    "LRN": ("size",),
    "LSTM": ("hidden_size", "clip"),
    "RNN": ("hidden_size",),
    "TfIdfVectorizer": ("min_gram_length", "max_gram_length"),
    "TreeEnsemble": ("n_targets",),
}
_NOT_NEGATIVE = {
    _OWN + "SkipLayerNormalization": ("epsilon",),
    _OWN + "SkipSimplifiedLayerNormalization": ("epsilon",),
    "RoiAlign": ("sampling_ratio",),
    "RotaryEmbedding": ("num_heads", "rotary_embedding_dim"),
    "TfIdfVectorizer": ("max_skip_count",),
}
_POSITIVE_FOR_THE_RUNTIME = {"Attention": ("scale",), "LRN": ("alpha", "beta")}


class Limit(NamedTuple):
    """A legal setting that the runtime's CPU provider refuses."""

    words: str
    """They follow the node's name."""
    subject: str
    """`LSTM with layout=1`."""
    fix: str


def _has(name: str, value: object) -> str:
    return f"has the {name} {clipped(repr(value), 40)}"


def one_of(choices: Iterable[str | int]) -> str:
    *others, last = (str(choice) for choice in choices if choice != "")
    return f"{', '.join(others)} or {last}" if others else last


def _choices(op: str, opset: int, s: _Settings) -> Mapping[str, Sequence[str | int]]:
    choices = _CHOICES.get(op, {})
    if op == "GridSample" and opset < 20:
        return choices | {"mode": _INTERPOLATIONS_BEFORE_20}
    if op == "Upsample" and opset < 7:
        return {"mode": ("nearest", "bilinear")}
    if op == "Resize" and s.get("mode") == "nearest":
        return choices | {"nearest_mode": _ROUNDINGS}
    if op == "RoiAlign" and s["mode"].lower() not in ("avg", "max"):
        return {"mode": ("avg", "max")}
    return choices


def _activation_errors(op: str, s: _Settings) -> Iterator[tuple[str, str]]:
    names = s.get("activations", ())
    needed = _ACTIVATIONS_PER_DIRECTION[op] * (2 if s.get("direction") == "bidirectional" else 1)
    # The default of an RNN has two, whatever its direction. Only an RNN minds the case of their names.
    if names and len(names) != needed and (op, len(names)) != ("RNN", 2):
        yield f"has {count_of(len(names), 'activation')}", str(needed)
    spelt = str if op == "RNN" else str.lower
    for name in names[:needed]:
        if spelt(name) not in map(spelt, _ACTIVATIONS):
            yield _has("activation", name), one_of(_ACTIVATIONS)


def _errors(op: str, opset: int, s: _Settings) -> Iterator[tuple[str, str]]:
    """What the node has, and what it needs."""
    for name, choices in _choices(op, opset, s).items():
        if name in s and s[name] not in choices:
            yield _has(name, s[name]), one_of(choices)
    for name in _POSITIVE.get(op, ()):
        if s.get(name, 1) <= 0:
            yield _has(name, s[name]), "one above 0"
    for name in _NOT_NEGATIVE.get(op, ()):
        if s.get(name, 0) < 0:
            yield _has(name, s[name]), "one of at least 0"
    if op in _CONVOLUTIONS and s.get("pads") and s.get("auto_pad", "") not in ("NOTSET", ""):
        yield f"{_has('auto_pad', s['auto_pad'])} and also pads", "only one of the two"
    if op == _OWN + "RotaryEmbedding" and s.get("rotary_embedding_dim", 0) > 0 >= s.get("num_heads", 0):
        yield "has a rotary_embedding_dim and no num_heads", "both"
    if op == _OWN + "Attention" and len(sizes := s.get("qkv_hidden_sizes", ())) not in (0, 3):
        yield f"has {len(sizes):,} qkv_hidden_sizes", "3"
    if op in _ACTIVATIONS_PER_DIRECTION:
        yield from _activation_errors(op, s)


def _limits(op: str, s: _Settings) -> Iterator[tuple[str, str, str]]:
    """What the node has, the same in a few words, and what to export it with instead."""
    for name in _POSITIVE_FOR_THE_RUNTIME.get(op, ()):
        if s.get(name, 1) <= 0:
            yield _has(name, s[name]), f"{name}={s[name]}", f"{name} above 0"
    if op in _ACTIVATIONS_PER_DIRECTION:
        if s.get("layout"):
            yield "has the layout 1 (batch first)", "layout=1", "layout=0, between Transpose nodes"
        if "hidden_size" not in s:
            yield "has no hidden_size", "no hidden_size", "its hidden_size"
    elif op in _POOLS:
        pads = zip(s.get("pads", ()), s.get("kernel_shape", ()) * 2, strict=False)
        if any(pad >= size > 0 for pad, size in pads):
            has = "pads that are not smaller than its kernel"
            yield f"has {has}", has, "a Pad node before it"
    elif op == "LRN" and s["size"] % 2 == 0:
        yield f"has the even size {s['size']:,}", "an even size", "an odd size"
    elif op == "Cast" and s.get("saturate") == 0 and s["to"] <= TensorProto.BFLOAT16:
        yield "sets saturate for a type that is not float8", "saturate=0 and no float8 result", "saturate=1"
    elif op == "Resize":
        mode = f"the mode {s['mode']}"
        if s.get("antialias") and s["mode"] == "nearest":
            yield f"sets antialias with {mode}", f"antialias and {mode}", "antialias=0"
        if s.get("exclude_outside") and s["mode"] != "cubic" and not s.get("antialias"):
            yield f"sets exclude_outside with {mode}", f"exclude_outside and {mode}", "exclude_outside=0"


def check_settings(
    domain: str, op: str, opset: int, attributes: Iterable[Attribute]
) -> tuple[str | None, Limit | None]:
    """For a node that fits its schema: an illegal value, or else a legal one that the runtime refuses.

    The first is words that follow the node's name.
    """
    settings = {attribute.name: attribute.value for attribute in attributes}
    is_standard = not domain or domain.startswith("ai.onnx")
    key, where = (op, f"in opset {opset}") if is_standard else (f"{domain}.{op}", f"of {domain}")
    for has, needs in _errors(key, opset, settings):
        return f"{has}, but {op} {where} needs {needs}", None
    for has, briefly, instead in _limits(key, settings):
        words = f"{has}, which the standard allows for {op}, but the CPU provider of ONNX Runtime refuses"
        return None, Limit(words, f"{op} with {briefly}", f"Export the node with {instead}.")
    return None, None
