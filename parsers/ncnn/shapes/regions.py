"""Layers that crop, pad, resize or sample a blob, and those that detect boxes in it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from parsers.ncnn.shapes.sizes import (
    AXES,
    Call,
    Outputs,
    Rule,
    Size,
    Sizes,
    along,
    conflict,
    differ,
    mismatch,
    product,
    replaced,
    total,
)
from parsers.ncnn.validity import KEEP, crops_to_reference

_BOX_FIELDS = 6
"""A detection is a label, a score and four edges."""


def _length(size: Size, start: Size, end: Size) -> Size:
    """An end past the size is held to it, so without the size even a plain range has no sure length."""
    if size is None or start is None or end is None:
        return None
    start = 0 if start == KEEP else start if start >= 0 else size + start
    return min(size, size if end == KEEP else end if end > 0 else size + end) - start


def _crop_ranges(shape: Sizes, starts: Sequence[Size], ends: Sequence[Size], axes: Sequence[Size]) -> Sizes:
    rank, result = len(shape), shape
    if None in axes or min(len(starts), len(ends)) < len(axes or shape):
        return (None,) * rank
    for axis, start, end in zip(axes or range(rank), starts, ends, strict=False):
        if axis is not None and (rank == 1 or -rank <= axis < rank):
            result = replaced(result, axis % rank, _length(shape[axis % rank], start, end))
    return result


def _crop_to_reference(call: Call, shape: Sizes) -> Sizes:
    reference, axes = call.shape(1), AXES[len(shape)]
    if call.settings["woffset"] == KEEP or not reference:
        return (None,) * len(shape)
    sizes = tuple(
        along(shape if axis == "c" and len(reference) != len(shape) else reference, axis) for axis in axes
    )
    for axis, size, wanted in zip(axes, shape, sizes, strict=True):
        if size and wanted and wanted + call.settings[f"{axis}offset"] > size:
            raise conflict(call, f"cuts out a region that reaches beyond its input along {axis}")
    return sizes


def _crop(call: Call) -> Outputs:
    s, shape = call.settings, call.shape()
    if not shape:
        return []
    if s["starts_expr"] and s["ends_expr"]:
        return [_crop_ranges(shape, *map(call.evaluate, ("starts_expr", "ends_expr", "axes_expr")))]
    if crops_to_reference(s):
        return [_crop_to_reference(call, shape)]
    if s["starts"]:
        return [_crop_ranges(shape, s["starts"], s["ends"], s["axes"])]
    sizes = []
    for axis, size in zip(AXES[len(shape)], shape, strict=True):
        left, asked = total(size, -s[f"{axis}offset"], -s[f"{axis}offset2"]), s[f"out{axis}"]
        # Early converters wrote -234 for "all but the last".
        sizes.append(left if asked == KEEP or left is None else None if asked < 0 else min(left, asked))
    return [tuple(sizes)]


def _padding(call: Call) -> Outputs:
    s, shape = call.settings, call.shape()
    if not shape:
        return []
    added = (s["front"] + s["behind"], s["top"] + s["bottom"], s["left"] + s["right"])
    sizes = tuple(map(total, shape, (0, *added)[-len(shape) :]))
    values = call.weight("values")
    if values and len(sizes) > 2 and any(added) and sizes[0] and values[0] < sizes[0]:
        raise mismatch(call, "values", values[0], sizes[0])
    return [sizes]


def _scaled(size: Size, factor: float) -> Size:
    """The runtime multiplies in float32 and drops the fraction."""
    if size is None or not abs(size * factor) < 2**31:
        return None
    return int(np.float32(size) * np.float32(factor))


def _target(call: Call, shape: Sizes) -> tuple[Size, Size]:
    s = call.settings
    if s["size_expr"]:
        sizes = call.evaluate("size_expr")
        if not 1 <= len(sizes) <= 2:
            raise conflict(call, f"has a size_expr of {len(sizes)} sizes, where 1 or 2 are needed")
        return sizes[1] if len(sizes) == 2 else along(shape, "h"), sizes[0]
    if s["dynamic_target_size"] == 1:
        return along(call.shape(1), "h"), along(call.shape(1), "w")
    if s["output_height"] and s["output_width"]:
        return s["output_height"], s["output_width"]
    source = (1, 1) if len(shape) == 1 else shape
    return _scaled(source[-2], s["height_scale"]), _scaled(source[-1], s["width_scale"])


def _interp(call: Call) -> Outputs:
    shape = call.shape()
    if not shape or len(shape) == 4:
        return []
    h, w = _target(call, shape)
    return [(shape[0], w) if len(shape) == 2 else (shape[0], h, w)]


def _grid_sample(call: Call) -> Outputs:
    shape, grid = call.shape(0), call.shape(1)
    if not shape or len(shape) < 3:
        return []
    if not grid or len(grid) != len(shape):
        return [(shape[0], *(None for _ in shape[1:]))]
    return [(shape[0], *(grid[1:] if call.settings["permute_fusion"] else grid[:-1]))]


def _region_pooling(call: Call) -> Outputs:
    s, channels = call.settings, along(call.shape(), "c")
    cells = (s["pooled_height"], s["pooled_width"])
    if "output_dim" in s and differ(channels, needed := product(s["output_dim"], *cells)):
        raise conflict(call, f"needs {needed:,} channels")
    return [(s.get("output_dim", channels), *cells)]


def _prior_box(call: Call) -> Outputs:
    s = call.settings
    small, large, ratios = (len(s[name]) for name in ("min_sizes", "max_sizes", "aspect_ratios"))
    edges = product(4, along(call.shape(), "h"), along(call.shape(), "w"))
    # With no image to measure, the boxes are MXNet's, which carry no row of variances.
    if len(call.shapes) == 1 and s["image_width"] == s["image_height"] == KEEP and not large:
        return [(product(edges, small - 1 + ratios),)]
    return [(2, product(edges, small * ratios * (2 if s["flip"] else 1) + small + large))]


def _yolo(call: Call) -> Outputs:
    s = call.settings
    needed = s["num_box"] * (5 + s["num_class"])
    if any(differ(along(shape, "c"), needed) for shape in call.shapes):
        raise conflict(
            call, f"needs {needed:,} channels for {s['num_box']:,} boxes of {s['num_class']:,} classes"
        )
    return [(None, _BOX_FIELDS)]


SHAPES: dict[str, Rule] = {
    **dict.fromkeys(("PSROIPooling", "ROIAlign", "ROIPooling"), _region_pooling),
    **dict.fromkeys(("YoloDetectionOutput", "Yolov3DetectionOutput"), _yolo),
    "Crop": _crop,
    "DetectionOutput": lambda call: [(None, _BOX_FIELDS)],
    "GridSample": _grid_sample,
    "Interp": _interp,
    "Padding": _padding,
    "PriorBox": _prior_box,
    "Proposal": lambda call: [(None, 1, 4), (None, 1, 1)],
}
