"""The diff of two models whose files are at hand, so that their values are compared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from audit.cores import Progress
from audit.diff.assembly import assemble
from audit.diff.graphs.changes import GraphDiff
from audit.diff.graphs.comparison import compare_graphs
from audit.diff.result import Diff
from audit.diff.streamed import in_memory
from audit.diff.values import compare_values
from audit.diff.weights import WeightsDiff
from audit.parts import join
from audit.report import Analysis, Description, GraphView
from audit.serialised import checked
from audit.shapes import Shapes
from audit.views import graph_view
from parsers.model import Model

_REUSED_BYTES = 2**24


@dataclass(frozen=True, slots=True)
class Opened:
    """One side of a diff: a model or a bundle. Its files must stay open."""

    description: Description
    models: Mapping[str, Model]
    """By entry."""

    @classmethod
    def of(cls, analysed: Sequence[tuple[Model, Analysis]]) -> Self:
        models = {analysis["entry"] or "": model for model, analysis in analysed}
        return cls(join(analysis for _, analysis in analysed), models)

    @classmethod
    def single(cls, model: Model, analysis: Analysis) -> Self:
        return cls.of([(model, analysis)])

    def model_of(self, part: Description) -> Model:
        return self.models[part["entry"] or ""]

    def view_of(self, entry: str) -> GraphView | None:
        """For a comparison with a graph of which only the view is at hand."""
        model = self.models[entry]
        return graph_view(model.graph, model, Shapes()) if model.graph else None


def _with_all_metadata(side: Opened) -> Description:
    """A report keeps only the start of it."""
    whole = side.description.copy()
    if "parts" in whole:
        whole["parts"] = [{**p, "metadata": dict(side.models[p["entry"]].metadata)} for p in whole["parts"]]
    else:
        whole["metadata"] = dict(side.model_of(whole).metadata)
    return whole


def diff_files(before: Opened, after: Opened, progress: Progress | None = None) -> Diff:
    def weights_of(old: Description, new: Description) -> WeightsDiff:
        return compare_values(before.model_of(old), after.model_of(new), old, new, progress)

    def graph_of(old: Description, new: Description, weights: WeightsDiff) -> GraphDiff:
        return compare_graphs(before.model_of(old), after.model_of(new), old, new, weights["tensors"])

    # Once a block of this size has been freed, glibc reuses smaller ones and does not map each anew.
    np.empty(_REUSED_BYTES, np.uint8)
    found = assemble("values", _with_all_metadata(before), _with_all_metadata(after), weights_of, graph_of)
    return cast(Diff, checked(cast(Analysis, in_memory(found))))
