"""The settings of single sign-on."""

import json
from ipaddress import ip_address
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import NoDecode

from store.access.grants import Grant
from store.errors import SetupError

_EXAMPLE = '{"vision": {"scope": "upload", "models": ["vision-*"]}}'


class SsoSettings(BaseModel):
    oidc_issuer: str | None = None
    """Without a final slash."""
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_groups: Annotated[dict[str, list[Grant]], NoDecode] = {}
    oidc_groups_claim: str = "groups"
    oidc_scopes: str | None = None
    oidc_login_hours: float = Field(default=12, gt=0, le=14 * 24)

    @field_validator("oidc_issuer")
    @classmethod
    def _check_issuer(cls, url: str | None) -> str | None:
        if url is None:
            return None
        if not is_secure_url(url := url.strip()):
            raise ValueError("must start with https://, or with http:// for localhost")
        if "/.well-known/" in url or any(mark in url for mark in "?#") or urlsplit(url).username:
            raise ValueError("must be the issuer alone, with no /.well-known/ path, query or user name")
        return url.rstrip("/")

    @field_validator("oidc_groups", mode="before")
    @classmethod
    def _read_groups(cls, value: object) -> dict[str, list[Grant]]:
        try:
            groups = json.loads(value, object_pairs_hook=_unique) if isinstance(value, str) else value
        except json.JSONDecodeError as error:
            raise ValueError(f"is not valid JSON ({error}). An example: {_EXAMPLE}") from None
        if not isinstance(groups, dict):
            raise ValueError(f"must be a JSON object, such as {_EXAMPLE}")
        return {
            name: [_grant(name, one) for one in (given if isinstance(given, list) and given else [given])]
            for name, given in groups.items()
        }

    def require_complete_sso(self) -> None:
        """For the web process alone: a worker is never given the client secret."""
        required = ("oidc_client_id", "oidc_client_secret", "oidc_groups")
        if self.oidc_issuer and (missing := [name for name in required if not getattr(self, name)]):
            raise SetupError(
                "\n".join(
                    f"WEIGHBRIDGE_{name.upper()}: must be set, since WEIGHBRIDGE_OIDC_ISSUER is"
                    for name in missing
                )
            )


def is_secure_url(url: str) -> bool:
    """Whether a secret may be sent there."""
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.scheme not in ("http", "https"):
            return False
        return (
            parts.scheme == "https" or parts.hostname == "localhost" or ip_address(parts.hostname).is_loopback
        )
    except ValueError:
        return False


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"has {repeated[0]!r} twice. To give a group several grants, use a list")
    return dict(pairs)


def _grant(group: str, given: object) -> Grant:
    if not isinstance(given, dict | Grant):
        raise ValueError(f"the group {group!r} needs an object with a scope, as in {_EXAMPLE}")
    try:
        return Grant.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        field = f", {first['loc'][0]}" if first["loc"] else ""
        raise ValueError(
            f"the group {group!r}{field}: {first['msg'].removeprefix('Value error, ')}"
        ) from None
