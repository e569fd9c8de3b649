"""Guesses what a tensor is for from its name, in formats that store nothing else about it."""

from __future__ import annotations

import re

from parsers.model import Role

_RULES: tuple[tuple[Role, re.Pattern[str]], ...] = (
    ("state", re.compile(r"(^|[./_])(optim\w*|running_\w+|moving_\w+|num_batches_tracked|exp_avg\w*)($|[./])")),
    ("state", re.compile(r"momentum_buffer|rng_state")),
    ("scale", re.compile(r"(^|[./_])(scales?|zero_points?|qzeros)$")),
    ("bias", re.compile(r"(^|[./_])(bias(es)?|beta)(_\w+)?$")),
    ("weight", re.compile(r"(^|[./_])(q?weights?|kernel|embeddings?)(_\w+)?$")),
)
# Adapters start as the identity by having one factor at zero.
_ZERO_AT_START = re.compile(r"lora_(b|up|embedding_a)\b")


def role_from_name(name: str, shape: tuple[int, ...]) -> Role:
    name = name.lower()
    role = next((role for role, pattern in _RULES if pattern.search(name)), "constant")
    # A vector called `weight` is a normalisation gain, and residual networks start those at zero.
    if role == "weight" and (len(shape) < 2 or _ZERO_AT_START.search(name)):
        return "bias"
    return role
