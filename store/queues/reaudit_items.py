"""The jobs of a reaudit: which run each repeats, against which baseline, and how it ends."""

from dataclasses import dataclass

from sqlalchemy import or_, select, update
from sqlalchemy.orm import Session, joinedload

from audit.report import Verdict
from store.database.tables import Audit, Model, ReauditItem, ReauditOutcome
from store.errors import NotFound
from store.inventory.audits import upload_id
from store.inventory.baselines import was_fully_read
from store.queues import jobs
from store.queues.jobs import Claim
from store.queues.submissions import rerun_of, submit


@dataclass(frozen=True, slots=True)
class Runs:
    """The audits of one upload."""

    last: Audit
    judged: Audit | None
    """The last that has a verdict."""
    all_ended: bool


def get_item(session: Session, claim: Claim) -> ReauditItem:
    item = session.get(ReauditItem, claim.id, options=[joinedload(ReauditItem.reaudit)])
    if item is None:
        raise NotFound("The model was deleted.")
    return item


def runs_of(session: Session, upload: int) -> Runs:
    query = select(Audit).where(or_(Audit.id == upload, Audit.rerun_of_id == upload))
    runs = session.scalars(query.order_by(Audit.id.desc())).all()
    if not runs:
        raise NotFound("The model was deleted.")
    return Runs(runs[0], next((run for run in runs if run.verdict), None), all(run.ended for run in runs))


def baseline_for(session: Session, last: Audit) -> Audit | None:
    """The baseline that the upload had, unless it or an earlier upload has been pinned since.

    A later pin would measure an old release against its own future. A baseline that was looked up anew would
    depend on which other uploads the reaudit had reached, and a dry run could not foretell it.
    """
    pinned = session.get(Audit, last.model.pinned_audit_id) if last.model.pinned_audit_id else None
    if pinned and upload_id(pinned) <= upload_id(last) and was_fully_read(session, pinned):
        return pinned
    return session.get(Audit, last.baseline_id) if last.baseline_id else None


def hold(session: Session, claim: Claim, model_id: int) -> None:
    """Begins the transaction of a result. The model is locked before the job, as when it is deleted."""
    session.execute(select(Model.id).filter_by(id=model_id).with_for_update(key_share=True))
    jobs.end(session, claim)


def add_rerun(session: Session, like: Audit) -> Claim:
    """A rerun with the baseline of `like`. End it in this transaction, so that no queue ever holds it."""
    rerun = submit(session, rerun_of(session, like))
    rerun.baseline_id, rerun.baseline_name = like.baseline_id, like.baseline_name
    rerun.status, rerun.attempts, rerun.started_at = "running", 1, rerun.created_at
    session.flush()
    return Claim(Audit, rerun.id, rerun.attempts)


def set_outcome(
    session: Session,
    claim: Claim,
    outcome: ReauditOutcome,
    reason: str | None,
    *,
    before: Verdict | None = None,
    after: Verdict | None = None,
    rerun_id: int | None = None,
) -> None:
    """In the transaction that ends the job."""
    values = {"outcome": outcome, "reason": reason, "before": before, "after": after, "rerun_id": rerun_id}
    session.execute(update(ReauditItem).filter_by(id=claim.id).values(values))
