"""Turns an upload into a queued audit."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from sqlalchemy import select
from sqlalchemy.orm import Session

from store.blobs.files import files_of
from store.database import visibility
from store.database.connection import insert
from store.database.tables import Audit, AuditFile, Model
from store.errors import Invalid
from store.inventory.audits import upload_id
from store.inventory.baselines import find_baseline
from store.inventory.models import lock_model
from store.inventory.references import take_version, update_latest
from store.queues.jobs import at_once
from store.results.facets import add_facets

_FIRST_FIELDS = (
    *("model", "files", "version", "entry", "input_shapes", "policy", "commit", "branch", "ci_url"),
    *("pull_request", "idempotency_key", "rerun_of_id"),
)


@dataclass(frozen=True, slots=True)
class Content:
    sha256: str
    bytes: int


@dataclass(frozen=True, slots=True)
class Submission:
    model: str
    files: Mapping[str, Content]
    """By path. The content is already kept: see `store.blobs.files`."""
    version: str | None = None
    entry: str | None = None
    input_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    policy: str | None = None
    targets: tuple[str, ...] = ()
    commit: str | None = None
    branch: str | None = None
    ci_url: str | None = None
    repository_url: str | None = None
    pull_request: bool = False
    idempotency_key: str | None = None
    rerun_of_id: int | None = None


def submit(session: Session, submission: Submission) -> Audit:
    """The new audit, or the earlier one with the same idempotency key. Notify the queue after the commit."""
    model = lock_model(session, submission.model)
    request_hash = _request_hash(submission)
    if earlier := _repeated(session, model, submission.idempotency_key, request_hash):
        return earlier

    version = take_version(session, model, submission.version, pull_request=submission.pull_request)
    # A pull request that still has the number of the last release is measured against that release.
    own_version = None if submission.pull_request else version
    baseline = find_baseline(session, model, own_version, submission.rerun_of_id)
    sender = visibility.caller(session)
    audit = Audit(
        model=model,
        version=version,
        entry=submission.entry,
        input_shapes={name: list(shape) for name, shape in submission.input_shapes.items()},
        uploaded_policy=submission.policy,
        uploaded_targets=list(submission.targets) or None,
        commit=submission.commit,
        branch=submission.branch,
        ci_url=submission.ci_url,
        repository_url=submission.repository_url,
        pull_request=submission.pull_request,
        file_bytes=sum(content.bytes for content in submission.files.values()),
        idempotency_key=submission.idempotency_key,
        request_hash=request_hash,
        token_id=sender.id if sender else None,
        rerun_of_id=submission.rerun_of_id,
        baseline_id=baseline.id if baseline else None,
        baseline_name=f"{model.name}@{baseline.version}" if baseline else None,
        status="queued",
        due_at=at_once(),
    )
    session.add(audit)
    session.flush()
    files = [{"audit_id": audit.id, "path": path, **asdict(file)} for path, file in submission.files.items()]
    session.execute(insert(session, AuditFile), files)
    add_facets(session, audit.id, {"sha256": (file.sha256 for file in submission.files.values())})
    update_latest(session, model, audit)
    model.audit_count += 1
    return audit


def rerun_of(session: Session, audit: Audit) -> Submission:
    """The audit's upload once more."""
    return Submission(
        model=audit.model.name,
        files={file.path: Content(file.sha256, file.bytes) for file in files_of(session, audit.id)},
        version=audit.version,
        entry=audit.entry,
        input_shapes={name: tuple(shape) for name, shape in audit.input_shapes.items()},
        policy=audit.uploaded_policy,
        targets=tuple(audit.uploaded_targets or ()),
        commit=audit.commit,
        branch=audit.branch,
        ci_url=audit.ci_url,
        repository_url=audit.repository_url,
        pull_request=audit.pull_request,
        rerun_of_id=upload_id(audit),
    )


def _request_hash(submission: Submission) -> str:
    """Later fields count only when they are set, so that an upload can be retried across an upgrade."""
    fields = {name: value for name, value in asdict(submission).items() if value or name in _FIRST_FIELDS}
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _repeated(session: Session, model: Model, key: str | None, request_hash: str) -> Audit | None:
    if key is None:
        return None
    earlier = session.scalar(select(Audit).filter_by(model_id=model.id, idempotency_key=key))
    if earlier and earlier.request_hash != request_hash:
        raise Invalid("Idempotency-Key", f"Audit {earlier.id} has this key, with other files or fields.")
    return earlier
