"""What a token or a group may do, and what several such grants add up to."""

from collections.abc import Iterable
from typing import Self, get_args

from pydantic import BaseModel, ConfigDict, model_validator

from store.database.names import NamePatterns
from store.database.tables import Scope, Token

SCOPES: tuple[Scope, ...] = get_args(Scope)
TEAM_ADMIN_RULE = "A team administrator needs the scope admin and a list of models."


class Grant(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    scope: Scope
    models: NamePatterns | None = None
    team_admin: bool = False
    """Also manages the tokens and webhooks of those models."""

    @model_validator(mode="after")
    def _check_team_admin(self) -> Self:
        if self.team_admin and (self.scope != "admin" or self.models is None):
            raise ValueError(TEAM_ADMIN_RULE)
        return self

    @classmethod
    def of(cls, token: Token) -> Self:
        return cls.model_construct(scope=token.scope, models=token.models, team_admin=token.team_admin)


def models_with(grants: Iterable[Grant], scope: Scope) -> list[str] | None:
    """Patterns of the models on which the grants give this scope or a higher one. None is all models."""
    enough = [grant for grant in grants if SCOPES.index(grant.scope) >= SCOPES.index(scope)]
    if any(grant.models is None for grant in enough):
        return None
    return sorted({pattern for grant in enough for pattern in grant.models or ()})


def team_models(grants: Iterable[Grant]) -> list[str] | None:
    """As `Token.team_models`."""
    return models_with((grant for grant in grants if grant.team_admin), "admin") or None
