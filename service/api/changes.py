"""The log of administrative changes."""

from datetime import datetime
from typing import Any

from apiflask import APIBlueprint
from pydantic import Field

from service.api.schemas import Output, PageOf, PageQuery
from service.auth import requires
from service.state import reading
from store import changes

blueprint = APIBlueprint("changes", __name__, tag="Changes")


class ChangeQuery(PageQuery):
    model: str | None = None
    action: str | None = Field(None, description="Such as `token.revoked`.")


class Change(Output):
    id: int
    actor: str = Field(description="The name of the token that made the change, or `command line`.")
    token_id: int | None
    action: str
    subject: str
    model: str | None
    detail: dict[str, Any]
    created_at: datetime


class ChangePage(PageOf[Change]):
    pass


@blueprint.get("/changes")
@requires("admin")
@blueprint.input(ChangeQuery, location="query", arg_name="query")
@blueprint.output(ChangePage)
def list_changes(query: ChangeQuery) -> ChangePage:
    """List changes to tokens, webhooks, models, policies and waivers, newest first"""
    with reading() as session:
        page = changes.list_changes(session, query.window, model=query.model, action=query.action)
        return ChangePage.model_validate(page)
