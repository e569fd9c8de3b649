"""NAME@REF on a server, where REF is an alias, a version, `latest` or `audit:ID`."""

from __future__ import annotations

import re
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from cli.client import Refused, Server
from cli.options import NoVerdict

_AUDIT_ID = re.compile(r"audit:([0-9]{1,18})")


def segment(text: str) -> str:
    """One segment of a route. Dots are escaped too, since `..` would leave it."""
    return quote(text, safe="", errors="replace").replace(".", "%2E")


def resolve(server: Server, name: str, ref: str) -> dict[str, Any]:
    """The audit. It may have failed or have no verdict, and only `audit:ID` gives a pull request."""
    try:
        return dict(server.json("GET", f"models/{segment(name)}/versions/{segment(ref)}"))
    except Refused as refusal:
        if refusal.status != HTTPStatus.NOT_FOUND:
            raise
        reason = refusal.message.partition("HTTP 404: ")[2]
    if by_id := _AUDIT_ID.fullmatch(ref):
        audit = server.json("GET", f"audits/{by_id[1]}")
        if audit["model"] != name:
            raise NoVerdict(f"Audit {audit['id']} is of {audit['model']}, not of {name}.")
        return dict(audit)
    # A server of the first release has only the list.
    wanted = {"model": name, "version": ref, "status": "done", "limit": 100}
    for audit in server.json("GET", "audits", params=wanted)["items"]:
        if not audit["pull_request"]:
            return dict(audit)
    raise NoVerdict(f"The server has no finished audit of {name}@{ref}. {reason}")


def overturn_of(audit: dict[str, Any]) -> str | None:
    """What to tell the user of a pass that no longer stands."""
    if not audit.get("overturned"):
        return None
    return (
        f"{audit['model']}@{audit['version']} passed in audit {audit['id']}, "
        f"but failed when it was run again in audit {audit['superseded_by_id']}."
    )
