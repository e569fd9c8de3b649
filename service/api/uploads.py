"""POST /audits: takes a model's files and queues their audit."""

from collections.abc import Mapping
from typing import Annotated, Any

from apiflask import APIBlueprint
from flask import request, url_for
from pydantic import Field, ValidationError

from audit.inputs import parse_input_shapes
from audit.policy import PolicyError, parse_policy
from service.api.audits import AuditDetail, detail_after_wait
from service.api.schemas import Input, Label, WaitQuery
from service.auth import requires
from service.bodies import receive_multipart, upload_path
from service.openapi import documented_as
from service.problems import invalid
from service.state import caller, context, reading, writing
from store import files, visibility
from store.errors import Invalid
from store.names import ModelName
from store.scratch import scratch_folder
from store.submissions import Content, Submission, submit
from workers.broker import AUDITS

blueprint = APIBlueprint("uploads", __name__, tag="Audits")

_MAX_KEY_LENGTH = 255
AuditReply = tuple[AuditDetail, int, dict[str, str]]


class UploadFields(Input):
    model: ModelName = Field(description="Letters, digits, `.`, `_` and `-`. Made on first use.")
    version: Label | None = Field(None, description="By default, the model's next number.")
    entry: str | None = Field(None, description="The path of the model's main file, if there are several.")
    input_shape: list[Annotated[str, Field(max_length=1024)]] = Field([], description="`NAME=1,3,224,224`")
    policy: str | None = Field(None, description="TOML. It applies only if the model has no stored policy.")
    commit: Label | None = None
    branch: Label | None = None
    ci_url: str | None = Field(None, pattern=r"^https?://[^\s\x00-\x1f]+$", max_length=2000)
    pull_request: bool = Field(False, description="The audit of a pull request never becomes the baseline.")


def _operation() -> dict[str, Any]:
    form = UploadFields.model_json_schema()
    form["properties"]["file"] = {
        "type": "array",
        "minItems": 1,
        "items": {"type": "string", "format": "binary"},
        "description": "A file's name may hold folders.",
    }
    form["required"].append("file")
    key = {
        "name": "Idempotency-Key",
        "in": "header",
        "schema": {"type": "string", "maxLength": _MAX_KEY_LENGTH},
    }
    ended = {"application/json": {"schema": {"$ref": "#/components/schemas/AuditDetail"}}}
    return {
        "parameters": [key],
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": form}}},
        "responses": {"200": {"description": "It ended within `wait`", "content": ended}},
    }


@blueprint.post("/audits")
@requires("upload")
@documented_as(_operation())
@blueprint.input(WaitQuery, location="query", arg_name="query")
@blueprint.output(AuditDetail, status_code=202, description="It is stored, and will be audited")
@blueprint.doc(responses={413: "The upload is too large"})
def upload(query: WaitQuery) -> AuditReply:
    """Upload a model"""
    key = _idempotency_key()
    with scratch_folder(context().blobs.staging) as folder:
        parts = receive_multipart(folder, context().settings.max_upload_bytes, UploadFields.model_fields)
        contents = {path: Content(blob.sha256, blob.bytes) for path, blob in parts.files.items()}
        submission = to_submission(_form_fields(parts.fields), contents, key)
        files.keep(context().database, context().blobs, parts.files.values(), caller())
    return queue_audit(submission, query.wait)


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
    if fields.policy is not None:
        _policy_text(fields.policy)
    return Submission(
        **fields.model_dump(exclude={"entry", "input_shape"}),
        files=contents,
        entry=_entry(fields.entry, contents),
        input_shapes=input_shapes,
        idempotency_key=key,
    )


def queue_audit(submission: Submission, wait: float) -> AuditReply:
    with writing() as session:
        audit_id = submit(session, submission).id
    context().broker.nudge(AUDITS)
    detail = detail_after_wait(audit_id, wait)
    status = 200 if wait and detail.finished_at else 202
    return detail, status, {"Location": url_for("audits.get_audit", audit_id=audit_id)}


def _idempotency_key() -> str | None:
    key = request.headers.get("Idempotency-Key", "").strip()
    if len(key) > _MAX_KEY_LENGTH:
        raise Invalid("Idempotency-Key", f"This is longer than {_MAX_KEY_LENGTH} characters.")
    return key or None


def _entry(given: str | None, contents: Mapping[str, Content]) -> str | None:
    if given is None:
        return None
    entry = upload_path(given, "entry")
    # The path of a file inside an archive starts with the archive's.
    if not any(entry == path or entry.startswith(f"{path}/") for path in contents):
        names = ", ".join(sorted(contents)[:10])
        raise Invalid("entry", f"{entry} is not among the files, which include: {names}.")
    return entry


def _form_fields(sent: Mapping[str, list[bytes]]) -> UploadFields:
    """An empty field counts as absent: that is what an unset variable gives in CI."""
    fields: dict[str, object] = {}
    for name, values in sent.items():
        texts = [_decode(name, value) for value in values if value]
        if name == "input_shape":
            fields[name] = texts
        elif len(texts) > 1:
            raise Invalid(name, "This was sent more than once.")
        elif texts:
            fields[name] = texts[0]
    try:
        return UploadFields.model_validate(fields)
    except ValidationError as error:
        raise invalid(error) from None


def _policy_text(sent: bytes | str) -> str:
    """A policy file comes in whatever encoding its editor chose."""
    try:
        return parse_policy(sent, "uploaded").text or ""
    except PolicyError as error:
        raise Invalid("policy", str(error).removeprefix("uploaded").lstrip(",: ")) from None


def _decode(name: str, value: bytes) -> str:
    if name == "policy":
        return _policy_text(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise Invalid(name, "This is not valid UTF-8.") from None
