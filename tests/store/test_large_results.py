"""A large result leaves its transaction idle only briefly: PostgreSQL ends one that is idle for long."""

from sqlalchemy import event

from audit.findings import finding
from audit.judgement import judge
from audit.serialised import SerialisedAnalysis
from store.queues import audit_queue
from store.results import analyses
from store.results.reports import load_report, pack_result, save_result
from tests.audit.models import analysis_of, tensor
from tests.service.uploads import noise
from tests.store.rows import add_audit, claim_next


def test_rows_are_serialised_before_the_transaction_and_sent_in_batches(database):
    analysis = analysis_of(tensors=[tensor("weight", noise("weight"))])
    analysis["tensors"] = [analysis["tensors"][0] | {"name": f"weight{n}"} for n in range(2500)]
    analysis["summary"]["ops"] = {f"Op{n}": 1 for n in range(2500)}
    report = judge(analysis)
    report["findings"] = [finding("weights.nan", f"Tensor {n}.") for n in range(2500)]
    rows, result = (
        analyses.pack_analysis(SerialisedAnalysis.of(analysis), analysis, None),
        pack_result(report),
    )
    sizes = []
    with database.write() as session:
        add_audit(session)
        audit = audit_queue.end(session, claim_next(session, 30))
        event.listen(session.connection(), "before_execute", lambda *call: sizes.append(len(call[2])))
        save_result(session, audit, result, analyses.save_analysis(session, rows), reused=False)
    assert (max(sizes), sum(sizes) > 7500) == (1000, True)
    assert {type(row["document"]) for row in (*rows.parts[1].rows, *result.findings.rows)} == {str}
    with database.read() as session:
        stored = load_report(session, session.merge(audit))
    assert (stored["tensors"], stored["findings"]) == (report["tensors"], report["findings"])
