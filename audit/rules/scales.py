"""weights.bad-scale: quantisation scales that cannot be right."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from audit.statistics.figures import Figures
from parsers.dtypes import DTYPES
from parsers.model import Tensor
from parsers.palettes import Palettised
from parsers.problems import Problem, RuleId
from parsers.quantisation import BiasScales, Quantisation, Quantised
from parsers.reading import read_values

_LARGEST_SCALE = 64
_FEWEST_VALUES = 64
"""Smaller kernels are those of test graphs, whose scales are made up."""
_MAX_CHANNELS = 2**20
_SCALE_NAME = re.compile(r"(.+\.)(weight_scale(_inv)?|scales)")
_UNMEASURED = Figures()


def _at(scale: Tensor, node: str | None, message: str, hint: str | None = None) -> Problem:
    return replace(scale.problem(RuleId.BAD_SCALE, message, hint), node=node)


def _is_zero(scale: Tensor, figures: Figures) -> bool:
    return figures.zeros == scale.count > 0


def _of_weight(weight: Quantised, measured: Mapping[Tensor, Figures]) -> Problem | None:
    scale, name = weight.scale, weight.stored.name
    figures, integers = measured.get(scale, _UNMEASURED), measured.get(weight.stored, _UNMEASURED)
    if _is_zero(scale, figures) and integers.min != integers.max:
        message = f"Every value of {scale.name} is zero, so all of {name} counts as zero."
        return _at(scale, weight.node, message)
    if weight.inverse:
        return None
    if figures.inf:
        return _at(scale, weight.node, f"{scale.name}, the scale of {name}, is infinite.")
    largest = max(figures.max or 0, -(figures.min or 0))
    is_kernel = weight.stored.role == "weight" and weight.stored.count >= _FEWEST_VALUES
    if is_kernel and weight.bits == 8 and largest > _LARGEST_SCALE and not isinstance(weight, Palettised):
        message = (
            f"{scale.name} reaches {largest:.6g}, which gives {name} values of about {127 * largest:.3g}."
        )
        return _at(scale, weight.node, message, "The reciprocals of the scales may have been stored.")
    return None


def _of_bias(layer: BiasScales) -> Problem | None:
    weight = layer.weight
    found = [read_values(tensor, _MAX_CHANNELS) for tensor in (layer.bias, layer.input, weight.scale)]
    scales = [np.abs(values).astype(np.float64) for values in found if values is not None and values.size]
    if len(scales) < 3 or weight.stored.count < _FEWEST_VALUES or weight.block_size or scales[1].size > 1:
        return None
    if len({values.size for values in scales} - {1}) > 1:
        return None
    bias, source, kernel = np.broadcast_arrays(*scales)
    with np.errstate(all="ignore"):
        expected = source * kernel
        # The product for a dead channel underflows, or is raised so that its bias still fits in int32.
        smallest = 1e-6 if layer.bias.dtype == "float16" else 1e-37
        dead = (expected < smallest) | (bias == 0) | ((kernel < 1e-4 * kernel.max()) & (bias > expected))
        ratios = np.where(
            dead | ~np.isfinite(expected * bias), 1, np.maximum(expected / bias, bias / expected)
        )
    worst = int(ratios.argmax())
    if ratios[worst] < 2:
        return None
    channel = f" in channel {worst:,}" if ratios.size > 1 else ""
    message = (
        f"In {weight.node}, {layer.bias.name} is {bias[worst]:.4g}{channel}, but {layer.input.name} times "
        f"{weight.scale.name} is {expected[worst]:.4g}."
    )
    hint = "A quantiser makes the two equal, so one of these scales was changed afterwards."
    return _at(weight.scale, weight.node, message, hint)


def _by_name(measured: Mapping[Tensor, Figures]) -> Iterator[Quantised]:
    """In a checkpoint, only names tie scales to their weights, and nothing says how they apply."""
    named = {tensor.name: tensor for tensor in measured}
    for scale in measured:
        if scale.role == "scale" and (match := _SCALE_NAME.fullmatch(scale.name)):
            uses = ("weight", "qweight", "weight_packed")
            stored = next((named[match[1] + use] for use in uses if match[1] + use in named), None)
            info = DTYPES.get(stored.dtype) if stored else None
            if stored and info and (info.kind == "int" or info.bits <= 8):
                yield Quantised(stored, scale, None, stored.node or "", stored.shape, inverse=True)


def check(quantisation: Quantisation, measured: Mapping[Tensor, Figures]) -> Iterator[Problem]:
    """One problem for each layer, and for each scale."""
    faulty: set[Tensor] = set()
    layers: set[str] = set()
    weights = sorted((*quantisation.weights, *_by_name(measured)), key=lambda w: w.stored.role != "weight")
    of_weights = {weight.scale for weight in weights}
    for scale, node in quantisation.activations:
        figures = measured.get(scale, _UNMEASURED)
        if scale not in faulty and scale not in of_weights and (_is_zero(scale, figures) or figures.inf):
            faulty.add(scale)
            message = f"{scale.name}, which {node} scales by, is {'infinite' if figures.inf else 'zero'}."
            yield _at(
                scale, node, message, "The calibration data may have been empty, constant or not finite."
            )
    # A bias takes its scale from the other two, and so shares their faults.
    derived = {layer.bias for layer in quantisation.biases if layer.input in faulty}
    for weight in weights:
        if weight.scale in faulty or weight.scale in derived or weight.node in layers:
            continue
        if problem := _of_weight(weight, measured):
            faulty.add(weight.scale)
            layers.update(filter(None, [weight.node]))
            yield replace(problem, node=weight.node or None)
    for layer in quantisation.biases:
        scales = {layer.bias, layer.input, layer.weight.scale}
        if scales <= measured.keys() and not scales & faulty and (problem := _of_bias(layer)):
            faulty.update((layer.weight.scale, layer.input))
            yield problem
