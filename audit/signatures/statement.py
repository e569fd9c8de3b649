"""What is signed: an in-toto statement that lists a model's files. Signer and verifier share these types."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

SIGNATURE_FILE = "model.sig"
GIT_PATHS = (".git", ".gitattributes", ".github", ".gitignore")
"""The format leaves these out of every signature, at the top of the folder only."""
IGNORED_PATHS = (*GIT_PATHS, SIGNATURE_FILE)

_STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
_PREDICATE_TYPE = "https://model_signing/signature/v1.0"


class BadSignature(Exception):
    """It is damaged, is of another key, or is of a kind that cannot be checked here."""


class Waiver(Struct, frozen=True):
    rule: str
    reason: str | None
    until: str | None


class Provenance(Struct):
    """The audit that a signature stands for."""

    model: str
    version: str
    audit_id: int
    commit: str | None
    policy_source: str
    policy_sha256: str
    waivers: list[Waiver]
    policy_pattern: str | None = None


class _Annotations(Struct):
    weighbridge: Provenance | None = None


class _Subject(Struct):
    name: str
    digest: dict[str, str]
    annotations: _Annotations = msgspec.field(default_factory=_Annotations)
    """The format's schema allows more fields here, and none in the predicate or the statement."""


class _Resource(Struct):
    name: str
    digest: Annotated[str, Meta(pattern=r"^(?:[0-9a-f]{2})+\Z")]
    algorithm: str


class _Serialization(Struct):
    method: str
    hash_type: str
    allow_symlinks: bool
    ignore_paths: list[str] = []


class _Predicate(Struct):
    resources: Annotated[list[_Resource], Meta(min_length=1)]
    serialization: _Serialization


class _Header(Struct, rename={"type": "_type", "predicate_type": "predicateType"}):
    type: str
    predicate_type: str


class Statement(_Header):
    subject: tuple[_Subject]
    predicate: _Predicate

    @property
    def name(self) -> str:
        return self.subject[0].name

    @property
    def provenance(self) -> Provenance | None:
        """None if another tool signed it."""
        return self.subject[0].annotations.weighbridge

    @property
    def files(self) -> dict[str, str]:
        """The SHA-256 of each, by path."""
        return {resource.name: resource.digest for resource in self.predicate.resources}

    @property
    def ignored_paths(self) -> tuple[str, ...]:
        return (*GIT_PATHS, *self.predicate.serialization.ignore_paths)


def is_ignored(path: str, ignored_paths: Iterable[str] = IGNORED_PATHS) -> bool:
    return any(map(PurePosixPath(path).is_relative_to, ignored_paths))


def _root_digest(resources: Iterable[_Resource]) -> str:
    return hashlib.sha256(b"".join(bytes.fromhex(resource.digest) for resource in resources)).hexdigest()


def write_statement(files: Mapping[str, str], provenance: Provenance) -> bytes:
    resources = [_Resource(path, files[path], "sha256") for path in sorted(files)]
    subject = _Subject(provenance.model, {"sha256": _root_digest(resources)}, _Annotations(provenance))
    serialization = _Serialization("files", "sha256", allow_symlinks=False, ignore_paths=list(IGNORED_PATHS))
    predicate = _Predicate(resources, serialization)
    return msgspec.json.encode(Statement(_STATEMENT_TYPE, _PREDICATE_TYPE, (subject,), predicate))


def decode(data: bytes, kind: type[Any]) -> Any:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadSignature(f"It is not an OpenSSF model signature: {error}.") from None


def read_statement(payload: bytes) -> Statement:
    header: _Header = decode(payload, _Header)
    for found, known in ((header.type, _STATEMENT_TYPE), (header.predicate_type, _PREDICATE_TYPE)):
        if found != known:
            raise BadSignature(f"It is of the type {found:.200}, and only {known} can be checked.")
    statement: Statement = decode(payload, Statement)
    resources, serialization = statement.predicate.resources, statement.predicate.serialization
    if serialization.method != "files":
        raise BadSignature(f"It hashes {serialization.method:.40}, and only whole files can be checked.")
    if others := {serialization.hash_type, *(resource.algorithm for resource in resources)} - {"sha256"}:
        raise BadSignature(f"It hashes with {min(others):.40}, and only sha256 can be checked.")
    if len(statement.files) < len(resources):
        raise BadSignature("It lists a file twice.")
    if statement.subject[0].digest.get("sha256") != _root_digest(resources):
        raise BadSignature("Its root digest does not match the files that it lists.")
    return statement
