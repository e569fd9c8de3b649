"""Compares two models' tensors by their statistics, where the values cannot be read."""

from __future__ import annotations

from audit.diff import rows
from audit.diff.columns.outcome import outcome
from audit.diff.columns.table import Table
from audit.diff.likeness import is_integer
from audit.diff.weights import WeightsDiff
from audit.report import Description, TensorEntry


def is_distinctive(tensor: TensorEntry) -> bool:
    """Whether having this tensor in common says anything about two models."""
    smallest = rows.TELLING_INTEGERS if is_integer(tensor) else rows.TELLING_FLOATS
    return tensor["count"] >= smallest and tensor["min"] != tensor["max"]


def compare_figures(before: Description, after: Description) -> WeightsDiff:
    """It goes through each side's tensors once, and keeps only columns of them. The rows are streamed."""
    return outcome(Table(before, after, is_distinctive), before, after)
