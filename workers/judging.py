"""The two steps that audits and reaudits share: analyse in the sandbox or reuse, then judge."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from audit.bundles import judge_upload
from audit.findings import failed_analysis
from audit.report import Analysis, FileEntry, Report
from audit.rules.policy import TENSOR_FIELDS
from audit.serialised import SerialisedAnalysis
from audit.slim_tensors import slim_tensors
from audit.targets import parse_targets
from parsers.problems import RuleId
from store.blobs.files import files_of
from store.database.columns import now
from store.database.tables import Audit, AuditFile, Model
from store.inventory.applied_policy import Applied, applied_policy
from store.inventory.models import get_model
from store.inventory.waivers import has_team_waivers, waivers_for
from store.results import analyses, tensor_rows
from store.results.hints import with_history
from store.results.reports import baseline_models
from workers.contents import check_files, run_on_files
from workers.context import Context
from workers.sandbox import OutOfMemory, OutOfTime, Sandbox, SandboxFailed

_BROKEN_DELAY_SECONDS = 3
"""Longer than the pause before an audit's next attempt, so that another worker gets that."""


@dataclass(frozen=True, slots=True)
class Analysed:
    analysis: Analysis
    """Its tensors have only the fields that are needed to judge and to store it."""
    rows: int | analyses.PackedAnalysis
    """The id of the stored analysis, or the rows of a new one."""
    unfinished: str | None = None
    """The crash or the limit of time or memory that stopped it, which the files alone do not determine."""

    @property
    def reused(self) -> bool:
        return isinstance(self.rows, int)

    def save(self, session: Session) -> int:
        return self.rows if isinstance(self.rows, int) else analyses.save_analysis(session, self.rows)


def analyse_audit(
    context: Context, sandbox: Sandbox, audit: Audit, cancelled: Callable[[], bool]
) -> Analysed:
    installation = sandbox.installation(cancelled)
    with context.database.read() as session:
        files = files_of(session, audit.id)
        hashes = {file.path: file.sha256 for file in files}
        key = analyses.analysis_key(hashes, audit.entry, audit.input_shapes, installation)
        stored = analyses.find_analysis(session, key)
        known = None if stored is None else _load_stored(session, stored)
    if stored and known:
        check_files(context, files, cancelled)
        return Analysed(known, stored)
    serialised, analysis, unfinished = _analyse(context, sandbox, audit, files, cancelled)
    # The fork server may have been started anew, from other libraries.
    reusable = not unfinished and sandbox.installation(cancelled) == installation
    rows = analyses.pack_analysis(serialised, analysis, key if reusable else None)
    return Analysed(analysis, rows, unfinished)


def _load_stored(session: Session, analysis_id: int) -> Analysis:
    analysis = analyses.load_analysis(session, analysis_id, tensors=False)
    analysis["tensors"] = tensor_rows.tensor_fields(session, analysis_id, TENSOR_FIELDS)
    return analysis


def _load_new(serialised: SerialisedAnalysis) -> Analysis:
    analysis = replace(serialised, tensors=[]).load()
    fields = (*TENSOR_FIELDS, *tensor_rows.COLUMNS)
    analysis["tensors"] = slim_tensors(map(json.loads, serialised.tensors), fields)
    return analysis


def _analyse(
    context: Context,
    sandbox: Sandbox,
    audit: Audit,
    files: Sequence[AuditFile],
    cancelled: Callable[[], bool],
) -> tuple[SerialisedAnalysis, Analysis, str | None]:
    """The analysis as it is stored and as it is judged, and what kept it from being finished."""
    hashes = {file.path: file.sha256 for file in files}
    arguments = {"entry": audit.entry, "input_shapes": audit.input_shapes, "hashes": hashes}
    try:
        serialised = SerialisedAnalysis.from_bytes(
            run_on_files(context, sandbox, "analyse", files, arguments, cancelled, hash_all=True)
        )
        analysis = _load_new(serialised)
        if crash := next((f for f in analysis["findings"] if f["rule"] == RuleId.AUDIT_FAILED), None):
            _require_working_installation(sandbox, cancelled)
            return serialised, analysis, crash["message"]
        return serialised, analysis, None if analysis.get("reusable", True) else "A part ran out of memory."
    except SandboxFailed:
        _require_working_installation(sandbox, cancelled)
        raise
    except OutOfTime:
        message = f"The audit took longer than the limit of {context.settings.audit_seconds:g} seconds."
        setting = "WEIGHBRIDGE_AUDIT_SECONDS"
    except OutOfMemory:
        message = (
            f"The audit needed more memory than the limit of {context.settings.audit_memory_bytes:,} bytes."
        )
        setting = "WEIGHBRIDGE_AUDIT_MEMORY_BYTES"
    entries = [
        FileEntry(path=file.path, bytes=file.bytes, sha256=file.sha256, archive=None) for file in files
    ]
    hint = f"If the model is valid, raise {setting} on the workers and upload it again."
    analysis = failed_analysis(entries, RuleId.LIMIT, message, hint)
    return SerialisedAnalysis.of(analysis), analysis, message


def _require_working_installation(sandbox: Sandbox, cancelled: Callable[[], bool]) -> None:
    if failure := sandbox.installation(cancelled)["failure"]:
        sandbox.paused_until = time.monotonic() + _BROKEN_DELAY_SECONDS
        raise SandboxFailed(f"The worker's installation is broken: {failure}. Fix it and restart the worker.")


def judge_audit(context: Context, audit: Audit, analysis: Analysis) -> Report:
    """By the policy and the waivers of this moment, against the audit's baseline."""
    with context.database.read() as session:
        model = get_model(session, audit.model.name)
        applied = applied_policy(session, model, audit.uploaded_policy)
        waivers = waivers_for(session, model.id, of_teams=applied.covered_by is None)
        ignored = _ignored(session, model, audit, applied)
        baselines = baseline_models(session, audit, analysis)
        analysis = with_history(session, audit, analysis)
    report = judge_upload(
        analysis,
        applied.parsed().with_targets(parse_targets(audit.uploaded_targets or ())),
        baselines=baselines,
        baseline_name=audit.baseline_name if baselines else None,
        waivers=waivers,
        today=now().date(),
    )
    report["policy"]["pattern"], report["policy"]["ignored"] = applied.pattern, ignored
    return report


def _ignored(session: Session, model: Model, audit: Audit, applied: Applied) -> list[str]:
    """What the report names as not used."""
    candidates = {
        "uploaded-policy": audit.uploaded_policy is not None and applied.source == "stored",
        "team-policy": model.policy is not None and applied.pattern is not None,
        "team-waivers": applied.covered_by is not None and has_team_waivers(session, model.id),
    }
    return [name for name, is_ignored in candidates.items() if is_ignored]
