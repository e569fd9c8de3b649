"""Content by its hash, so that a client sends only what the server lacks."""

import re

from apiflask import APIBlueprint

from service.api.schemas import SHA256_PATTERN, Output, body_of
from service.auth import requires
from service.bodies import body_chunks
from service.openapi import documented_as
from service.state import caller, context
from store.blobs import files, stage
from store.blobs.base import require_hash
from store.errors import Invalid, NotFound

blueprint = APIBlueprint("blobs", __name__, tag="Audits")


class Blob(Output):
    sha256: str
    bytes: int


def checked_hash(sha256: str) -> str:
    if not re.fullmatch(SHA256_PATTERN, sha256):
        raise Invalid("sha256", "This must be 64 hexadecimal digits.")
    return sha256.lower()


@blueprint.get("/blobs/<sha256>")
@requires("upload")
@blueprint.output(Blob)
@blueprint.doc(responses={422: "Not a SHA-256"})
def get_blob(sha256: str) -> Blob:
    """Ask whether the server has this content. HEAD is enough

    A damaged copy counts as absent. Sending the content again repairs it.
    """
    return usable_blob(checked_hash(sha256))


def usable_blob(sha256: str) -> Blob:
    if (size := files.reserve_intact(context().database, context().blobs, sha256, caller())) is None:
        raise NotFound(f"There is no blob {sha256}.")
    return Blob(sha256=sha256, bytes=size)


@blueprint.put("/blobs/<sha256>")
@requires("upload")
@documented_as(body_of("application/octet-stream"))
@blueprint.output(Blob, status_code=201)
@blueprint.doc(responses={413: "The content is too large", 422: "The content has another hash"})
def put_blob(sha256: str) -> Blob:
    """Send one file's content"""
    sha256 = checked_hash(sha256)
    with context().blobs.receiving() as folder:
        staged = stage(body_chunks(context().settings.max_upload_bytes), folder / "blob")
        require_hash(staged, sha256)
        files.keep(context().database, context().blobs, [staged], caller())
    return Blob(sha256=sha256, bytes=staged.bytes)
