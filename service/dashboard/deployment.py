"""What the dashboard offers to those who deploy: an audit's commands and signature, and the public key."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from flask import Blueprint, render_template
from sqlalchemy.orm import Session

from audit.signatures.keys import fingerprint, public_pem
from service.auth import requires
from service.signing import covered_files, key_for
from service.signing_key import NoKey, signing_key
from service.state import state
from store.database.tables import Audit, AuditFile
from store.errors import Conflict
from store.inventory.aliases import promotion_refusal
from store.inventory.references import resolve

blueprint = Blueprint("deployment", __name__)


@dataclass(slots=True)
class Deployment:
    commands: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    fingerprint: str | None = None
    """Of the key, if the audit is signed."""


def _reference(session: Session, audit: Audit) -> str:
    """One that stands for this very audit. A version stands for its last run, and an alias may move."""
    is_last = resolve(session, audit.model.name, audit.version).id == audit.id
    return f"{audit.model.name}@{audit.version if is_last else f'audit:{audit.id}'}"


def deployment_of(session: Session, audit: Audit, files: Sequence[AuditFile]) -> Deployment | None:
    if promotion_refusal(audit):
        return None
    try:
        covered = covered_files(session, audit)
    except Conflict as refusal:
        return Deployment(notes=[str(refusal)])
    offer, name = Deployment(left_out=[f.path for f in files if f.path not in covered]), audit.model.name
    try:
        offer.fingerprint = fingerprint(key_for(session, audit).public_key())
    except Conflict as refusal:
        offer.notes.append(str(refusal))
    pull = ["weighbridge", "pull", _reference(session, audit), name, "--url", state().url]
    offer.commands.append(shlex.join(pull))
    if offer.fingerprint:
        offer.commands.append(f"weighbridge verify {name} --key weighbridge.pub --model {name}")
    return offer


@blueprint.get("/settings/signing-key")
@requires("admin")
def key_page() -> str:
    if isinstance(key := signing_key(), NoKey):
        return render_template("settings/signing_key.html", reason=key.reason)
    public = key.public_key()
    return render_template(
        "settings/signing_key.html",
        pem=public_pem(public).decode(),
        fingerprint=fingerprint(public),
        curve=f"P-{public.key_size}",
    )
