"""Policies for every model whose name matches a pattern."""

from datetime import datetime
from typing import Self

from apiflask import APIBlueprint, EmptySchema
from flask import Response
from pydantic import Field, TypeAdapter, ValidationError

from service.api.policies import TOML, policy_reply, require_same_policy, sent_policy
from service.api.schemas import Output, PageOf, PageQuery, body_of, replying_with
from service.auth import requires
from service.etags import TAKES_IF_MATCH, etag_of
from service.openapi import documented_as
from service.state import reading, writing
from store.database import visibility
from store.database.names import MAX_NAME_LENGTH, NamePattern
from store.errors import Invalid
from store.inventory import policies

blueprint = APIBlueprint("pattern_policies", __name__, tag="Policies")

PATTERN_RULE = (
    f"A pattern is up to {MAX_NAME_LENGTH} letters, digits, '.', '_' and '-', and the wildcards '*' and '?'."
)
_PATTERN: TypeAdapter[str] = TypeAdapter(NamePattern)


class PatternPolicy(Output):
    pattern: str
    text: str = Field(description="TOML.")
    model_count: int = Field(description="The models that are under it, and under no pattern before it.")
    created_at: datetime
    updated_at: datetime
    updated_by: str

    @classmethod
    def of(cls, row: policies.ListedPolicy) -> Self:
        fields = {name: getattr(row, name) for name in cls.model_fields if name != "model_count"}
        return cls(**fields, model_count=len(row.models))


class PatternPolicyPage(PageOf[PatternPolicy]):
    pass


def require_pattern(pattern: str) -> None:
    try:
        _PATTERN.validate_python(pattern)
    except ValidationError:
        raise Invalid("pattern", PATTERN_RULE) from None
    if not pattern.strip("."):
        raise Invalid("pattern", "No model's name is only dots.")


def pattern_etag(pattern: str, text: str | None) -> str:
    return etag_of([pattern.lower(), text])


@blueprint.get("/policies")
@requires("read")
@blueprint.input(PageQuery, location="query", arg_name="query")
@blueprint.output(PatternPolicyPage)
def list_pattern_policies(query: PageQuery) -> PatternPolicyPage:
    """List the policies of name patterns, in the order in which they are tried

    A token that is limited to some models gets only those that concern its models.
    """
    with reading() as session:
        page = policies.list_pattern_policies(session, query.window)
    return PatternPolicyPage(items=[PatternPolicy.of(row) for row in page.items], next=page.next)


@blueprint.get("/policies/<pattern>")
@requires("read")
@documented_as(replying_with(TOML))
def get_pattern_policy(pattern: str) -> Response:
    """Get the policy of a name pattern"""
    with reading() as session:
        text = policies.get_pattern_policy(session, pattern).text
    return policy_reply(text, pattern_etag(pattern, text))


@blueprint.put("/policies/<pattern>")
@requires("admin")
@documented_as(body_of(TOML) | TAKES_IF_MATCH)
@blueprint.output(EmptySchema, status_code=204)
@blueprint.doc(responses={422: "The policy is invalid. The message gives the line and key"})
def put_pattern_policy(pattern: str) -> tuple[str, int, dict[str, str]]:
    """Store a policy for every model whose name matches

    It needs a token for all models. In the address, write the wildcard `?` as `%3F`.
    """
    with reading() as session:
        visibility.require_all_models(session)
    require_pattern(pattern)
    sent = sent_policy()
    with writing() as session:
        row = policies.lock_pattern_policy(session, pattern, create=True)
        require_same_policy(pattern_etag(pattern, row.text or None), is_stored=bool(row.text))
        policies.set_pattern_policy(session, row, sent)
    return "", 204, {"ETag": pattern_etag(pattern, row.text)}


@blueprint.delete("/policies/<pattern>")
@requires("admin")
@documented_as(TAKES_IF_MATCH)
@blueprint.output(EmptySchema, status_code=204)
def delete_pattern_policy(pattern: str) -> str:
    """Remove the policy of a name pattern

    It needs a token for all models.
    """
    with writing() as session:
        row = policies.lock_pattern_policy(session, pattern, create=False)
        require_same_policy(pattern_etag(pattern, row.text), is_stored=True)
        policies.remove_pattern_policy(session, row)
    return ""
