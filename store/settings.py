"""What an installation is told through WEIGHBRIDGE_* environment variables."""

from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import parse_qsl, urlsplit

from pydantic import ByteSize, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from audit.limits import ResourceLimits
from store.access.sso_settings import SsoSettings
from store.errors import SetupError

PREFIX = "WEIGHBRIDGE_"
Network = IPv4Network | IPv6Network
_CERTIFICATE_CHECKS = ("required", "optional", "none", "CERT_REQUIRED", "CERT_OPTIONAL", "CERT_NONE")


class Settings(BaseSettings, ResourceLimits, SsoSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    data_dir: Path = Path("weighbridge-data")
    database_url: str | None = Field(default=None, repr=False)
    broker_url: str | None = Field(default=None, repr=False)
    blob_url: str | None = None
    public_url: str | None = None
    admin_token: SecretStr | None = None
    signing_key: SecretStr | None = None
    """A private key as PEM, or the path of its file. Only `serve` reads it."""
    webhook_allow: Annotated[tuple[Network, ...], NoDecode] = ()
    max_upload_bytes: ByteSize = Field(default=ByteSize(64 * 2**30), gt=0)
    audit_concurrency: int = Field(default=2, gt=0)
    large_audit_bytes: ByteSize = Field(default=ByteSize(2**28), gt=0)
    lease_seconds: float = Field(default=30, gt=0, le=10**6)
    client_seconds: int = Field(default=60, gt=0, le=10**6)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("data_dir")
    @classmethod
    def _make_absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()

    @field_validator("webhook_allow", mode="before")
    @classmethod
    def _split_networks(cls, value: object) -> object:
        if isinstance(value, str):
            return [ip_network(part.strip(), strict=False) for part in value.split(",") if part.strip()]
        return value

    @field_validator("public_url")
    @classmethod
    def _require_http(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.netloc:
            raise ValueError("must start with http:// or https://")
        return url.rstrip("/")

    @field_validator("broker_url")
    @classmethod
    def _require_redis(cls, url: str | None) -> str | None:
        if url is None or url == "memory://":
            return None
        if urlsplit(url).scheme not in ("redis", "rediss", "redis+socket"):
            raise ValueError("must start with redis://, rediss:// or redis+socket://")
        for name, value in (pair for one in url.split(";") for pair in parse_qsl(urlsplit(one).query)):
            # kombu takes a value that it does not know for "none".
            if name == "ssl_cert_reqs" and value not in _CERTIFICATE_CHECKS:
                raise ValueError("ssl_cert_reqs must be required or none")
            if name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile") and not Path(value).is_file():
                raise ValueError(f"{name} names {value}, which is not a file")
        return url

    @property
    def embedded(self) -> bool:
        """With no broker, the web process works the queues itself."""
        return self.broker_url is None

    @property
    def scratch_dir(self) -> Path:
        return self.data_dir / "scratch"


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        errors = (
            f"{PREFIX}{str(details['loc'][0]).upper()}: {details['msg'].removeprefix('Value error, ')}"
            for details in error.errors()
        )
        raise SetupError("\n".join(errors)) from None
