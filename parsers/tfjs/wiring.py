"""How TF.js connects the nodes of one graph: which outputs they have, and which inputs they really take."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from parsers.tfjs.document import integer
from parsers.tfjs.graphdef import NodeDef, Source
from parsers.tfjs.operators import CALLS, COUNTED_BY, NAMED_OUTPUTS, ONE_PER_INPUT, OPS, OUTPUT_COUNTS


def positioned(source: Source, nodes: Mapping[str, NodeDef]) -> Source:
    """In `node:output:index` the index is the position, but for the few operators whose names TF.js knows."""
    names = NAMED_OUTPUTS.get(nodes[source.node].op, ()) if source.output and source.node in nodes else ()
    return replace(source, index=names.index(source.output)) if source.output in names else source


def listed_inputs(node: NodeDef, nodes: Mapping[str, NodeDef]) -> list[Source]:
    """What an operator with a list of inputs is given: control inputs too, but nothing from a NoOp."""
    sources = node.sources[OPS[node.op].list_from :]
    return [source for source in sources if source.node not in nodes or nodes[source.node].op != "NoOp"]


def output_count(node: NodeDef, nodes: Mapping[str, NodeDef]) -> int | None:
    """None where the node alone does not tell."""
    if node.op in ONE_PER_INPUT:
        return len(listed_inputs(node, nodes))
    if node.op in COUNTED_BY:
        count = integer(node.settings.get(COUNTED_BY[node.op]))
        return count if count and count > 0 else None
    return None if node.op not in OPS or node.op in CALLS else OUTPUT_COUNTS.get(node.op, 1)
