"""What the server says that an audit holds. No path is used before it is checked here."""

import re
import sys
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from audit.signatures.coverage import why_incomplete
from audit.signatures.envelope import unverified_statement
from audit.signatures.statement import BadSignature, is_ignored
from cli.client import Server, reason_of
from cli.options import NoVerdict
from cli.references import resolve, segment
from parsers.upload import is_litter

_Reply = TypeVar("_Reply")
_NEVER_STORED = re.compile(r"[\x00-\x1f\\\ud800-\udfff]|^.:/")
_NOT_ON_WINDOWS = re.compile(
    r'[<>:"|?*]|[. ]$|^(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|$)', re.IGNORECASE
)


class Audit(Struct):
    id: int
    model: str
    version: str
    verdict: str | None
    url: str
    pull_request: bool = False
    rerun_of_id: int | None = None
    overturned: bool = False
    superseded_by_id: int | None = None


class File(Struct):
    path: str
    bytes: Annotated[int, Meta(ge=0)]
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    role: str | None = None
    audited: bool | None = True


def _checked(reply: Any, kind: type[_Reply]) -> _Reply:
    try:
        return msgspec.convert(reply, kind)
    except msgspec.ValidationError as error:
        raise NoVerdict(f"The server's reply is not valid: {error}.") from None


class _Files(Struct):
    items: list[File]


class _Audits(Struct):
    items: list[Audit]


class _Move(Struct):
    audit_id: int | None
    version: str | None


class _Moves(Struct):
    items: list[_Move]


def path_problem(path: str, platform: str = sys.platform) -> str | None:
    steps = path.split("/")
    if _NEVER_STORED.search(path) or {"", ".", ".."}.intersection(steps):
        return "it is not a plain relative path"
    if platform == "win32" and any(map(_NOT_ON_WINDOWS.search, steps)):
        return "Windows does not allow that name"
    return None


def passing_audit(server: Server, name: str, ref: str) -> Audit:
    audit = _checked(resolve(server, name, ref), Audit)
    if audit.overturned:
        state = f"passed, but the same files failed when they were run again (audit {audit.superseded_by_id})"
    elif audit.verdict != "pass":
        state = "failed its audit" if audit.verdict else "has no verdict"
    else:
        return audit
    raise NoVerdict(f"{name}@{ref} {state}. Only a passing audit can be pulled. See {audit.url}")


def audits_with(server: Server, model: str, sha256: str) -> list[int]:
    """The model's newest passing audits that have a file with this hash."""
    wanted = {"model": model, "sha256": sha256, "verdict": "pass", "limit": 200}
    return [audit.id for audit in _checked(server.json("GET", "audits", params=wanted), _Audits).items]


def uploaded_files(server: Server, audit_id: int) -> list[File]:
    return _checked(server.json("GET", f"audits/{audit_id}/files"), _Files).items


def audited_files(audit: Audit, uploaded: list[File]) -> list[File]:
    if needed := [file.path for file in uploaded if not file.audited and file.role != "kept"]:
        raise NoVerdict(f"{audit.model}@{audit.version} cannot be pulled. {why_incomplete(needed)}")
    files = [file for file in uploaded if file.audited]
    for file in files:
        if problem := path_problem(file.path):
            raise NoVerdict(f"The server lists the file {file.path!r}, which is refused: {problem}.")
    if not (files := [file for file in files if not is_ignored(file.path)]):
        raise NoVerdict(f"The server lists no files for {audit.model}@{audit.version}.")
    return files


def left_out(uploaded: list[File]) -> list[str]:
    """The paths that someone may miss."""
    return [f.path for f in uploaded if not (f.audited or is_ignored(f.path) or is_litter(f.path))]


def _signed_files(signature: bytes) -> dict[str, str]:
    try:
        return unverified_statement(signature).files
    except BadSignature as error:
        raise NoVerdict(f"The server's signature is refused. {error}") from None


def _promoted_as(server: Server, audit: Audit) -> list[int | None]:
    """The audits of the same version that were promoted, the last first."""
    history = server.json("GET", f"models/{segment(audit.model)}/alias-history", params={"limit": 1000})
    moves = _checked(history, _Moves).items
    return list(dict.fromkeys(move.audit_id for move in moves if move.version == audit.version))


def signature_of(server: Server, audit: Audit, hashes: dict[str, str]) -> bytes | str:
    """The signature, or the reason why there is none."""
    reply = server.request("GET", f"audits/{audit.id}/signature", allow=409)
    if reply.is_success:
        if _signed_files(reply.content) != hashes:
            raise NoVerdict("The server's signature covers other files than it lists for the audit.")
        return reply.content
    # A version stands for its last run. A reaudit must not take the signature from those who pull by version.
    if audit.rerun_of_id and not audit.pull_request:
        for audit_id in _promoted_as(server, audit):
            earlier = server.request("GET", f"audits/{audit_id}/signature", allow=409)
            if earlier.is_success and _signed_files(earlier.content) == hashes:
                return earlier.content
    return reason_of(reply)
