"""The inventory of models, and what an administrator sets for each."""

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from store.access.changes import record_change
from store.database import visibility
from store.database.connection import insert
from store.database.paging import Page, Window, fetch_page
from store.database.tables import Audit, Model
from store.errors import Invalid, NotFound
from store.inventory.applied_policy import require_allowed
from store.inventory.baselines import pin_refusals


def get_model(session: Session, name: str, *, lock: bool = False) -> Model:
    query = select(Model).filter_by(name=name).options(joinedload(Model.latest_audit))
    model = session.scalar(query.with_for_update(key_share=True, of=Model) if lock else query)
    if model is None:
        raise NotFound(f"There is no model named {name}.")
    return model


def lock_model(session: Session, name: str) -> Model:
    """The model, made if it is new. Others who lock it wait until this transaction ends."""
    visibility.require_model_name(session, name)
    locked = select(Model).filter_by(name=name).with_for_update(key_share=True)
    while (model := session.scalar(locked)) is None:
        session.execute(insert(session, Model).values(name=name).on_conflict_do_nothing())
    return model


def list_models(session: Session, window: Window) -> Page[Model]:
    """Models that have an audit, the one whose latest audit is newest first."""
    query = select(Model).where(Model.latest_audit_id.is_not(None)).options(joinedload(Model.latest_audit))
    return fetch_page(session, query, Model.latest_audit_id, window)


def pin_baseline(session: Session, name: str, audit_id: int | None) -> None:
    """None goes back to the automatic baseline. A failed audit will do: that is how growth is accepted."""
    model = get_model(session, name)
    audit = None if audit_id is None else _fit_for_baseline(session, model, audit_id)
    if audit_id != model.pinned_audit_id:
        require_allowed(session, model, "move-baseline")
        action, subject = (
            ("baseline.pinned", f"{name}@{audit.version}") if audit else ("baseline.unpinned", name)
        )
        record_change(session, action, subject, name, before=model.pinned_audit_id, after=audit_id)
        model.pinned_audit_id = audit_id


def set_default_branch(session: Session, name: str, branch: str | None) -> None:
    model = get_model(session, name)
    if branch != model.default_branch:
        require_allowed(session, model, "move-baseline")
        record_change(session, "default_branch.set", name, name, before=model.default_branch, after=branch)
        model.default_branch = branch


def _fit_for_baseline(session: Session, model: Model, audit_id: int) -> Audit:
    audit = session.scalar(select(Audit).filter_by(id=audit_id, model_id=model.id))
    if audit is None:
        raise Invalid("pinned_audit_id", f"The model {model.name} has no audit {audit_id}.")
    if reason := pin_refusals(session, [audit]).get(audit_id):
        raise Invalid("pinned_audit_id", reason)
    return audit
