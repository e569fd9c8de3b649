"""What a model needs of a runtime, as its analysis keeps it: each need once, at its first node."""

from __future__ import annotations

from typing import Any

from audit.places import Places
from audit.report import NeedEntry
from audit.support import as_stored
from parsers.model import Model

MAX_NEEDS = 20_000
"""Targets are judged outside the sandbox. Real models have at most some hundred different needs."""


def need_entries(model: Model, places: Places) -> list[NeedEntry] | None:
    """None where the format has no profiles, or too little of the model was read to tell."""
    needs = model.find_needs() if model.find_needs else None
    if needs is None:
        return None
    entries: dict[tuple[Any, ...], NeedEntry] = {}
    for need in needs:
        nodes = 0 if need.node is None else 1 + need.others
        if need.facts in entries:
            entries[need.facts]["nodes"] += nodes
        elif len(entries) == MAX_NEEDS:
            return None
        else:
            entries[need.facts] = NeedEntry(
                facts=as_stored(need.facts),
                node=need.node,
                graph=places.of_node(need.node, need.graph),
                nodes=nodes,
            )
    return list(entries.values())
