"""The inventory, and each model's history."""

from collections.abc import Iterable
from datetime import datetime
from typing import Self

from apiflask import APIBlueprint
from pydantic import Field

from audit.report import Verdict
from service.api.audits import HistoryQuery, search
from service.api.schemas import Audit, AuditId, AuditPage, Input, Label, Output, PageOf, PageQuery
from service.auth import requires
from service.etags import TAKES_IF_MATCH, etag_of, require_unchanged
from service.openapi import documented_as
from service.state import reading, writing
from store.database import tables
from store.inventory import models

blueprint = APIBlueprint("models", __name__, tag="Models")

_TITLES = {"default_branch": "the default branch", "pinned_audit_id": "the pinned baseline"}


class Model(Output):
    name: str
    audit_count: int
    verdict: Verdict | None = Field(description="That of `latest`, but null if that is a pull request.")
    latest: Audit | None = Field(
        description="The last run of the newest upload. A pull request only if the model has no other upload."
    )
    default_branch: str | None = Field(description="Null means `main` or `master`.")
    pinned_audit_id: int | None
    has_policy: bool
    created_at: datetime

    @classmethod
    def of(cls, model: tables.Model) -> Self:
        latest = model.latest_audit
        return cls(
            name=model.name,
            audit_count=model.audit_count,
            verdict=latest.verdict if latest and not latest.pull_request else None,
            latest=Audit.of(latest) if latest else None,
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


def settings_etag(model: tables.Model, fields: Iterable[str] = tuple(ModelEdit.model_fields)) -> str:
    """Of what PATCH can change, so an upload leaves it as it is."""
    return etag_of([model.id, {field: getattr(model, field) for field in fields}])


def _with_etag(model: tables.Model) -> tuple[Model, dict[str, str]]:
    return Model.of(model), {"ETag": settings_etag(model)}


@blueprint.get("/models")
@requires("read")
@blueprint.input(PageQuery, location="query", arg_name="query")
@blueprint.output(ModelPage)
def list_models(query: PageQuery) -> ModelPage:
    """List models, the one whose latest audit is newest first"""
    with reading() as session:
        page = models.list_models(session, query.window)
        return ModelPage(items=[Model.of(model) for model in page.items], next=page.next)


@blueprint.get("/models/<name>")
@requires("read")
@blueprint.output(Model)
def get_model(name: str) -> tuple[Model, dict[str, str]]:
    """Get a model"""
    with reading() as session:
        return _with_etag(models.get_model(session, name))


@blueprint.patch("/models/<name>")
@requires("admin")
@documented_as(TAKES_IF_MATCH)
@blueprint.input(ModelEdit, arg_name="body")
@blueprint.output(Model)
def edit_model(name: str, body: ModelEdit) -> tuple[Model, dict[str, str]]:
    """Pin a baseline, or set the default branch"""
    with writing() as session:
        model, fields = models.get_model(session, name, lock=True), body.model_fields_set
        # A dashboard form sends the ETag of its one field, so that a new pin does not block the branch.
        what = " or ".join(title for field, title in _TITLES.items() if field in fields) or "the model"
        require_unchanged(settings_etag(model), what, settings_etag(model, fields))
        if "pinned_audit_id" in fields:
            models.pin_baseline(session, name, body.pinned_audit_id)
        if "default_branch" in fields:
            models.set_default_branch(session, name, body.default_branch)
        return _with_etag(model)


@blueprint.get("/models/<name>/history")
@requires("read")
@blueprint.input(HistoryQuery, location="query", arg_name="query")
@blueprint.output(AuditPage)
def get_history(name: str, query: HistoryQuery) -> AuditPage:
    """List a model's audits, newest first"""
    with reading() as session:
        models.get_model(session, name)
    return search(query, model=name)
