"""The log of administrative changes."""

from datetime import datetime
from typing import Annotated, Any

from apiflask import APIBlueprint
from pydantic import Field

from service.api.schemas import Output, PageOf, PageQuery
from service.auth import requires
from service.state import reading
from store.access import changes

blueprint = APIBlueprint("changes", __name__, tag="Changes")

_Id = Annotated[int, Field(ge=1, lt=10**18)]


class ChangeQuery(PageQuery):
    model: str | None = None
    action: str | None = Field(None, description="Such as `token.revoked`.")
    q: str | None = Field(None, description="A part of the actor, action, subject or model.")
    token_id: _Id | None = Field(None, description="Was made with this token.")
    person_id: _Id | None = Field(None, description="Was made by this person.")
    of_token: _Id | None = Field(None, description="Created or revoked the token with this id.")
    of_webhook: _Id | None = Field(None, description="Changed the webhook with this id.")


class Change(Output):
    id: int
    actor: str = Field(
        description="The name of the token or person that made it, `command line`, or `Weighbridge`."
    )
    token_id: int | None
    person_id: int | None = Field(description="Stays the same if the person's name changes.")
    action: str
    subject: str
    model: str | None
    detail: dict[str, Any] = Field(description="For a token, a webhook or a waiver, it has the `id`.")
    created_at: datetime


class ChangePage(PageOf[Change]):
    pass


@blueprint.get("/changes")
@requires("admin")
@blueprint.input(ChangeQuery, location="query", arg_name="query")
@blueprint.output(ChangePage)
def list_changes(query: ChangeQuery) -> ChangePage:
    """List changes to tokens, webhooks, models, policies and waivers, newest first"""
    wanted = query.model_dump(exclude={"limit", "cursor"})
    with reading() as session:
        return ChangePage.model_validate(changes.list_changes(session, query.window, **wanted))
