"""What an audit's stored files hold: the files themselves, and a tensor's values."""

import base64
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

from apiflask import APIBlueprint, HTTPError
from flask import Response, jsonify, request
from pydantic import Field
from werkzeug.exceptions import Gone, HTTPException
from werkzeug.utils import send_file
from werkzeug.wrappers import Response as BaseResponse
from werkzeug.wsgi import FileWrapper

from audit.parts import FileRole, file_uses
from audit.signatures.coverage import audited_paths
from service.api.schemas import Output, PageOf, PartQuery
from service.auth import requires
from service.bodies import CHUNK_BYTES
from service.openapi import documented_as
from service.state import context, reading, writing
from service.streaming import aborting_on
from service.waiting import wait_until
from store.blobs import files
from store.blobs.integrity import (
    QUICK_BYTES,
    ContentLost,
    Inspected,
    require_present,
    verified_chunks,
    verify,
)
from store.database.tables import AuditFile, TensorRead
from store.errors import NotFound
from store.inventory.audits import get_audit
from store.queues import value_requests
from store.results.analyses import load_analysis
from store.results.parts import tensor_part
from workers.broker import READS

blueprint = APIBlueprint("contents", __name__, tag="Results")

MAX_VALUES = 10_000
_READ_SECONDS = 25
_GONE = {410: "Retention has removed the files, or the stored copy is damaged"}
_BYTES: dict[str, Any] = {"application/octet-stream": {}}
_DOWNLOAD = {
    "responses": {
        "200": {"description": "The file", "content": _BYTES},
        "206": {"description": "The range that was asked for", "content": _BYTES},
        "304": {"description": "It has the hash in If-None-Match"},
    }
}


class StoredFile(Output):
    path: str
    bytes: int
    sha256: str
    role: FileRole | None = Field(
        None,
        description="`model` holds a graph or weights. `auxiliary` is a config, tokenizer or training "
        "state. `unread` was taken for a model and could not be read. `kept` is only stored. Null until the "
        "audit has a result.",
    )
    parts: list[str] = Field([], description="In a bundle, the `entry` of each part that uses it.")
    audited: bool | None = Field(
        None,
        description="Whether `pull` gives it and a signature covers it. Null until the audit has a result.",
    )


class FilePage(PageOf[StoredFile]):
    pass


class ValuesQuery(PartQuery):
    name: str
    limit: int = Field(100, ge=1, le=MAX_VALUES)


class TensorValues(Output):
    name: str
    dtype: str
    shape: list[int]
    count: int
    values: list[Any] | None = Field(
        description="Flat and row-major; null if there are none to read. NaN and the infinities are the "
        "strings `nan`, `inf` and `-inf`. A complex number is a pair."
    )


def require_contents(audit_id: int) -> None:
    with reading() as session:
        stored = files.files_of(session, audit_id)
    with _gone_if_lost(stored):
        require_present(context().database, context().blobs, stored)


@contextmanager
def _gone_if_lost(stored: Sequence[AuditFile]) -> Iterator[None]:
    try:
        yield
    except ContentLost as lost:
        raise Gone(f"{lost.describe(stored)} The report is kept.") from None


def _open_checked(file: AuditFile) -> tuple[Inspected, BinaryIO]:
    """A large file that is sent whole is checked on the way. For a range, only now is there a chance."""
    database, opener = context().database, partial(context().blobs.open, file.sha256)
    with _gone_if_lost([file]):
        (blob,) = require_present(database, context().blobs, [file])
        try:
            if blob.state == "unchecked" and (blob.bytes <= QUICK_BYTES or "Range" in request.headers):
                verify(database, blob, opener)
            return blob, opener()
        except FileNotFoundError:
            raise ContentLost(Inspected(blob.sha256, blob.bytes, "absent")) from None


@blueprint.get("/audits/<int:audit_id>/files")
@requires("read")
@blueprint.output(FilePage)
def list_files(audit_id: int) -> FilePage:
    """List all the files that were uploaded, by path"""
    with reading() as session:
        audit = get_audit(session, audit_id)
        items = [StoredFile.model_validate(file) for file in files.files_of(session, audit.id)]
        if audit.analysis_id is not None:
            analysis = load_analysis(session, audit.analysis_id, tensors=False)
            uses, audited = file_uses(analysis), audited_paths(analysis, [item.path for item in items])
            for item in items:
                item.role, item.parts = uses[item.path]
                item.audited = item.path in audited
    return FilePage(items=items, next=None)


@blueprint.get("/audits/<int:audit_id>/files/<path:path>")
@requires("read")
@documented_as(_DOWNLOAD)
@blueprint.doc(responses={416: "The range is outside the file", **_GONE})
def get_file(audit_id: int, path: str) -> BaseResponse:
    """Download a file exactly as it was audited"""
    with reading() as session:
        file = files.get_file(session, get_audit(session, audit_id).id, path)
    blob, stream = _open_checked(file)
    # gunicorn's own wrapper cannot seek, so a range would be reached by reading up to it.
    environ = request.environ | {"wsgi.file_wrapper": lambda source, _size: FileWrapper(source, CHUNK_BYTES)}
    response = send_file(
        stream,
        environ,
        mimetype="application/octet-stream",
        as_attachment=True,
        download_name=posixpath.basename(file.path),
        conditional=False,
        etag=file.sha256,
    )
    response.content_length = file.bytes
    response.headers["Cache-Control"] = "private, no-cache"
    response.headers["Repr-Digest"] = f"sha-256=:{base64.b64encode(bytes.fromhex(file.sha256)).decode()}:"
    try:
        response.make_conditional(environ, accept_ranges=True, complete_length=file.bytes)
    except HTTPException:
        stream.close()
        raise
    if response.status_code == 200:
        chunks = verified_chunks(context().database, blob, stream)
        response.response = aborting_on(chunks, ContentLost, OSError, sha256=blob.sha256)
        response.direct_passthrough = False
        response.call_on_close(stream.close)
    return response


@blueprint.get("/audits/<int:audit_id>/tensors/values")
@requires("read")
@blueprint.input(ValuesQuery, location="query", arg_name="query")
@blueprint.output(TensorValues)
@blueprint.doc(responses={409: "The audit has no result", **_GONE, 503: "No worker has read them yet"})
def get_values(audit_id: int, query: ValuesQuery) -> Response:
    """Get the first values of a tensor

    `part` is required if several parts of a bundle have a tensor of that name.
    """
    with reading() as session:
        part = tensor_part(session, get_audit(session, audit_id), query.name, query.part)
    require_contents(audit_id)
    with writing() as session:
        asked = value_requests.ask(session, audit_id, query.name, query.limit, part)
    if asked.status == "queued":
        context().broker.notify(READS)
    wait_until(lambda session: value_requests.has_ended(session, asked.id), _READ_SECONDS)
    with reading() as session:
        read = session.get(TensorRead, asked.id) or asked
    if read.status != "done":
        # The worker may have found a file to be damaged.
        if read.error:
            require_contents(audit_id)
        reason = read.error or "No worker has read them yet. Ask again."
        raise HTTPError(503, f"The values could not be read. {reason}", headers={"Retry-After": "2"})
    if read.answer is None:
        raise NotFound(f"The current parser finds no tensor named {query.name}. Rerun the audit.")
    return jsonify(read.answer)
