"""What a model's earlier audits say about a size error: which of its files are old, and which are new.

Only the same model is looked at. A hint is stored, and is read by every token that may see that model.
"""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from audit.judgement import has_invalid_size
from audit.parts import pair, split
from audit.report import Analysis, Description, FileEntry, Finding
from parsers.phrases import listed
from parsers.problems import Cause, RuleId
from store.database.tables import Audit, JudgedFinding
from store.results.analyses import load_analysis
from store.results.facets import facet_join

_UNFITTING = (
    RuleId.SIZE_MISMATCH,
    RuleId.SHAPE_MISMATCH,
    RuleId.WEIGHTS_MISSING,
    RuleId.CORRUPT,
    RuleId.HOLE,
)


@dataclass(frozen=True, slots=True)
class _Files:
    main: FileEntry
    others: Sequence[FileEntry]

    @property
    def other_hashes(self) -> set[str]:
        return {file["sha256"] for file in self.others}


@dataclass(frozen=True, slots=True)
class _Earlier:
    label: str
    files: _Files


def with_history(session: Session, audit: Audit, analysis: Analysis) -> Analysis:
    """A copy, in which the hints of size errors start with what the hashes show."""
    if not any(map(has_invalid_size, analysis["findings"])):
        return analysis
    findings = [finding for part in split(analysis).values() for finding in _hinted(session, audit, part)]
    return {**analysis, "findings": findings}


def _hinted(session: Session, audit: Audit, model: Analysis) -> list[Finding]:
    auxiliary = {file["path"] for file in model["files"] if file.get("auxiliary")}

    def is_of_weights(finding: Finding) -> bool:
        # A hole is no sign of mixed versions.
        return (
            has_invalid_size(finding) and finding["rule"] != RuleId.HOLE and finding["file"] not in auxiliary
        )

    ours = _files(model)
    if ours is None or not any(map(is_of_weights, model["findings"])):
        return model["findings"]
    same_weights, same_main = _with_same_weights(session, audit, ours), _with_same_main(session, audit, ours)
    if not (history := _account(ours, same_weights, same_main)):
        return model["findings"]

    def hinted(finding: Finding) -> Finding:
        # Weights that once fitted a graph were not truncated.
        refuted = same_weights is not None and finding.get("cause") == Cause.CUT_DOWNLOAD
        hint = f"{history} {finding['hint']}" if finding["hint"] and not refuted else history
        cause = None if refuted else finding.get("cause")
        # New weights beside an old graph may just be damaged. Old weights are known to be intact.
        if same_weights and (same_main or cause is None):
            cause = Cause.MIXED_VERSIONS.value
        return {**finding, "hint": hint, "cause": cause}

    return [hinted(finding) if is_of_weights(finding) else finding for finding in model["findings"]]


def _files(model: Description) -> _Files | None:
    """Those that hold the graph and the weights."""
    archives = {file["archive"] for file in model["files"]}
    files = [file for file in model["files"] if file["path"] not in archives and not file.get("auxiliary")]
    main = next((file for file in files if file["path"] == model["entry"]), None)
    return None if main is None else _Files(main, [file for file in files if file is not main])


def _last_fitting(session: Session, audit: Audit, ours: _Files, file: FileEntry) -> _Earlier | None:
    """The model's last audit that had this file, and whose files fitted together: in it, the same part."""
    unfitting = select(JudgedFinding.position).where(
        JudgedFinding.audit_id == Audit.id,
        JudgedFinding.rule.in_(_UNFITTING),
        JudgedFinding.severity == "error",
    )
    earlier = session.scalar(
        select(Audit)
        .filter_by(model_id=audit.model_id, status="done")
        .join(*facet_join(Audit.id, "sha256", file["sha256"]))
        .where(Audit.id < (audit.rerun_of_id or audit.id), Audit.format.is_not(None), ~unfitting.exists())
        .order_by(Audit.id.desc())
        .limit(1)
    )
    if earlier is None or earlier.analysis_id is None:
        return None
    parts = split(load_analysis(session, earlier.analysis_id, tensors=False))
    (partner,) = pair(list(parts), [ours.main["path"]])
    if partner is None:
        return None
    analysis = list(parts.values())[partner]
    # Its policy may have turned the rule off.
    if (files := _files(analysis)) is None or any(map(has_invalid_size, analysis["findings"])):
        return None
    again = "an earlier upload of " if earlier.version == audit.version else ""
    if earlier.pull_request:
        again = "an earlier pull request for "
    return _Earlier(f"{again}version {earlier.version}", files)


def _with_same_weights(session: Session, audit: Audit, ours: _Files) -> _Earlier | None:
    if not ours.others:
        return None
    found = _last_fitting(session, audit, ours, max(ours.others, key=lambda file: file["bytes"]))
    if found is None or found.files.main["sha256"] == ours.main["sha256"]:
        return None
    return found if found.files.other_hashes == ours.other_hashes else None


def _with_same_main(session: Session, audit: Audit, ours: _Files) -> _Earlier | None:
    found = _last_fitting(session, audit, ours, ours.main)
    if found is None or found.files.main["sha256"] != ours.main["sha256"]:
        return None
    return found if found.files.other_hashes != ours.other_hashes else None


def _account(ours: _Files, same_weights: _Earlier | None, same_main: _Earlier | None) -> str | None:
    main, weights = _name(ours.main), [_name(file) for file in ours.others]
    if same_weights:
        subject = f"{listed(weights)} {'is' if len(weights) == 1 else 'are'}"
        if same_main:
            return f"{subject} from {same_weights.label}, but {main} is from {same_main.label}."
        return f"{subject} the same as in {same_weights.label}, but {main} has changed."
    if same_main is None:
        return None
    theirs, hashes = same_main.files, ours.other_hashes
    known = theirs.other_hashes
    changed = [_name(file) for file in ours.others if file["sha256"] not in known]
    absent = [_name(f) for f in theirs.others if _name(f) not in weights and f["sha256"] not in hashes]
    start = f"{main} is the same as in {same_main.label}"
    if changed and (not absent or len(theirs.others) == 1):
        return f"{start}, but {listed(changed)} {'has' if len(changed) == 1 else 'have'} changed."
    return f"{start}, which also had {listed(absent)}." if absent else f"{start}."


def _name(file: FileEntry) -> str:
    return posixpath.basename(file["path"])
