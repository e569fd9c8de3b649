"""A blob in several requests, so that an interrupted upload goes on where it stopped."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from apiflask import APIBlueprint, EmptySchema
from pydantic import Field
from werkzeug.exceptions import RequestEntityTooLarge

from service.api.blobs import Blob, checked_hash, usable_blob
from service.api.schemas import Input, Output, WaitQuery, body_of
from service.auth import requires
from service.bodies import body_chunks, too_large
from service.openapi import documented_as
from service.state import caller, context
from service.waiting import wait_until
from store.blobs import partials
from store.database.columns import MAX_COUNT
from store.errors import NotFound

blueprint = APIBlueprint("partials", __name__, tag="Audits")

_ROUTE = "/blobs/<sha256>/partial"
_ABSENT = "This token has no partial upload of the blob"
_STILL_CHECKING: dict[str, Any] = {
    "responses": {
        "202": {
            "description": "It is still being checked. Ask again",
            "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Blob"}}},
        }
    }
}


class BlobSize(Input):
    bytes: int = Field(ge=1, description="The size of the whole blob.")


class OffsetQuery(Input):
    offset: int = Field(0, ge=0, le=MAX_COUNT, description="Where the part begins: at most `received`.")


class PartialBlob(Output):
    sha256: str
    bytes: int
    received: int = Field(description="The server has so many of the first bytes.")


@blueprint.put(_ROUTE)
@requires("upload")
@blueprint.input(BlobSize, arg_name="size")
@blueprint.output(PartialBlob)
@blueprint.doc(responses={409: "The token has too many partial uploads", 413: "The blob is too large"})
def begin_partial_blob(sha256: str, size: BlobSize) -> PartialBlob:
    """Begin to send a blob in parts, or ask where to go on

    The partial upload belongs to this token. It expires a day after the last request for it.
    """
    sha256, limit = checked_hash(sha256), context().settings.max_upload_bytes
    if size.bytes > limit:
        raise too_large(limit)
    received = partials.begin(context().database, context().blobs, sha256, size.bytes, caller(), limit)
    return PartialBlob(sha256=sha256, bytes=size.bytes, received=received)


@blueprint.patch(_ROUTE)
@requires("upload")
@documented_as(body_of("application/octet-stream"))
@blueprint.input(OffsetQuery, location="query", arg_name="query")
@blueprint.output(PartialBlob)
@blueprint.doc(responses={404: _ABSENT, 409: "`offset` is beyond `received`", 413: "It goes past the end"})
def append_to_partial_blob(sha256: str, query: OffsetQuery) -> PartialBlob:
    """Send a part of a blob

    Bytes that the server already has are ignored. What arrives of an interrupted request is kept.
    """
    row = partials.find(context().database, checked_hash(sha256), caller())

    def chunks() -> Iterator[bytes]:
        try:
            yield from body_chunks(row.bytes - query.offset)
        except RequestEntityTooLarge:
            raise RequestEntityTooLarge(f"The part goes past the blob's {row.bytes:,} bytes.") from None

    received = partials.append(context().database, context().blobs, row, query.offset, chunks())
    return PartialBlob(sha256=row.sha256, bytes=row.bytes, received=received)


@blueprint.post(f"{_ROUTE}/finish")
@requires("upload")
@documented_as(_STILL_CHECKING)
@blueprint.input(WaitQuery, location="query", arg_name="query")
@blueprint.output(Blob, status_code=201, description="The server has the blob")
@blueprint.doc(
    responses={404: _ABSENT, 409: "Bytes are missing", 422: "It had another hash, and has been deleted"}
)
def finish_partial_blob(sha256: str, query: WaitQuery) -> tuple[Blob, int]:
    """Check the parts against the hash, and make them the blob"""
    installation, sha256 = context(), checked_hash(sha256)
    try:
        row = partials.find(installation.database, sha256, caller())
        work = partials.start_finishing(installation.database, installation.blobs, row, caller())
        work.add_done_callback(lambda _: installation.ended.ring())
        wait_until(lambda _: work.done(), query.wait)
        if not work.done():
            return Blob(sha256=sha256, bytes=row.bytes), 202
        partials.forget_finishing(row.name)
        work.result()
    except NotFound:
        # Another request may have finished it.
        return usable_blob(sha256), 201
    return Blob(sha256=sha256, bytes=row.bytes), 201


@blueprint.delete(_ROUTE)
@requires("upload")
@blueprint.output(EmptySchema, status_code=204)
def delete_partial_blob(sha256: str) -> None:
    """Give up this token's partial upload of a blob, if it has one"""
    with suppress(NotFound):
        row = partials.find(context().database, checked_hash(sha256), caller())
        partials.drop(context().database, context().blobs, row.name)
