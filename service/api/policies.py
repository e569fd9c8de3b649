"""A model's stored policy, and its waivers."""

from contextlib import suppress
from datetime import date, datetime
from typing import Annotated, Self

from apiflask import APIBlueprint, EmptySchema
from flask import Response, request
from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError
from werkzeug.exceptions import UnsupportedMediaType

from audit import policy
from service.api.schemas import Input, Output, PageOf, PageQuery, body_of, replying_with
from service.auth import requires
from service.etags import TAKES_IF_MATCH, changed_meanwhile, etag_of, require_unchanged
from service.field_errors import DATE_RULE
from service.openapi import documented_as
from service.state import reading, writing
from store.database import tables
from store.database.names import MODEL_NAME_RULE, ModelName
from store.errors import Invalid, NotFound
from store.inventory import models, policies, waivers
from store.inventory.applied_policy import applied_policy

blueprint = APIBlueprint("policies", __name__, tag="Models")

TOML = "application/toml"
_NAME: TypeAdapter[str] = TypeAdapter(ModelName)


def _iso_date(value: object) -> object:
    """pydantic would read a number as seconds since 1970."""
    if isinstance(value, str):
        with suppress(ValueError):
            return date.fromisoformat(value)
    raise ValueError(DATE_RULE)


class WaiverRequest(Input):
    rule: str = Field(max_length=100)
    subject: str | None = Field(
        None, max_length=1000, description="A node, tensor or file, with `*` and `?`. By default, any."
    )
    reason: str = Field(min_length=1, max_length=1000)
    until: Annotated[date, BeforeValidator(_iso_date)] | None = Field(
        None, description="The last day on which it applies, in UTC."
    )


class Waiver(Output):
    id: int
    rule: str
    subject: str | None
    reason: str
    until: date | None
    status: waivers.WaiverStatus
    created_by: str
    by_team: bool = Field(
        description="A token that is limited to some models made it, so it does not apply under a pattern."
    )
    created_at: datetime
    revoked_at: datetime | None

    @classmethod
    def of(cls, row: tables.StoredWaiver) -> Self:
        fields = {name: getattr(row, name) for name in cls.model_fields if name != "status"}
        return cls(**fields, status=waivers.status_of(row))


class WaiverPage(PageOf[Waiver]):
    pass


class AppliedPolicy(Output):
    source: str = Field(description="`stored`, or `default` if an upload may bring its own.")
    text: str | None = Field(description="TOML.")
    pattern: str | None = Field(description="Set if the text is this pattern's, and not the model's own.")
    covered_by: str | None = Field(
        description="The pattern that the model is under, even if its own policy comes first."
    )


def policy_etag(model: tables.Model, text: str | None) -> str:
    """No policy has an ETag too, so that an empty editor cannot overwrite the first one."""
    return etag_of([model.id, text])


def require_same_policy(etag: str, *, is_stored: bool) -> None:
    if (request.if_none_match if is_stored else request.if_match).star_tag:
        raise changed_meanwhile("the policy")
    require_unchanged(etag, "the policy")


def policy_reply(text: str, etag: str) -> Response:
    return Response(text, headers={"ETag": etag}, content_type=f"{TOML}; charset=utf-8")


def sent_policy() -> bytes:
    if request.is_json or request.mimetype.startswith("multipart/"):
        raise UnsupportedMediaType("Send the TOML itself, as curl does with -T weighbridge.toml.")
    if not (sent := request.get_data()):
        raise Invalid("policy", "The body is empty. To remove the policy, use DELETE.")
    if request.content_length not in (None, len(sent)):
        raise Invalid("policy", "The request body is truncated.")
    return sent


@blueprint.get("/models/<name>/applied-policy")
@requires("read")
@blueprint.output(AppliedPolicy)
def get_applied_policy(name: str) -> AppliedPolicy:
    """Get the policy that judges the model's next audit: its own, or that of a name pattern"""
    with reading() as session:
        return AppliedPolicy.model_validate(applied_policy(session, models.get_model(session, name)))


@blueprint.get("/models/<name>/policy")
@requires("read")
@documented_as(replying_with(TOML))
def get_policy(name: str) -> Response:
    """Get the stored policy"""
    with reading() as session:
        model = models.get_model(session, name)
    if model.policy is None:
        raise NotFound(f"The model {name} has no stored policy.")
    return policy_reply(model.policy, policy_etag(model, model.policy))


@blueprint.put("/models/<name>/policy")
@requires("admin")
@documented_as(body_of(TOML) | TAKES_IF_MATCH)
@blueprint.output(EmptySchema, status_code=204)
@blueprint.doc(responses={422: "The policy is invalid. The message gives the line and key"})
def put_policy(name: str) -> tuple[str, int, dict[str, str]]:
    """Store a policy, and create the model if it is new"""
    try:
        _NAME.validate_python(name)
    except ValidationError:
        raise Invalid("name", MODEL_NAME_RULE) from None
    sent = sent_policy()
    with writing() as session:
        model = models.lock_model(session, name)
        require_same_policy(policy_etag(model, model.policy), is_stored=model.policy is not None)
        policies.set_policy(session, name, sent)
    return "", 204, {"ETag": policy_etag(model, model.policy)}


@blueprint.delete("/models/<name>/policy")
@requires("admin")
@documented_as(TAKES_IF_MATCH)
@blueprint.output(EmptySchema, status_code=204)
def delete_policy(name: str) -> str:
    """Remove the stored policy"""
    with writing() as session:
        model = models.get_model(session, name, lock=True)
        require_same_policy(policy_etag(model, model.policy), is_stored=model.policy is not None)
        policies.set_policy(session, name, None)
    return ""


@blueprint.get("/models/<name>/waivers")
@requires("read")
@blueprint.input(PageQuery, location="query", arg_name="query")
@blueprint.output(WaiverPage)
def list_waivers(name: str, query: PageQuery) -> WaiverPage:
    """List a model's waivers, newest first"""
    with reading() as session:
        page = waivers.list_waivers(session, name, query.window)
    return WaiverPage(items=[Waiver.of(row) for row in page.items], next=page.next)


@blueprint.post("/models/<name>/waivers")
@requires("admin")
@blueprint.input(WaiverRequest, arg_name="body")
@blueprint.output(Waiver, status_code=201)
def create_waiver(name: str, body: WaiverRequest) -> Waiver:
    """Waive a finding in the model's later audits"""
    with writing() as session:
        return Waiver.of(waivers.add_waiver(session, name, policy.Waiver(**body.model_dump())))


@blueprint.delete("/models/<name>/waivers/<int:waiver_id>")
@requires("admin")
@blueprint.output(EmptySchema, status_code=204)
def revoke_waiver(name: str, waiver_id: int) -> str:
    """Revoke a waiver"""
    with writing() as session:
        waivers.revoke_waiver(session, name, waiver_id)
    return ""
