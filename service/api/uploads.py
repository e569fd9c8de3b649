"""Queues audits: of files that come with the request, of blobs sent before it, or of an earlier upload."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from apiflask import APIBlueprint
from flask import request, url_for
from pydantic import AfterValidator, Field, ValidationError
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge

from audit.inputs import parse_input_shapes
from audit.repositories import web_address
from audit.targets import parse_targets
from parsers.limits import MAX_FILES
from parsers.phrases import listed
from service.api.audits import AuditDetail, detail_after_wait
from service.api.contents import require_contents
from service.api.schemas import SHA256_PATTERN, Input, Label, WaitQuery
from service.auth import requires
from service.bodies import TOO_MANY_FILES, body_chunks, receive_multipart, too_large, upload_path
from service.openapi import documented_as
from service.problems import invalid
from service.state import caller, context, reading, writing
from store.blobs import files
from store.database import visibility
from store.database.names import ModelName
from store.errors import Invalid
from store.inventory.audits import get_audit
from store.inventory.policies import policy_text
from store.queues.submissions import Content, Submission, rerun_of, submit
from workers.broker import AUDITS

blueprint = APIBlueprint("uploads", __name__, tag="Audits")

_MAX_KEY_LENGTH = 255
_MAX_LISTING_BYTES = 2**24
_REPEATABLE = ("input_shape", "target")
AuditReply = tuple[AuditDetail, int, dict[str, str]]


class UploadFields(Input):
    model: ModelName = Field(description="Letters, digits, `.`, `_` and `-`. A new name creates a model.")
    version: Label | None = Field(None, description="By default, the model's next number.")
    entry: str | None = Field(None, description="The path of the model's main file, if there are several.")
    input_shape: list[Annotated[str, Field(max_length=1024)]] = Field([], description="`NAME=1,3,224,224`")
    policy: str | None = Field(None, description="TOML. It applies only if the model has no stored policy.")
    target: list[Annotated[str, Field(max_length=100)]] = Field(
        [], description="Such as `onnxruntime@1.17`. They add to the targets of the policy that applies."
    )
    commit: Label | None = None
    branch: Label | None = None
    ci_url: str | None = Field(None, pattern=r"^https?://[^\s\x00-\x1f]+$", max_length=2000)
    repository_url: Annotated[str | None, AfterValidator(web_address)] = Field(
        None, max_length=2000, description="Its web address or git remote, for a link to the commit."
    )
    pull_request: bool = Field(False, description="The audit of a pull request never becomes the baseline.")


class ListedFile(Input):
    path: str
    sha256: str = Field(pattern=SHA256_PATTERN, examples=["0" * 64])


class Listing(UploadFields):
    files: list[ListedFile] = Field(min_length=1, max_length=MAX_FILES, description="Blobs sent before.")


TAKES_IDEMPOTENCY_KEY: dict[str, Any] = {
    "parameters": [
        {
            "name": "Idempotency-Key",
            "in": "header",
            "schema": {"type": "string", "maxLength": _MAX_KEY_LENGTH},
        }
    ]
}
_QUEUES_AN_AUDIT = TAKES_IDEMPOTENCY_KEY | {
    "responses": {
        "200": {
            "description": "It ended within `wait`",
            "content": {"application/json": {"schema": {"$ref": "#/components/schemas/AuditDetail"}}},
        }
    },
}


def _bodies() -> dict[str, Any]:
    form, listing = UploadFields.model_json_schema(), Listing.model_json_schema()
    form["properties"]["file"] = {
        "type": "array",
        "minItems": 1,
        "items": {"type": "string", "format": "binary"},
        "description": "A file's name may include folders.",
    }
    form["required"].append("file")
    listing["properties"]["files"]["items"] = listing.pop("$defs")["ListedFile"]
    content = {"multipart/form-data": {"schema": form}, "application/json": {"schema": listing}}
    return {"requestBody": {"required": True, "content": content}}


@blueprint.post("/audits")
@requires("upload")
@documented_as(_QUEUES_AN_AUDIT | _bodies())
@blueprint.input(WaitQuery, location="query", arg_name="query")
@blueprint.output(AuditDetail, status_code=202, description="It is stored, and will be audited")
@blueprint.doc(responses={413: "The upload is too large"})
def upload(query: WaitQuery) -> AuditReply:
    """Upload a model"""
    key = idempotency_key()
    return queue_audit(_from_listing(key) if request.is_json else _from_form(key), query.wait)


@blueprint.post("/audits/<int:audit_id>/rerun")
@requires("upload")
@documented_as(_QUEUES_AN_AUDIT)
@blueprint.input(WaitQuery, location="query", arg_name="query")
@blueprint.output(AuditDetail, status_code=202, description="It will be audited")
@blueprint.doc(responses={410: "Retention has removed the files"})
def rerun(audit_id: int, query: WaitQuery) -> AuditReply:
    """Audit the same files again, with the current rules, policy and waivers"""
    return queue_rerun(audit_id, query.wait)


def queue_rerun(audit_id: int, wait: float) -> AuditReply:
    with reading() as session:
        submission = rerun_of(session, get_audit(session, audit_id))
    hashes = {content.sha256 for content in submission.files.values()}
    files.reserve(context().database, context().blobs, hashes, caller())
    require_contents(audit_id)
    return queue_audit(replace(submission, idempotency_key=idempotency_key()), wait)


def _from_form(key: str | None) -> Submission:
    with context().blobs.receiving() as folder:
        parts = receive_multipart(folder, context().settings.max_upload_bytes, UploadFields.model_fields)
        contents = {path: Content(blob.sha256, blob.bytes) for path, blob in parts.files.items()}
        submission = to_submission(_form_fields(parts.fields), contents, key)
        files.keep(context().database, context().blobs, parts.files.values(), caller())
    return submission


def _from_listing(key: str | None) -> Submission:
    try:
        sent = json.loads(b"".join(body_chunks(_MAX_LISTING_BYTES)))
        listing = Listing.model_validate_json(json.dumps(_as_form(sent) if isinstance(sent, dict) else sent))
    except ValidationError as error:
        raise invalid(error) from None
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"The body is not valid JSON. {error}.") from None
    with reading() as session:
        visibility.require_model_name(session, listing.model)
    return to_submission(listing, _listed_contents(listing.files), key)


def _as_form(sent: Mapping[str, object]) -> dict[str, object]:
    """JSON may say what a form does: an empty field, a build's number, one input shape."""
    given = {name: value for name, value in sent.items() if value not in ("", None)}
    if type(given.get("version")) is int:
        given["version"] = str(given["version"])
    given |= {name: [given[name]] for name in _REPEATABLE if isinstance(given.get(name), str)}
    if isinstance(listing := given.get("files"), list) and len(listing) > MAX_FILES:
        raise RequestEntityTooLarge(TOO_MANY_FILES)
    return given


def _listed_contents(listing: Sequence[ListedFile]) -> dict[str, Content]:
    hashes: dict[str, str] = {}
    for file in listing:
        if (path := upload_path(file.path, "files")) in hashes:
            raise Invalid("files", f"Two files are named {path}. Put their folders in their names.")
        hashes[path] = file.sha256.lower()
    sizes = files.reserve(context().database, context().blobs, set(hashes.values()), caller())
    if absent := [path for path, sha256 in hashes.items() if sha256 not in sizes]:
        raise Invalid(
            "files", f"The server does not have {listed(absent)}. Upload each with PUT /blobs/SHA256 first."
        )
    if sum(sizes[sha256] for sha256 in hashes.values()) > (limit := context().settings.max_upload_bytes):
        raise too_large(limit)
    return {path: Content(sha256, sizes[sha256]) for path, sha256 in hashes.items()}


def to_submission(fields: UploadFields, contents: Mapping[str, Content], key: str | None) -> Submission:
    """Makes every check that can refuse an upload's fields, so that it is refused before anything is kept."""
    with reading() as session:
        visibility.require_model_name(session, fields.model)
    if not contents:
        raise Invalid("file", "Send at least one file.")
    try:
        input_shapes = parse_input_shapes(fields.input_shape)
    except ValueError as error:
        raise Invalid("input_shape", str(error)) from None
    try:
        targets = tuple(map(str, parse_targets(fields.target)))
    except ValueError as error:
        raise Invalid("target", str(error)) from None
    return Submission(
        **fields.model_dump(exclude={"entry", "input_shape", "target", "policy", "files"}),
        policy=None if fields.policy is None else policy_text(fields.policy),
        files=contents,
        # Only the sandbox can tell whether an archive holds it.
        entry=None if fields.entry is None else upload_path(fields.entry, "entry"),
        input_shapes=input_shapes,
        targets=targets,
        idempotency_key=key,
    )


def queue_audit(submission: Submission, wait: float) -> AuditReply:
    with writing() as session:
        audit_id = submit(session, submission).id
    context().broker.notify(AUDITS)
    detail = detail_after_wait(audit_id, wait)
    status = 200 if wait and detail.finished_at else 202
    return detail, status, {"Location": url_for("audits.get_audit", audit_id=audit_id)}


def idempotency_key() -> str | None:
    key = request.headers.get("Idempotency-Key", "").strip()
    if len(key) > _MAX_KEY_LENGTH:
        raise Invalid("Idempotency-Key", f"This is longer than {_MAX_KEY_LENGTH} characters.")
    return key or None


def _form_fields(sent: Mapping[str, list[bytes]]) -> UploadFields:
    """An empty field counts as absent: that is what an unset variable gives in CI."""
    fields: dict[str, object] = {}
    for name, values in sent.items():
        texts = [_decode(name, value) for value in values if value]
        if name in _REPEATABLE:
            fields[name] = texts
        elif len(texts) > 1:
            raise Invalid(name, "This was sent more than once.")
        elif texts:
            fields[name] = texts[0]
    try:
        return UploadFields.model_validate(fields)
    except ValidationError as error:
        raise invalid(error) from None


def _decode(name: str, value: bytes) -> str:
    if name == "policy":
        return policy_text(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise Invalid(name, "This is not valid UTF-8.") from None
