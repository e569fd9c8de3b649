"""An audit's graph: the page, and the pieces that its script fetches."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from flask import Blueprint, redirect, render_template, request
from werkzeug.wrappers import Response

from audit.report import NodeEntry, WeightLink
from service.auth import requires
from service.dashboard.bundles import selection_of
from service.dashboard.graphs import scopes
from service.dashboard.graphs.cache import graph_index
from service.dashboard.graphs.diagram import Diagram, diagram_of
from service.dashboard.graphs.drawing import LABEL_LETTERS, WIDTH, draw
from service.dashboard.graphs.folding import MOST_UNFOLDED
from service.dashboard.graphs.index import GraphIndex, Scope
from service.dashboard.graphs.layout import Layout, lay_out, layout_key
from service.dashboard.graphs.marks import Located, locate, marks_of, nodes_named
from service.dashboard.graphs.search import search
from service.dashboard.wording import here
from service.state import reading, writing
from store.database.tables import GraphKind
from store.errors import NotFound
from store.inventory.audits import get_audit
from store.results.layouts import find_layout, graph_views, save_layout
from store.results.parts import graph_part, parts_with_graph
from store.results.reports import analysis_id_of
from store.results.tensor_search import tensors_named

blueprint = Blueprint("graph", __name__)

_MATCHES = 30
_FINDINGS = 30
_WEIGHTS = 20
"""Of one node, in its panel."""
_LISTED = 50
"""Inputs, outputs or readers, in a panel."""


@dataclass(frozen=True, slots=True)
class _Subject:
    analysis_id: int
    part: int
    index: GraphIndex
    located: Sequence[Located]


def _kind() -> GraphKind:
    return "runtime" if request.args.get("view") == "runtime" else "stored"


def _subject(audit_id: int) -> _Subject:
    with reading() as session:
        audit = get_audit(session, audit_id)
        selection = selection_of(session, audit)
        # As on the page, a bundle shows its first graph until a part is chosen.
        drawable = parts_with_graph(session, audit, _kind()) if selection.number is None else []
        part = drawable[0] if drawable else graph_part(session, audit, _kind(), selection.entry)
    index = graph_index(analysis_id_of(audit), _kind(), part)
    findings = selection.report["findings"]
    if selection.number is None:
        findings = [finding for finding in findings if selection.parts[part]["entry"] in finding["parts"]]
    if index is None:
        raise NotFound(f"Audit {audit_id} has no {_kind()} graph.")
    return _Subject(analysis_id_of(audit), part, index, list(locate(index, findings)))


@blueprint.get("/audits/<int:audit_id>/graph")
@requires("read")
def page(audit_id: int) -> str | Response:
    with reading() as session:
        audit = get_audit(session, audit_id)
        if audit.analysis_id is None:
            return render_template("audit/unfinished.html", audit=audit)
        selection = selection_of(session, audit)
        if selection.number is None and (numbers := parts_with_graph(session, audit, "stored")):
            return redirect(
                request.script_root + request.path + here(part=selection.parts[numbers[0]]["entry"])
            )
        views = graph_views(session, audit.analysis_id, selection.number or 0)
    return render_template("graph/page.html", audit=audit, selection=selection, views=views, view=_kind())


def _chosen(subject: _Subject) -> tuple[Scope, int | None]:
    """By names with `graph` and `node`, as in a finding, or by position with `scope` and `at`."""
    index, path, name = subject.index, request.args.get("graph") or None, request.args.get("node")
    scope, at = scopes.scope_at(index, request.args.get("scope", "")), request.args.get("at", type=int)
    if path:
        scope = next((other for other in index.scopes if other.graph_path == path), scope)
    if name:
        with_findings = {node for each in subject.located for node in each.nodes}
        node = min(nodes_named(index, name, path), key=lambda node: node not in with_findings, default=None)
        return (scope, None) if node is None else (index.scope_of(node), index.positions[node])
    return scope, at if at is not None and 0 <= at < len(scope.items) else None


@blueprint.get("/audits/<int:audit_id>/graph/drawing")
@requires("read")
def drawing(audit_id: int) -> str:
    subject = _subject(audit_id)
    scope, at = _chosen(subject)
    marks = marks_of(subject.located)
    may_unfold = scope.node_count <= MOST_UNFOLDED
    whole = may_unfold and request.args.get("open") == "all"
    open_keys = None if whole else request.args.get("open", "").split(".")
    diagram = diagram_of(subject.index, scope, marks, open_keys, at)
    layout = _cached_layout(subject.analysis_id, diagram)
    return render_template(
        "graph/drawing.html",
        scope=scope,
        at=at,
        lost=request.args.get("node") if at is None else None,
        diagram=diagram,
        whole=whole,
        may_unfold=may_unfold,
        drawing=draw(diagram, layout),
        outcome=layout["outcome"],
        width=WIDTH,
        label_letters=LABEL_LETTERS,
    )


def _cached_layout(analysis_id: int, diagram: Diagram) -> Layout:
    count, links = len(diagram.boxes), diagram.links
    key = layout_key(count, links)
    with reading() as session:
        layout: Layout | None = find_layout(session, analysis_id, key)
    if layout is None:
        layout = lay_out(count, links)
        if layout["outcome"] != "busy":
            with writing() as session:
                save_layout(session, analysis_id, key, layout)
    return layout


@blueprint.get("/audits/<int:audit_id>/graph/panel")
@requires("read")
def panel(audit_id: int) -> str:
    """The node, input or output at `at`, else the graph as a whole."""
    subject = _subject(audit_id)
    scope, at = _chosen(subject)
    if at is None:
        return _summary_panel(subject, scope)
    if at < scope.node_count:
        return _node_panel(audit_id, subject, scope, scope.items[at])
    return _port_panel(subject.index, scope, scope.items[at])


def _summary_panel(subject: _Subject, scope: Scope) -> str:
    index = subject.index
    located = ((each.finding, node) for each in subject.located for node in each.nodes)
    categories: Counter[str | None] = Counter()
    for kind, count in enumerate(np.bincount(np.asarray(index.kind_numbers)[scope.nodes]).tolist()):
        categories[index.kinds[kind].category] += count
    return render_template(
        "graph/summary.html",
        scope=scope,
        located=[(finding, *index.links([node])) for finding, node in islice(located, _FINDINGS)],
        located_count=sum(len(each.nodes) for each in subject.located),
        ports=[
            (title, list(index.records.of(items[:_LISTED])), len(items))
            for title, items in (("Inputs", scope.inputs), ("Outputs", scope.outputs))
        ],
        functions=index.functions,
        categories=sorted((+categories).items()),
    )


def _port_panel(index: GraphIndex, scope: Scope, item: int) -> str:
    port, role = index.records[item], index.kind_of(item).op
    maker = scopes.maker_of(index, scope, port["name"]) if role == "output" else None
    readers = scopes.readers_of(index, scope, [port["name"]])
    return render_template(
        "graph/port.html",
        scope=scope,
        role=role,
        port=port,
        makers=index.links([] if maker is None else [maker]),
        readers=index.links(readers[:_LISTED]),
        reader_count=len(readers),
    )


def _node_panel(audit_id: int, subject: _Subject, scope: Scope, item: int) -> str:
    index = subject.index
    node: NodeEntry = index.records[item]
    makers = [(edge, scopes.maker_of(index, scope, edge["name"], item)) for edge in node["inputs"]]
    linked = {edge["name"]: maker for edge, maker in makers[:_LISTED] if maker is not None}
    constants = [(edge, maker) for edge, maker in makers if maker is not None and index.is_constant(maker)]
    weights = node["weights"] + [
        WeightLink(argument=edge["argument"], tensor=weight["tensor"])
        for (edge, _), constant in zip(constants, index.records.of(n for _, n in constants), strict=True)
        for weight in constant["weights"]
    ]
    readers = scopes.readers_of(index, scope, (edge["name"] for edge in node["outputs"]))
    with reading() as session:
        tensors = tensors_named(
            session, subject.analysis_id, subject.part, [weight["tensor"] for weight in weights[:_WEIGHTS]]
        )
    return render_template(
        "graph/node.html",
        audit_id=audit_id,
        scope=scope,
        node=node,
        listed=_LISTED,
        weights=weights[:_WEIGHTS],
        more_weights=len(weights[_WEIGHTS:]),
        tensors=tensors,
        findings=[each.finding for each in subject.located if item in each.nodes],
        makers=dict(zip(linked, index.links([*linked.values()]), strict=True)),
        readers=index.links(readers[:_LISTED]),
        reader_count=len(readers),
        subgraphs=index.inner.get(item, []),
        called=scopes.called_by(index, node),
        doc=index.docs.get(node["op"]),
    )


@blueprint.get("/audits/<int:audit_id>/graph/matches")
@requires("read")
def matches(audit_id: int) -> str:
    found, count = search(_subject(audit_id).index, request.args.get("q", "").strip(), _MATCHES)
    return render_template("graph/matches.html", matches=found, more=count - len(found))
