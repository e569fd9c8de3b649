"""What a model needs of a release of ncnn. parsers/runtimes/ncnn.py says which releases have it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from parsers.model import Tensor
from parsers.ncnn.blobs import blocks_of
from parsers.ncnn.catalogue import LAYERS, LEFT_OUT
from parsers.ncnn.records import Listing, Record
from parsers.ncnn.settings import Settings, fields_of, head_scale
from parsers.ncnn.validity import has_old_axes
from parsers.runtimes import Need

_HARD_SWISH = 6
_KEPT_SIZE = -233
_EXPAND_FLAGS = (0, 1, 2, 11)


def _has_integer(record: Record, *ids: int) -> bool:
    """Most releases take the bits of an integer for those of a float, which is right only for 0."""
    return any(isinstance(item, int) and item for item in map(record.items.get, ids))


def _attention(s: Settings) -> dict[str, object]:
    return {
        "key-size": s["kdim"] != s["embed_dim"] or s["vdim"] != s["embed_dim"],
        "query-size": s["weight_data_size"] != s["embed_dim"] ** 2,
        "mask": s["attn_mask"],
        # pnnx writes the default too, rounded.
        "scale": not math.isclose(s["scale"], head_scale(s), rel_tol=0.01),
    }


def _own_settings(record: Record, s: Settings, is_text: bool) -> dict[str, object]:
    """Each is true only where a release that ignores it computes something else, whatever the input."""
    match record.op:
        case "BinaryOp":
            return {"integer": is_text and s["with_scalar"] and _has_integer(record, 2)}
        case "Clip":
            return {"integer": is_text and _has_integer(record, 0, 1)}
        case "Embed" | "GRU" | "RNN":
            return {"int8": s["int8_scale_term"]}
        case "ExpandDims":
            return {"flags": not s["axes"] and any(map(record.items.get, _EXPAND_FLAGS))}
        case "Gemm":
            stored = (
                s["constantA"] or s["constantB"] or (s["constantC"] and s["constant_broadcast_type_C"] >= 0)
            )
            return {"stored-operand": stored, "transposed-output": s["output_transpose"]}
        case "GridSample":
            return {"permute": s["permute_fusion"]}
        case "LSTM":
            return {"int8": s["int8_scale_term"], "projection": s["hidden_size"] != s["num_output"]}
        case "MemoryData":
            return {"depth": s["d"] > 1, "tagged": s["load_type"] == 0}
        case "MultiHeadAttention":
            return _attention(s)
        case "Pooling":
            return {"kept-size": s["adaptive_pooling"] and _KEPT_SIZE in (s["out_w"], s["out_h"])}
        case "Reduction":
            # Axes that count from the end kept their meaning.
            is_renumbered = s["fixbug0"] and not s["reduce_all"] and max(s["axes"], default=-1) >= 0
            return {"axes": is_renumbered, "old-axes": has_old_axes(record.op, s)}
        case "Reshape":
            return {"depth": s["d"] > 1}
        case "Slice":
            return {"indices": s["indices"]}
        case "Softmax":
            return {"old-axes": has_old_axes(record.op, s)}
        case "Tile":
            return {"repeats": s["repeats"]}
    return {}


def _facts(record: Record, s: Settings, form: str) -> Iterator[tuple[Any, ...]]:
    op = record.op
    if any(isinstance(item, str) for item in record.items.values()):
        yield "syntax", form, "string"
    if op not in LAYERS or op in LEFT_OUT:
        return
    yield "layer", op
    if form == "text-2017":
        return
    if record.bare_arrays and any(field.id in record.bare_arrays for field in fields_of(op)):
        yield "syntax", form, "array"
    if record.has_tabs and op != "Input":
        yield "syntax", form, "tab"
    if op in ("BinaryOp", "UnaryOp"):
        yield "operation", op, s["op_type"], fields_of(op)[0].labels.get(s["op_type"])
    used = _own_settings(record, s, form == "text")
    used |= {
        "dynamic-weights": s.get("dynamic_weight"),
        "hard-swish": s.get("activation_type") == _HARD_SWISH,
    }
    if term := s.get("quantize_term"):
        used["blocks" if blocks_of(term) else "int8"] = True
    yield from (("setting", op, name) for name, is_used in used.items() if is_used)


def needs_of(listing: Listing, settings: Sequence[Settings], tensors: Sequence[Tensor]) -> Iterator[Need]:
    """The types of custom layers are left out, since the application may register them."""
    if listing.form == "text-2017":
        yield Need(("syntax", listing.form, "header"))
    for record, own in zip(listing.records, settings, strict=True):
        for facts in _facts(record, own, listing.form):
            yield Need(facts, record.name)
    for layer in dict.fromkeys(
        tensor.node for tensor in tensors if tensor.dtype == "bfloat16" and tensor.data
    ):
        yield Need(("weights", "bfloat16"), layer)
