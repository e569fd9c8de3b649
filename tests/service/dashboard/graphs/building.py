"""Graphs as they are stored, and their indexes."""

import json

from service.dashboard.graphs.diagram import diagram_of
from service.dashboard.graphs.index import GraphIndex


def port(name):
    return {"name": name, "dtype": "float32", "shape": [1, 4], "argument": None}


def node(name, *inputs, output=None, **fields):
    """Its one output has its name by default."""
    links = {"inputs": [*map(port, inputs)], "outputs": [port(output or name)], "after": [], "weights": []}
    rest = {"attributes": [], "fused": [], "parameters": 0, "macs": 0, "graphs": []}
    return {"name": name, "op": name, "domain": "", "category": "math"} | links | rest | fields


def graph(nodes, inputs=(), outputs=(), **fields):
    ports = {"inputs": [*map(port, inputs)], "outputs": [*map(port, outputs)]}
    return {"name": "g", **ports, "nodes": nodes, **fields}


def indexed(stored, piece_bytes=2**16):
    text = json.dumps(stored, separators=(",", ":"), ensure_ascii=False).encode()
    return GraphIndex(text[start : start + piece_bytes] for start in range(0, len(text), piece_bytes))


def item_named(index, name):
    return list(index.names_of(range(len(index.positions)))).index(name)


def drawn(stored, marks=None, reveal=None):
    """The diagram of the main graph. `marks` go by the names of nodes."""
    index = indexed(stored)
    by_item = {item_named(index, name): severity for name, severity in (marks or {}).items()}
    return diagram_of(index, index.scopes[0], by_item, (), reveal)
