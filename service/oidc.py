"""Talks to the OpenID Connect provider. It is imported only where an issuer is set."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

import requests
import structlog
from authlib.integrations.requests_client import OAuth2Session, OAuthError  # type: ignore[import-untyped]
from authlib.oidc.core import CodeIDToken  # type: ignore[import-untyped]
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry
from pydantic import BaseModel, ValidationError, field_validator

from store.access.people import Identity
from store.access.sso_settings import SsoSettings, is_secure_url

TIMEOUT_SECONDS = 10
DEADLINE_SECONDS = 20
"""For all that one request asks of the provider. The timeout starts afresh with each byte."""
MAX_AT_ONCE = 16
"""A provider that hangs may hold this many of the server's threads."""
_DISCOVERY_SECONDS = 300
_CLOCK_SKEW_SECONDS = 120
_MAX_NAME_LENGTH = 120
# Never `none`, nor a shared secret, whatever the provider lists.
_ALGORITHMS = [*(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA"]

Result = TypeVar("Result")

log = structlog.get_logger()


class LoginFailed(Exception):
    """The text is for the login page."""

    status = 401


class ProviderUnavailable(LoginFailed):
    status = 503


class _Metadata(BaseModel):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    scopes_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None

    @field_validator("authorization_endpoint", "token_endpoint", "jwks_uri", "userinfo_endpoint")
    @classmethod
    def _require_https(cls, url: str | None) -> str | None:
        if url is not None and not is_secure_url(url):
            raise ValueError("it must start with https://")
        return url


def derive(secret: str, purpose: str) -> str:
    """An attempt's state, nonce and PKCE verifier all come from one secret, which only its browser has."""
    return hashlib.sha256(f"{purpose}:{secret}".encode()).hexdigest()


class Provider:
    def __init__(self, settings: SsoSettings, redirect_uri: str) -> None:
        self._settings, self._redirect_uri = settings, redirect_uri
        self._slots = threading.Semaphore(MAX_AT_ONCE)
        self._discovered: tuple[float, _Metadata] | None = None

    def authorization_url(self, secret: str) -> str:
        return self._in_time(lambda: self._authorization_url(secret))

    def identify(self, secret: str, reply: Mapping[str, str]) -> Identity:
        """`reply` is the query with which the provider sent the browser back. Its state has been checked."""
        if "error" in reply or not reply.get("code"):
            raise _refusal(reply.get("error", "it sent no code"), reply.get("error_description"))
        return self._in_time(lambda: self._identify(secret, reply))

    def _in_time(self, ask: Callable[[], Result]) -> Result:
        """A request cannot be interrupted, so it runs in a thread, which keeps its slot until it ends."""
        if not self._slots.acquire(blocking=False):
            raise ProviderUnavailable("Too many logins are waiting for the identity provider. Try again.")
        answer: Future[Result] = Future()

        def run() -> None:
            try:
                answer.set_result(ask())
            except Exception as error:
                answer.set_exception(error)
            finally:
                self._slots.release()

        # A daemon, unlike an executor's thread, does not hold up the end of the process.
        thread = threading.Thread(target=copy_context().run, args=(run,), daemon=True)
        thread.start()
        thread.join(DEADLINE_SECONDS)
        if not answer.done():
            raise ProviderUnavailable(f"The identity provider took more than {DEADLINE_SECONDS} seconds.")
        return answer.result()

    def _authorization_url(self, secret: str) -> str:
        metadata = self._metadata()
        with self._client(metadata) as client:
            url, _ = client.create_authorization_url(
                metadata.authorization_endpoint,
                scope=self._scopes(metadata),
                **{name: derive(secret, name) for name in ("state", "nonce", "code_verifier")},
            )
        return str(url)

    def _identify(self, secret: str, reply: Mapping[str, str]) -> Identity:
        metadata = self._metadata()
        if reply.get("iss", metadata.issuer) != metadata.issuer:
            raise LoginFailed("The reply is from another identity provider.")
        with _asking("token endpoint"), self._client(metadata) as client:
            tokens = client.fetch_token(
                metadata.token_endpoint,
                grant_type="authorization_code",
                code=reply["code"],
                code_verifier=derive(secret, "code_verifier"),
                allow_redirects=False,
            )
        claims = self._verified_claims(metadata, tokens, derive(secret, "nonce"))
        claim = self._settings.oidc_groups_claim
        groups = _groups_in(claims, claim)
        elsewhere = claims.get("_claim_names")
        if groups is None and (
            claims.get("hasgroups") or (isinstance(elsewhere, dict) and claim in elsewhere)
        ):
            raise LoginFailed(
                "You are in too many groups for the identity provider to list them. "
                "An administrator can have it send only the groups of this application."
            )
        if metadata.userinfo_endpoint and (groups is None or not _name_in(claims)):
            claims = self._userinfo(metadata.userinfo_endpoint, tokens, claims["sub"]) | claims
            groups = _groups_in(claims, claim)
        name = _name_in(claims) or _one_line(claims["sub"])
        return Identity(metadata.issuer.rstrip("/"), claims["sub"], name, groups or [])

    def _verified_claims(self, metadata: _Metadata, tokens: Mapping[str, Any], nonce: str) -> dict[str, Any]:
        if not isinstance(tokens.get("id_token"), str):
            raise LoginFailed("The identity provider sent no ID token.")
        # Fetched for each login, so a new key works at once and a withdrawn one stops at once.
        with _asking("key set"):
            keys = KeySet.import_key_set(_get_json(metadata.jwks_uri))
        client_id = self._settings.oidc_client_id
        expected = {"iss": metadata.issuer, "aud": client_id, "nonce": nonce}
        options = {name: {"essential": True, "value": value} for name, value in expected.items()}
        try:
            registry = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
            token = jwt.decode(tokens["id_token"], keys, registry=registry)
            claims = CodeIDToken(
                token.claims,
                token.header,
                options | {"sub": {"essential": True}},
                {"client_id": client_id, "access_token": tokens.get("access_token")},
            )
            claims.validate(leeway=_CLOCK_SKEW_SECONDS)
        except (JoseError, ValueError, TypeError) as error:
            raise LoginFailed(f"The identity provider's ID token is not valid ({error}).") from None
        return dict(claims)

    def _userinfo(self, url: str, tokens: Mapping[str, Any], subject: str) -> dict[str, Any]:
        with _asking("userinfo endpoint"):
            claims: dict[str, Any] = _get_json(url, Authorization=f"Bearer {tokens['access_token']}")
        if claims.get("sub") != subject:
            raise LoginFailed("The identity provider's userinfo is about another person than its ID token.")
        return claims

    def _scopes(self, metadata: _Metadata) -> list[str]:
        if self._settings.oidc_scopes:
            return list(dict.fromkeys(["openid", *self._settings.oidc_scopes.replace(",", " ").split()]))
        # Some providers send groups only for this scope, and others refuse a login that asks for it.
        listed = metadata.scopes_supported or ["profile", "email"]
        return ["openid", *(scope for scope in ("profile", "email", "groups") if scope in listed)]

    def _client(self, metadata: _Metadata) -> Any:
        secret, methods = self._settings.oidc_client_secret, metadata.token_endpoint_auth_methods_supported
        # Providers disagree on whether a secret in a Basic header is URL-encoded. In a form it always is.
        method = "client_secret_post" if "client_secret_post" in (methods or ()) else "client_secret_basic"
        return OAuth2Session(
            self._settings.oidc_client_id,
            secret and secret.get_secret_value().strip(),
            token_endpoint_auth_method=method,
            redirect_uri=self._redirect_uri,
            code_challenge_method="S256",
            default_timeout=TIMEOUT_SECONDS,
        )

    def _metadata(self) -> _Metadata:
        if self._discovered and time.monotonic() < self._discovered[0]:
            return self._discovered[1]
        issuer = self._settings.oidc_issuer
        with _asking("discovery document"):
            metadata = _Metadata.model_validate(_get_json(f"{issuer}/.well-known/openid-configuration"))
        if metadata.issuer.rstrip("/") != issuer:
            raise ProviderUnavailable(
                f"The identity provider calls itself {metadata.issuer}, "
                f"and WEIGHBRIDGE_OIDC_ISSUER is {issuer}."
            )
        self._discovered = time.monotonic() + _DISCOVERY_SECONDS, metadata
        return metadata


@contextmanager
def _asking(what: str) -> Iterator[None]:
    try:
        yield
    except OAuthError as error:
        raise _refusal(error.error, error.description) from None
    except (requests.RequestException, JoseError, ValueError, KeyError, TypeError) as error:
        log.error("The identity provider failed", asked=what, error=str(error))
        raise ProviderUnavailable(f"The identity provider's {what} {_failure(error)}.") from None


def _get_json(url: str, **headers: str) -> Any:
    # With no `auth`, requests would replace the Authorization header by one from ~/.netrc.
    reply = requests.get(
        url, headers=headers, auth=lambda request: request, timeout=TIMEOUT_SECONDS, allow_redirects=False
    )
    if reply.status_code != 200:
        raise requests.HTTPError(f"{url} answered {reply.status_code}", response=reply)
    if not isinstance(document := reply.json(), dict):
        raise ValueError("It is not a JSON object")
    return document


def _failure(error: Exception) -> str:
    if isinstance(error, requests.Timeout):
        return f"did not answer within {TIMEOUT_SECONDS} seconds"
    if isinstance(error, requests.exceptions.SSLError):
        return "has a certificate that is not trusted"
    if isinstance(error, requests.ConnectionError):
        return "cannot be reached"
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"answered with status {error.response.status_code}"
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"has no valid {first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}"
    return "gave a reply that cannot be read"


def _refusal(code: object, description: object) -> LoginFailed:
    cause = _one_line(code) + (f" ({_one_line(description, 300)})" if description else "")
    return LoginFailed(f"The identity provider refused the login: {cause}.")


def _groups_in(claims: Mapping[str, Any], name: str) -> list[str] | None:
    """None with no such claim. Its name may be a URL with dots, or a path, as `realm_access.roles` is."""
    found: object = claims
    for step in [name] if name in claims else name.split("."):
        found = found.get(step) if isinstance(found, Mapping) else None
    if found is None:
        return None
    # A string is one group: names may hold commas and spaces.
    listed = found if isinstance(found, list) else [found]
    return sorted({group for group in listed if isinstance(group, str)})


def _name_in(claims: Mapping[str, Any]) -> str:
    name, email, user = (
        _one_line(value) if isinstance(value := claims.get(key), str) else ""
        for key in ("name", "email", "preferred_username")
    )
    account = email or user
    return f"{name} ({account})" if name and account and name != account else name or account


def _one_line(value: object, length: int = _MAX_NAME_LENGTH) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in str(value)).split())[
        :length
    ]
