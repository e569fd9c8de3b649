"""The inventory of models."""

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from store import visibility
from store.database import insert
from store.errors import NotFound
from store.paging import Page, Window, fetch_page
from store.tables import Model


def get_model(session: Session, name: str) -> Model:
    model = session.scalar(select(Model).filter_by(name=name).options(joinedload(Model.latest_audit)))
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
    """Models that have an audit, the one with the newest upload first."""
    query = select(Model).where(Model.latest_audit_id.is_not(None)).options(joinedload(Model.latest_audit))
    return fetch_page(session, query, Model.latest_audit_id, window)
