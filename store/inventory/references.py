"""What NAME@REF stands for. A pull request never stands for a release."""

import re

from sqlalchemy import select
from sqlalchemy.orm import Session

from store.database.tables import Audit, Model
from store.errors import Invalid, NotFound
from store.inventory.aliases import LATEST, find_alias
from store.inventory.audits import newest, upload_id
from store.inventory.baselines import newest_pass
from store.inventory.models import get_model


def resolve(session: Session, name: str, ref: str) -> Audit:
    """The audit of an alias, else of a version, else for `latest` the newest pass that can be a baseline.

    An alias stays on the audit that was promoted, even if a rerun has overturned it. A version is the last
    judged run of its newest judged upload, which may have failed. It has no verdict only if no run has.
    """
    model = get_model(session, name)
    if alias := find_alias(session, model, ref):
        return alias.audit
    named = select(Audit).filter_by(model_id=model.id, version=ref)
    releases = named.filter_by(pull_request=False)
    if audit := newest(session, releases.where(Audit.verdict.is_not(None))) or newest(session, releases):
        return audit
    if ref == LATEST:
        if audit := newest_pass(session, model):
            return audit
        raise NotFound(f"The model {name} has no passing version on its default branch.")
    if proposed := newest(session, named):
        raise NotFound(f"{name}@{ref} is no release: audit {proposed.id} of it is from a pull request.")
    raise NotFound(f"The model {name} has no version or alias {ref}.")


def take_version(session: Session, model: Model, given: str | None, *, pull_request: bool) -> str:
    """The version of a new audit of the locked model. A pull request uses up no number."""
    version = str(model.last_number + 1) if given is None else given
    if pull_request:
        return version
    if find_alias(session, model, version):
        raise Invalid("version", f"{version} is an alias of {model.name}. Give the upload another version.")
    if given is None or re.fullmatch(r"[0-9]{1,18}", given):
        model.last_number = max(model.last_number, int(version))
    return version


def update_latest(session: Session, model: Model, audit: Audit) -> None:
    """For a new audit of the locked model. A pull request is the latest only while there is nothing else."""

    def rank(audit: Audit) -> tuple[bool, int]:
        return not audit.pull_request, upload_id(audit)

    latest = session.get(Audit, model.latest_audit_id) if model.latest_audit_id else None
    if latest is None or rank(latest) <= rank(audit):
        model.latest_audit_id = audit.id
