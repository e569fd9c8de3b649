"""The settings that only the web process may have. No process that opens a model is given them."""

from collections.abc import Mapping

_WEB_ONLY = ("WEIGHBRIDGE_SIGNING_KEY", "WEIGHBRIDGE_OIDC_CLIENT_SECRET")


def without_web_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    """Settings are read in any case of letters, so they are removed in any."""
    return {name: value for name, value in environment.items() if name.upper() not in _WEB_ONLY}
