"""An audit's graph: the page, and the parts that its script fetches."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from flask import Blueprint, render_template, request

from audit.report import Finding, GraphView, WeightLink
from service.auth import requires
from service.dashboard.graphs import scopes
from service.dashboard.graphs.diagram import Diagram, diagram_of, is_constant
from service.dashboard.graphs.drawing import WIDTH, draw
from service.dashboard.graphs.folding import MOST_UNFOLDED
from service.dashboard.graphs.layout import Layout, lay_out, layout_key
from service.state import reading, writing
from store.analyses import load_graph
from store.audits import get_audit
from store.errors import NotFound
from store.layouts import find_layout, graph_views, save_layout
from store.results import analysis_id_of, load_report
from store.tables import GraphKind
from store.tensor_search import tensors_named

blueprint = Blueprint("graph", __name__)

_MATCHES = 30
_WEIGHTS = 20
"""Of one node, in its panel."""


@dataclass(frozen=True, slots=True)
class _Subject:
    analysis_id: int
    view: GraphView
    findings: Sequence[Finding]


def _kind() -> GraphKind:
    return "runtime" if request.args.get("view") == "runtime" else "stored"


def _subject(audit_id: int) -> _Subject:
    with reading() as session:
        audit = get_audit(session, audit_id)
        view = load_graph(session, analysis_id_of(audit), _kind())
        findings = load_report(session, audit, tensors=False)["findings"]
    if view is None:
        raise NotFound(f"Audit {audit_id} has no {_kind()} graph.")
    return _Subject(analysis_id_of(audit), view, findings)


@blueprint.get("/audits/<int:audit_id>/graph")
@requires("read")
def page(audit_id: int) -> str:
    with reading() as session:
        audit = get_audit(session, audit_id)
        if audit.analysis_id is None:
            return render_template("audit/unfinished.html", audit=audit)
        views = graph_views(session, audit.analysis_id)
    return render_template("graph/page.html", audit=audit, views=views, view=_kind())


@blueprint.get("/audits/<int:audit_id>/graph/drawing")
@requires("read")
def drawing(audit_id: int) -> str:
    """A node is chosen by name with `node`, or by its position `at` in a `scope`."""
    subject = _subject(audit_id)
    scope, at = scopes.scope_at(subject.view, request.args.get("scope", "")), request.args.get("at", type=int)
    if name := request.args.get("node"):
        named = ((s, n) for s, n, node in scopes.all_nodes(subject.view) if node["name"] == name)
        scope, at = next(named, (scope, None))
    if at is not None and not 0 <= at < len(scope.graph["nodes"]):
        at = None
    marks = {
        finding["node"]: finding["severity"]
        for finding in reversed(subject.findings)
        if finding["node"] and not finding["waived"] and finding["severity"] != "info"
    }
    may_unfold = len(scope.graph["nodes"]) <= MOST_UNFOLDED
    whole = may_unfold and request.args.get("open") == "all"
    diagram = diagram_of(scope.graph, marks, None if whole else request.args.get("open", "").split("."), at)
    layout = _cached_layout(subject.analysis_id, diagram)
    return render_template(
        "graph/drawing.html",
        scope=scope,
        at=at,
        lost=name if name and at is None else None,
        diagram=diagram,
        whole=whole,
        may_unfold=may_unfold,
        drawing=draw(diagram, layout),
        outcome=layout["outcome"],
        width=WIDTH,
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
    """The node at `at`, else the graph as a whole."""
    subject = _subject(audit_id)
    scope, at = scopes.scope_at(subject.view, request.args.get("scope", "")), request.args.get("at", type=int)
    nodes = scope.graph["nodes"]
    if at is None or not 0 <= at < len(nodes):
        functions = [other for other in scopes.all_scopes(subject.view) if other.path[1:].isdigit()]
        findings = [finding for finding in subject.findings if finding["node"]]
        return render_template("graph/summary.html", scope=scope, findings=findings, functions=functions)
    node = nodes[at]
    read = {edge["name"] for edge in node["inputs"]}
    made = {edge["name"] for edge in node["outputs"]}
    makers = {e["name"]: n for n, other in enumerate(nodes) for e in other["outputs"] if e["name"] in read}
    weights = node["weights"] + [
        WeightLink(argument=edge["argument"], tensor=weight["tensor"])
        for edge in node["inputs"]
        if edge["name"] in makers and is_constant(maker := nodes[makers[edge["name"]]])
        for weight in maker["weights"]
    ]
    with reading() as session:
        tensors = tensors_named(
            session, subject.analysis_id, [weight["tensor"] for weight in weights[:_WEIGHTS]]
        )
    return render_template(
        "graph/node.html",
        audit_id=audit_id,
        scope=scope,
        node=node,
        weights=weights[:_WEIGHTS],
        more_weights=len(weights[_WEIGHTS:]),
        tensors=tensors,
        findings=[finding for finding in subject.findings if finding["node"] == node["name"]],
        makers=makers,
        readers=[
            (n, other) for n, other in enumerate(nodes) if any(e["name"] in made for e in other["inputs"])
        ],
        inner=[*scope.inner(at), *scopes.called_by(subject.view, node)],
        doc=subject.view["docs"].get(node["op"]),
    )


@blueprint.get("/audits/<int:audit_id>/graph/matches")
@requires("read")
def matches(audit_id: int) -> str:
    """Nodes by name, operator, or the name of an output or a weight, in subgraphs too."""
    text = request.args.get("q", "").strip().casefold()
    found = (
        (scope, position, node)
        for scope, position, node in scopes.all_nodes(_subject(audit_id).view)
        if any(
            text in name.casefold()
            for name in (
                node["name"],
                node["op"],
                *(output["name"] for output in node["outputs"]),
                *(weight["tensor"] for weight in node["weights"]),
            )
        )
    )
    shown = list(islice(found, _MATCHES))
    return render_template("graph/matches.html", matches=shown, more=sum(1 for _ in found))
