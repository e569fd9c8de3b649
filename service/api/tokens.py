"""Access tokens."""

from datetime import datetime

from apiflask import APIBlueprint, EmptySchema
from pydantic import Field

from service.api.schemas import Input, Label, Output, PageOf, PageQuery, Time
from service.auth import requires
from service.state import reading, writing
from store.access import tokens
from store.database.names import NamePatterns
from store.database.tables import Scope

blueprint = APIBlueprint("tokens", __name__, tag="Tokens")


class TokenRequest(Input):
    name: Label
    scope: Scope
    models: NamePatterns | None = Field(
        None, description="Model names, with `*` and `?`. The token sees no other models."
    )
    expires_at: Time | None = None
    team_admin: bool = Field(
        False,
        description="With the scope `admin` and `models`: it also manages those models' tokens and webhooks.",
    )


class Token(Output):
    id: int
    name: str
    scope: Scope
    models: list[str] | None
    team_admin: bool
    created_by: str | None = Field(description="The name of the token or the person that made it, if known.")
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    last_used_at: datetime | None


class NewToken(Token):
    token: str = Field(description="Shown only once.")


class TokenPage(PageOf[Token]):
    pass


@blueprint.post("/tokens")
@requires("admin")
@blueprint.input(TokenRequest, arg_name="body")
@blueprint.output(NewToken, status_code=201)
def create_token(body: TokenRequest) -> NewToken:
    """Create a token"""
    with writing() as session:
        token, secret = tokens.create_token(
            session,
            body.name,
            body.scope,
            models=body.models,
            expires_at=body.expires_at,
            team_admin=body.team_admin,
        )
        return NewToken(**dict(Token.model_validate(token)), token=secret)


@blueprint.get("/tokens")
@requires("admin")
@blueprint.input(PageQuery, location="query", arg_name="query")
@blueprint.output(TokenPage)
def list_tokens(query: PageQuery) -> TokenPage:
    """List tokens, newest first"""
    with reading() as session:
        return TokenPage.model_validate(tokens.list_tokens(session, query.window))


@blueprint.delete("/tokens/<int:token_id>")
@requires("admin")
@blueprint.output(EmptySchema, status_code=204)
def revoke_token(token_id: int) -> str:
    """Revoke a token, end its logins, and revoke the tokens that it made as a team administrator"""
    with writing() as session:
        tokens.revoke_token(session, token_id)
    return ""
