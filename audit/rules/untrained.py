"""weights.untrained: an adapter or a head that is still as it was initialised."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping

from audit.statistics.figures import Figures
from parsers.model import Tensor
from parsers.problems import Problem, RuleId

_SECOND_FACTOR = re.compile(r"(^|[._])(lora[._](b|up)|lora_embedding_a)(\.|$)", re.IGNORECASE)
_HEAD = re.compile(
    r"(^|\.)(?!pre_|lm_)((\w+_)?(classifier|head)|qa_outputs|score|fc)(\.?\d+|\.out_proj)?\.weight$"
)
_INNER = re.compile(r"\.\d+\.[a-z]")
"""In a numbered block, as the `fc1` of a transformer's layer is."""
_MOSTLY = 0.75
_FEWEST_BIASES = 4
_FEWEST_VALUES = 256


def _is_zero(tensor: Tensor, figures: Figures) -> bool:
    return figures.zeros == tensor.count > 0


def _is_as_linear_starts(tensor: Tensor, figures: Figures) -> bool:
    """Uniform within 1 / sqrt(inputs), which is how PyTorch starts Linear and Conv."""
    if tensor.count < _FEWEST_VALUES or figures.min is None or figures.max is None or figures.std is None:
        return False
    bound = 1 / math.sqrt(math.prod(tensor.shape[1:]))
    return (
        max(figures.max, -figures.min) <= 1.004 * bound
        and abs(figures.std * math.sqrt(3) / bound - 1) <= 0.05
    )


def _adapter(measured: Mapping[Tensor, Figures]) -> Iterator[Problem]:
    factors = [
        t for t in measured if len(t.shape) > 1 and t.role != "state" and _SECOND_FACTOR.search(t.name)
    ]
    if factors and all(_is_zero(tensor, measured[tensor]) for tensor in factors):
        which = f"All {len(factors):,} second factors of the adapter, such as {factors[0].name}, are"
        which = which if len(factors) > 1 else f"{factors[0].name}, the second factor of the adapter, is"
        hint = "The adapter was saved before training, or its parameters were not given to the optimiser."
        yield factors[0].problem(RuleId.UNTRAINED, f"{which} still zero, so it changes nothing.", hint)


def _heads(measured: Mapping[Tensor, Figures]) -> Iterator[Problem]:
    weights = [tensor for tensor in measured if tensor.role == "weight"]
    heads = [t for t in weights if _HEAD.search(t.name) and not _INNER.search(t.name)]
    if not heads:
        return
    biases = {t.name: t for t in measured if t.role == "bias" and t.name.rpartition(".")[2] == "bias"}
    own = {head: biases.pop(head.name.removesuffix("weight") + "bias", None) for head in heads}
    trained = sum(not _is_zero(bias, measured[bias]) for bias in biases.values())
    if len(biases) < _FEWEST_BIASES or trained < _MOSTLY * len(biases):
        return
    others = [_is_as_linear_starts(t, measured[t]) for t in weights if t not in own]
    for head, bias in own.items():
        if bias and bias.count > 1 and _is_zero(bias, measured[bias]):
            sign = f"all {bias.count:,} values of {bias.name} are exactly zero"
        elif _is_as_linear_starts(head, measured[head]) and others.count(False) >= _MOSTLY * len(others):
            sign = "its values are spread evenly over the range that PyTorch starts them in"
        else:
            continue
        message = f"{head.name} seems never to have been trained, though the rest of the model was: {sign}."
        hint = "A base model was probably loaded with a new head, and saved without the trained one."
        yield head.problem(RuleId.UNTRAINED, message, hint)


def check(measured: Mapping[Tensor, Figures]) -> Iterator[Problem]:
    yield from _adapter(measured)
    yield from _heads(measured)
