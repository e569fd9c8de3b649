"""Compares two models, of one format or of two: weights, graph, companions, size, interface and findings."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from audit.diff.graphs.changes import GraphDiff, unchanged
from audit.diff.result import Change, Diff
from audit.diff.streamed import in_memory
from audit.diff.weights import WeightsDiff
from audit.report import Description, GraphView, model_hashes

__all__ = ["Change", "Diff", "ViewOf", "diff", "streamed_diff"]

ViewOf = Callable[[str], GraphView | None]
"""From the entry of a model, or of a part of a bundle, to its stored graph."""

_QUICK_NODES = 20_000
"""Larger graphs take too long for a request that answers at once."""


def diff(before: Description, after: Description, views: tuple[ViewOf, ViewOf] | None = None) -> Diff:
    """From two reports alone, so by figures. `audit.diff.files` compares values."""
    return in_memory(streamed_diff(before, after, views))


def streamed_diff(
    before: Description,
    after: Description,
    views: tuple[ViewOf, ViewOf] | None,
    parts: tuple[Mapping[str, Description], Mapping[str, Description]] | None = None,
) -> Diff:
    """Its `tensors` are streamed, and those of the reports may be too. Splitting would load a bundle's."""
    # These load NumPy, which a client that only prints a diff can do without.
    from audit.diff.assembly import assemble
    from audit.diff.figures import compare_figures

    def graph_of(old: Description, new: Description, weights: WeightsDiff) -> GraphDiff:
        from audit.diff.graphs.comparison import compare_graphs
        from audit.diff.graphs.stored import stored_model

        if model_hashes(old) and model_hashes(old) == model_hashes(new):
            return unchanged()
        sizes = (side["summary"][ops].values() for side in (old, new) for ops in ("ops", "function_ops"))
        if sum(map(sum, sizes)) > 2 * _QUICK_NODES:
            return unchanged("Graphs of this size are compared only in a diff by values.")
        # A view takes several times the memory of its model, so only one is held at a time.
        first = views and stored_model(views[0], old)
        second = views and stored_model(views[1], new)
        if not first or not second:
            return unchanged("The graphs were not compared node by node, since reports do not hold them.")
        return compare_graphs(first, second, old, new, weights["tensors"])

    return assemble("figures", before, after, compare_figures, graph_of, parts)
