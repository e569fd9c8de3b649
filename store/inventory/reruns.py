"""What a rerun's verdict means for the other runs of the same upload."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from store.database.tables import Audit, Model


def settle_runs(session: Session, audit: Audit) -> None:
    """Call it in the transaction that gives the audit its verdict. Runs end in any order."""
    # Of two runs that end at once, the second must see the first. So must a promotion.
    session.execute(select(Model.id).filter_by(id=audit.model_id).with_for_update(key_share=True))
    upload = audit.rerun_of_id or audit.id
    runs = session.scalars(select(Audit).where((Audit.id == upload) | (Audit.rerun_of_id == upload))).all()
    last = max((run for run in runs if run.verdict), key=lambda run: run.id)
    for run in runs:
        # The row of a run that has not ended is its worker's.
        if run.ended and run.id < last.id:
            run.superseded_by_id = last.id
            run.overturned = (run.verdict, last.verdict) == ("pass", "fail")
