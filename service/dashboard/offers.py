"""What a page offers to its reader. It decides nothing else: the API enforces scopes."""

from flask import Blueprint, g

from service.auth import requested_model
from store.access import grants
from store.database.names import matches
from store.database.tables import Scope

blueprint = Blueprint("offers", __name__)


@blueprint.app_template_global()
def may(scope: Scope, model: str | None = None) -> bool:
    """On that model, else on the model of the page, else on some model."""
    patterns = grants.models_with(g.get("grants", ()), scope)
    if not patterns:
        return patterns is None
    name = model or requested_model()
    return name is None or matches(patterns, name)


@blueprint.app_template_global()
def may_all(scope: Scope) -> bool:
    return grants.models_with(g.get("grants", ()), scope) is None


@blueprint.app_template_global()
def team() -> list[str] | None:
    """The patterns of a team administrator. None for others, and for an administrator of all models."""
    return None if may_all("admin") else grants.team_models(g.get("grants", ()))


@blueprint.app_template_global()
def rights() -> str:
    """Such as `read: all models; admin: vision-*`."""
    held = {scope: grants.models_with(g.grants, scope) for scope in grants.SCOPES}
    highest = {
        ", ".join(patterns or ["all models"]): scope for scope, patterns in held.items() if patterns != []
    }
    return "; ".join(f"{scope}: {models}" for models, scope in highest.items())
