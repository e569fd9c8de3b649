from audit.findings import failed_analysis
from audit.judgement import judge
from audit.runs_on import summarised
from audit.serialised import SerialisedAnalysis
from audit.targets import parse_target
from store.database.paging import Window
from store.database.tables import Token
from store.inventory.aliases import promote
from store.inventory.standing import models_standing
from store.queues import audit_queue
from store.results import analyses, releases
from store.results.reports import pack_result, save_result
from tests.audit.needing import support
from tests.store.rows import add_audit, claim_next

OLD = "It was audited before its needs were kept. Run the audit again."
LATER = "This release was added after the audit. Run the audit again."


def add(session, model, upload=(), parts=None, **fields):
    """An ONNX audit whose analysis has these fields. Without `runs_on`, an earlier release made it."""
    add_audit(session, model, **dict(upload))
    audit = audit_queue.end(session, claim_next(session, 30))
    analysis = failed_analysis([], "weights.unused", "Unused.") | {"format": "onnx"} | fields
    packed = analyses.pack_analysis(SerialisedAnalysis.of(analysis), analysis, None)
    report = judge(analysis) | {"parts": [{"format": name, "architecture": None} for name in parts or ()]}
    save_result(session, audit, pack_result(report), analyses.save_analysis(session, packed), reused=False)
    return audit


def runs_on(**refusing):
    return [summarised(support(**refusing))]


def answer(session, version, outcome=None, alias=None):
    whole = releases.Answer(session, parse_target(f"onnxruntime@{version}"), alias)
    models, counts = whole.models(outcome, Window()).items, whole.counts()
    found = whole.versions(model.id for model in models)
    assert len(models) == (counts[outcome] if outcome else counts["refused"] + counts["unknown"])
    return {m.name: [(*v.aliases, v.outcome, v.reason) for v in found[m.id]] for m in models}


def test_a_release_sorts_models_by_their_ranges_and_says_what_it_cannot_tell(database):
    with database.write() as session:
        add(session, "gap", runs_on=runs_on(Erf="1.16", Gelu="1.19"))
        add(session, "old")
        add(session, "old-weights", format="safetensors")
        add(session, "old-bundle", format="bundle")
        add(session, "weights-bundle", format="bundle", parts=["safetensors", "gguf"], runs_on=[])
        add(session, "new-runtime", format="bundle", parts=["safetensors", "onnx"], runs_on=[])
        add(session, "broken", runs_on=None)
        add(session, "proposed", {"pull_request": True}, runs_on=runs_on(Gelu="1.19"))
        add_audit(session, "waiting")
        unknown = {
            "old": [("unknown", OLD)],
            "old-bundle": [("unknown", OLD)],
            "new-runtime": [("unknown", LATER)],
            "broken": [("unknown", "The model is broken, or too little of it could be checked.")],
            "waiting": [("unknown", "The audit is queued.")],
        }
        assert answer(session, "1.19") == {"gap": [("refused", "Gelu")], **unknown}
        assert answer(session, "1.16.0", "refused") == {"gap": [("refused", "Erf")]}
        for version in ("1.17.0", "1.18", "1.20.0", "1.21"):
            assert answer(session, version, "loads") == {"gap": [("loads", None)]}
        assert answer(session, "1.22") == {"gap": [("unknown", LATER)], **unknown}


def test_the_answer_covers_aliases_and_follows_their_reruns(database):
    with database.write() as session:
        first = add(session, "m")
        promote(session, first.model, "production", first.id)
        add(session, "m", runs_on=runs_on(Gelu="1.16"))
        assert answer(session, "1.17") == {"m": [("production", "unknown", OLD), ("loads", None)]}
        add(session, "m", {"rerun_of_id": first.id, "version": first.version}, runs_on=runs_on(Erf="1.17"))
        assert answer(session, "1.17") == {"m": [("production", "refused", "Erf"), ("loads", None)]}
        assert answer(session, "1.16") == {"m": [("refused", "Gelu"), ("production", "loads", None)]}
        assert answer(session, "1.16", alias="production") == {}


def test_a_team_counts_only_its_own_models(database):
    with database.write() as session:
        ours, theirs = (add(session, name, runs_on=runs_on(Gelu="1.19")) for name in ("ours", "theirs"))
        for audit in (ours, theirs):
            promote(session, audit.model, "production", audit.id)
    with database.read(Token(id=1, scope="read", models=["ours"])) as session:
        for alias in (None, "production"):
            assert answer(session, "1.19", alias=alias) == {"ours": [("production", "refused", "Gelu")]}
        assert models_standing(session, "pass") == {ours.model_id}
