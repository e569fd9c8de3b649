from audit.judgement import judge
from audit.serialised import SerialisedAnalysis
from store.queues import audit_queue
from store.results import analyses, related
from store.results.reports import pack_result, save_result
from tests.audit.models import analysis_of, tensor
from tests.service.uploads import noise
from tests.store.rows import add_audit, claim_next


def add_model(session, model, **counts):
    """An audit whose tensors have these sizes, and values that depend on their names."""
    add_audit(session, model)
    audit = audit_queue.end(session, claim_next(session, 30))
    analysis = analysis_of(tensors=[tensor(name, noise(name, count)) for name, count in counts.items()])
    analysis_id = analyses.save_analysis(
        session, analyses.pack_analysis(SerialisedAnalysis.of(analysis), analysis, None)
    )
    save_result(session, audit, pack_result(judge(analysis)), analysis_id, reused=False)
    return audit


def test_only_the_oldest_and_newest_holders_of_a_common_tensor_are_looked_at(database, monkeypatch):
    monkeypatch.setattr(related, "HOLDERS", 2)
    with database.write() as session:
        audits = [add_model(session, f"m{number}", trunk=16) for number in range(8)]
        found = related.find_related(session, audits[4])
        assert [relative.audit.model.name for relative in found] == ["m7", "m6", "m1", "m0"]
        assert len(related.find_related(session, audits[4], limit=3)) == 3


def test_shares_are_exact_though_only_some_tensors_are_looked_up(database):
    layers = {f"layer{number}": 400 - number for number in range(300)}
    small = dict(list(layers.items())[-50:])
    with database.write() as session:
        add_model(session, "small", **small)
        add_model(session, "largest", layer0=400)
        found = related.find_related(session, add_model(session, "ours", **layers))
        total = sum(layers.values())
        assert [(relative.audit.model.name, relative.tensors, relative.share) for relative in found] == [
            ("small", 50, sum(small.values()) / total),
            ("largest", 1, 400 / total),
        ]
