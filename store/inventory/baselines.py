"""Which audits can be a model's baseline."""

from collections.abc import Sequence

from sqlalchemy import Select, or_, select
from sqlalchemy.orm import Session

from audit.baselines import UNPLACED, is_surplus, read_error
from store.database.tables import Audit, Model, StoredAnalysis, Tensor
from store.inventory.audits import UPLOAD_ID, newest
from store.results.analyses import decompress

DEFAULT_BRANCHES = ("main", "master")
_BATCH = 100


def find_baseline(
    session: Session, model: Model, version: str | None = None, up_to: int | None = None
) -> Audit | None:
    """The pinned audit, else `newest_pass`.

    An audit that read only a part of its model is neither, even if a waiver let it pass or an earlier release
    let it be pinned.
    """
    pinned = session.get(Audit, model.pinned_audit_id) if model.pinned_audit_id else None
    if pinned and was_fully_read(session, pinned):
        return pinned
    return newest_pass(session, model, version, up_to)


def newest_pass(
    session: Session, model: Model, other_than: str | None = None, up_to: int | None = None
) -> Audit | None:
    """The newest pass on the default branch or on none, of a version `other_than` that, and not overturned.

    `up_to` leaves out later uploads, so that a rerun is not measured against its own future.
    """
    branches = (model.default_branch,) if model.default_branch else DEFAULT_BRANCHES
    passes = (
        select(Audit)
        .filter_by(model_id=model.id, verdict="pass", pull_request=False, overturned=False)
        .where(or_(Audit.branch.is_(None), Audit.branch.in_(branches)))
    )
    if other_than is not None:
        passes = passes.where(Audit.version != other_than)
    return newest_fully_read(session, passes, up_to)


def pin_refusals(session: Session, audits: Sequence[Audit]) -> dict[int, str]:
    """By id, why each audit that cannot be pinned cannot. A failed audit can: that accepts its growth."""
    unread = _read_errors(session, {audit.analysis_id for audit in audits})
    refusals = {}
    for audit in audits:
        if audit.pull_request:
            reason = "is from a pull request, which never becomes the baseline"
        elif audit.status != "done":
            reason = f"has no result: it is {audit.status}"
        elif audit.format is None:
            reason = "found no model to compare with"
        elif rule := unread.get(audit.analysis_id):
            reason = f"could not read the whole model ({rule}), so it cannot be the baseline"
        else:
            continue
        refusals[audit.id] = f"Audit {audit.id} {reason}."
    return refusals


def was_fully_read(session: Session, audit: Audit) -> bool:
    return not _read_errors(session, {audit.analysis_id})


def newest_fully_read(session: Session, query: Select[Audit], up_to: int | None) -> Audit | None:
    """As `newest`, but it skips the audits that read only a part of their model."""
    found = newest(session, query, up_to)
    if found is None or was_fully_read(session, found):
        return found
    if up_to is not None:
        query = query.where(up_to >= UPLOAD_ID)
    in_order = query.with_only_columns(Audit.id, Audit.analysis_id).order_by(
        UPLOAD_ID.desc(), Audit.id.desc()
    )
    for batch in session.execute(in_order).partitions(_BATCH):
        unread = _read_errors(session, {row.analysis_id for row in batch})
        if whole := [row.id for row in batch if row.analysis_id not in unread]:
            return session.get(Audit, whole[0])
    return None


def _read_errors(session: Session, analysis_ids: set[int | None]) -> dict[int | None, str]:
    """The rule, for each of the analyses that has such an error."""
    documents = select(StoredAnalysis.id, StoredAnalysis.document).where(StoredAnalysis.id.in_(analysis_ids))
    rules: dict[int | None, str] = {}
    for analysis_id, document in session.execute(documents).all():
        analysis = decompress(document)
        # Of a model's many tensors, only one that was not placed matters here.
        unplaced = select(Tensor.document).filter_by(analysis_id=analysis_id, dtype=UNPLACED).limit(1)
        has_surplus = any(map(is_surplus, analysis["findings"]))
        analysis["tensors"] = session.scalars(unplaced).all() if has_surplus else []
        if error := read_error(analysis):
            rules[analysis_id] = error["rule"]
    return rules
