"""Aliases such as `production`, their history, and the audit that NAME@REF stands for."""

from datetime import datetime
from typing import Self

from apiflask import APIBlueprint, EmptySchema
from pydantic import Field
from sqlalchemy.orm import Session

from service.api.audits import AuditDetail, detail_after_wait
from service.api.contents import require_contents
from service.api.schemas import Audit, AuditId, Input, Output, PageOf, PageQuery
from service.auth import requires
from service.state import caller, context, reading, state, writing
from store.blobs import files
from store.database import tables
from store.database.tables.aliases import MoveAction
from store.inventory import aliases
from store.inventory.models import get_model
from store.inventory.references import resolve
from store.inventory.standing import Standing, State, standings_of
from workers.broker import WEBHOOKS
from workers.events import announce_promotion

blueprint = APIBlueprint("aliases", __name__, tag="Aliases")

_REFUSALS = {
    409: "The audit did not pass, is from a pull request or was overturned; or the alias has moved",
    410: "Retention has removed the audit's files",
}


class Alias(Output):
    name: str
    audit_id: int
    version: str
    audit: Audit
    rollback_audit_id: int | None = Field(description="Where a rollback would take it.")
    standing: State = Field(
        description="`fail` if a rerun overturned the audit. `unchecked` if the policy, a waiver or "
        "Weighbridge has changed since its files were last judged."
    )
    standing_reason: str
    moved_by: str
    moved_at: datetime

    @classmethod
    def of(cls, alias: tables.Alias, standing: Standing) -> Self:
        return cls(
            name=alias.name,
            audit_id=alias.audit_id,
            version=alias.audit.version,
            audit=Audit.of(alias.audit),
            rollback_audit_id=alias.rollback_audit_id,
            standing=standing.state,
            standing_reason=standing.reason,
            moved_by=alias.moved_by,
            moved_at=alias.moved_at,
        )


class AliasPage(PageOf[Alias]):
    pass


class AliasMove(Output):
    id: int
    alias: str
    action: MoveAction
    audit_id: int | None = Field(description="Null for a removal.")
    version: str | None
    previous_audit_id: int | None = Field(description="Null for a new alias.")
    previous_version: str | None
    actor: str
    created_at: datetime

    @classmethod
    def of(cls, move: tables.AliasMove) -> Self:
        fields = {name: getattr(move, name) for name in cls.model_fields if hasattr(move, name)}
        fields["version"] = move.audit.version if move.audit else None
        fields["previous_version"] = move.previous_audit.version if move.previous_audit else None
        return cls.model_validate(fields)


class AliasMovePage(PageOf[AliasMove]):
    pass


class MoveQuery(PageQuery):
    alias: str | None = None


class Expectation(Input):
    expected_audit_id: AuditId | None = Field(
        None, description="Change nothing, and answer 409, unless the alias points to this audit."
    )


class Promotion(Input):
    audit_id: AuditId
    expected_audit_id: AuditId | None = Field(
        None,
        description="Change nothing, and answer 409, unless the alias points to this audit. "
        "Null expects that it does not exist. Left out, the alias is moved from wherever it is.",
    )


def _described(session: Session, model: tables.Model) -> dict[str, Alias]:
    """By name. One that is removed between the two queries is left out."""
    found = aliases.aliases_of(session, model)
    standings = {standing.alias: standing for standing in standings_of(session, model)}
    return {alias.name: Alias.of(alias, standings[alias.name]) for alias in found if alias.name in standings}


def _reserve_files(audit: tables.Audit) -> None:
    """From here on gc spares them, for longer than the move takes."""
    with reading() as session:
        hashes = {file.sha256 for file in files.files_of(session, audit.id)}
    files.reserve(context().database, context().blobs, hashes, caller())
    require_contents(audit.id)


def _announced(
    session: Session, model: tables.Model, alias: str, move: tables.AliasMove | None
) -> tuple[Alias, int]:
    """The alias as it is now, and how many endpoints will hear of the move."""
    endpoints = announce_promotion(session, state().url, move) if move else 0
    return _described(session, model)[alias], endpoints


@blueprint.get("/models/<name>/versions/<path:ref>")
@requires("read")
@blueprint.output(AuditDetail)
def get_version(name: str, ref: str) -> AuditDetail:
    """Get the audit of an alias, of a version, or of `latest`

    It is never that of a pull request. `latest` is the newest pass that could be a baseline.
    """
    with reading() as session:
        audit_id = resolve(session, name, ref).id
    return detail_after_wait(audit_id, 0)


@blueprint.get("/models/<name>/aliases")
@requires("read")
@blueprint.output(AliasPage)
def list_aliases(name: str) -> AliasPage:
    """List all of a model's aliases, by name"""
    with reading() as session:
        return AliasPage(items=list(_described(session, get_model(session, name)).values()), next=None)


@blueprint.put("/models/<name>/aliases/<alias>")
@requires("admin")
@blueprint.input(Promotion, arg_name="body")
@blueprint.output(Alias)
@blueprint.doc(responses=_REFUSALS)
def promote(name: str, alias: str, body: Promotion) -> Alias:
    """Point an alias to a passing audit"""
    with reading() as session:
        audit = aliases.promotable(session, get_model(session, name), alias, body.audit_id)
    _reserve_files(audit)
    with writing() as session:
        model = get_model(session, name, lock=True)
        current = aliases.find_alias(session, model, alias)
        # A request that is sent again, after its reply was lost, succeeds again.
        if "expected_audit_id" in body.model_fields_set and not (current and current.audit_id == audit.id):
            aliases.require_at(session, model, alias, body.expected_audit_id)
        moved, endpoints = _announced(session, model, alias, aliases.promote(session, model, alias, audit.id))
    context().broker.notify(WEBHOOKS, endpoints)
    return moved


@blueprint.post("/models/<name>/aliases/<alias>/rollback")
@requires("admin")
@blueprint.input(Expectation, location="query", arg_name="query")
@blueprint.output(Alias)
@blueprint.doc(responses=_REFUSALS | {409: "There is no earlier audit that passes, or the alias has moved"})
def roll_back(name: str, alias: str, query: Expectation) -> Alias:
    """Undo an alias's last promotion"""
    with reading() as session:
        model = get_model(session, name)
        expected = query.expected_audit_id or aliases.get_alias(session, model, alias).audit_id
        aliases.require_at(session, model, alias, expected)
        target = aliases.rollback_target(session, model, alias)
    _reserve_files(target)
    with writing() as session:
        model = get_model(session, name, lock=True)
        aliases.require_at(session, model, alias, expected)
        moved, endpoints = _announced(session, model, alias, aliases.roll_back(session, model, alias))
    context().broker.notify(WEBHOOKS, endpoints)
    return moved


@blueprint.delete("/models/<name>/aliases/<alias>")
@requires("admin")
@blueprint.input(Expectation, location="query", arg_name="query")
@blueprint.output(EmptySchema, status_code=204)
@blueprint.doc(responses={409: "The alias has moved"})
def remove_alias(name: str, alias: str, query: Expectation) -> str:
    """Remove an alias

    Its history is kept.
    """
    with writing() as session:
        model = get_model(session, name, lock=True)
        if query.expected_audit_id:
            aliases.require_at(session, model, alias, query.expected_audit_id)
        aliases.remove(session, model, alias)
    return ""


@blueprint.get("/models/<name>/alias-history")
@requires("read")
@blueprint.input(MoveQuery, location="query", arg_name="query")
@blueprint.output(AliasMovePage)
def list_moves(name: str, query: MoveQuery) -> AliasMovePage:
    """List who moved a model's aliases and when, newest first"""
    with reading() as session:
        page = aliases.list_moves(session, get_model(session, name), query.window, query.alias)
        return AliasMovePage(items=[AliasMove.of(move) for move in page.items], next=page.next)
