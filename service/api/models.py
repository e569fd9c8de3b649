"""The inventory, and each model's history."""

from datetime import datetime
from typing import Self

from apiflask import APIBlueprint
from pydantic import Field

from service.api.audits import HistoryQuery, search
from service.api.schemas import Audit, AuditId, AuditPage, Input, Label, Output, PageOf, PageQuery
from service.auth import requires
from service.state import reading, writing
from store import models, tables

blueprint = APIBlueprint("models", __name__, tag="Models")


class Model(Output):
    name: str
    audit_count: int
    latest: Audit | None = Field(description="The audit of the newest upload.")
    default_branch: str | None = Field(description="Null stands for `main` or `master`.")
    pinned_audit_id: int | None
    has_policy: bool
    created_at: datetime

    @classmethod
    def of(cls, model: tables.Model) -> Self:
        return cls(
            name=model.name,
            audit_count=model.audit_count,
            latest=Audit.of(model.latest_audit) if model.latest_audit else None,
            default_branch=model.default_branch,
            pinned_audit_id=model.pinned_audit_id,
            has_policy=model.policy is not None,
            created_at=model.created_at,
        )


class ModelPage(PageOf[Model]):
    pass


class ModelEdit(Input):
    """A field that is left out stays as it is. Null unsets it."""

    default_branch: Label | None = None
    pinned_audit_id: AuditId | None = Field(None, description="The baseline of later uploads.")


@blueprint.get("/models")
@requires("read")
@blueprint.input(PageQuery, location="query", arg_name="query")
@blueprint.output(ModelPage)
def list_models(query: PageQuery) -> ModelPage:
    """List models, the one with the newest upload first"""
    with reading() as session:
        page = models.list_models(session, query.window)
        return ModelPage(items=[Model.of(model) for model in page.items], next=page.next)


@blueprint.get("/models/<name>")
@requires("read")
@blueprint.output(Model)
def get_model(name: str) -> Model:
    """Get a model"""
    with reading() as session:
        return Model.of(models.get_model(session, name))


@blueprint.patch("/models/<name>")
@requires("admin")
@blueprint.input(ModelEdit, arg_name="body")
@blueprint.output(Model)
def edit_model(name: str, body: ModelEdit) -> Model:
    """Pin a baseline, or set the default branch"""
    with writing() as session:
        if "pinned_audit_id" in body.model_fields_set:
            models.pin_baseline(session, name, body.pinned_audit_id)
        if "default_branch" in body.model_fields_set:
            models.set_default_branch(session, name, body.default_branch)
        return Model.of(models.get_model(session, name))


@blueprint.get("/models/<name>/history")
@requires("read")
@blueprint.input(HistoryQuery, location="query", arg_name="query")
@blueprint.output(AuditPage)
def get_history(name: str, query: HistoryQuery) -> AuditPage:
    """List a model's audits, newest first"""
    with reading() as session:
        models.get_model(session, name)
    return search(query, model=name)
