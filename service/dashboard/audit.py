"""An audit's first page: the verdict and the findings, then what the model is made of."""

from functools import partial
from typing import get_args

from flask import Blueprint, render_template, request

from audit.exports.plain import by_rule
from audit.parts import FileRole, file_uses
from audit.report import Report
from parsers.problems import RuleId
from service.auth import requires
from service.dashboard import waiving
from service.dashboard.bundles import selection_of
from service.dashboard.bytemap import byte_maps
from service.dashboard.costs import costs_of
from service.dashboard.deployment import deployment_of
from service.dashboard.graphs.cache import graph_index
from service.state import reading
from store.blobs.files import files_of
from store.inventory.audits import get_audit
from store.results import first_seen
from store.results.related import find_related

blueprint = Blueprint("audit", __name__)

_RELATIVES = 8
_TENSOR_FIELDS = ("name", "dtype", "bytes", "node", "graph", "file", "offset", "fingerprint")
"""Those that the byte maps and the costs read."""


@blueprint.get("/audits/<int:audit_id>")
@requires("read")
def page(audit_id: int) -> str:
    with reading() as session:
        audit = get_audit(session, audit_id)
        if audit.analysis_id is None:
            return render_template("audit/unfinished.html", audit=audit)
        relatives = find_related(session, audit, _RELATIVES)
        selection = selection_of(session, audit, tensor_fields=_TENSOR_FIELDS)
        report, number = selection.report, selection.number
        earlier = first_seen.earlier_audits(session, audit)
        since = first_seen.of_findings(session, audit, earlier, report["findings"])
        files = files_of(session, audit.id)
        deployment = None if selection.entry else deployment_of(session, audit, files)
    uses = file_uses(report)
    if selection.entry:
        files = [file for file in files if uses[file.path].role != "kept"]
    in_findings = {finding["tensor"] for finding in report["findings"]}
    tensor_names = {tensor["name"] for tensor in report["tensors"] if tensor["name"] in in_findings}
    graph = None if number is None else graph_index(audit.analysis_id, "stored", number)
    several_graphs = graph is not None and len(graph.scopes) > 1
    costs = None if number is None else costs_of(report["tensors"], graph)
    return render_template(
        "audit/overview.html",
        audit=audit,
        selection=selection,
        report=report,
        groups=by_rule(report["findings"]),
        first_seen=first_seen.of_verdict(audit, earlier),
        first_seen_by_key=since,
        finding_key=first_seen.finding_key,
        node_names=costs.nodes if costs else _nodes_with_findings(report),
        tensor_names=tensor_names,
        subject_of=partial(waiving.subject_of, stored=tensor_names, several_graphs=several_graphs),
        maps=[] if number is None else byte_maps(report),
        costs=costs,
        relatives=relatives,
        files=sorted(files, key=lambda file: get_args(FileRole).index(uses[file.path].role)),
        uses=uses,
        deployment=deployment,
    )


def _nodes_with_findings(bundle: Report) -> set[str | None]:
    """Without loading each part's graph. A denied operator stands in `node`, and is none."""
    with_graph = {part["entry"] for part in bundle["parts"] if part["summary"]["nodes"]}
    findings = (f for f in bundle["findings"] if f["rule"] != RuleId.DENIED_OP)
    return {f["node"] for f in findings if f["node"] and with_graph.intersection(f["parts"])}


@blueprint.get("/audits/<int:audit_id>/waiver-warnings")
@requires("read")
def waiver_warnings(audit_id: int) -> dict[str, list[str]]:
    """Why the waiver in the dialog would do nothing."""
    rule, subject, until = (request.args.get(name, "") for name in ("rule", "subject", "until"))
    with reading() as session:
        findings = waiving.all_findings(session, get_audit(session, audit_id), rule)
    warnings = waiving.subject_warning(rule, subject, findings), waiving.date_warning(until)
    return {"warnings": list(filter(None, warnings))}
