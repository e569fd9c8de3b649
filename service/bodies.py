"""Reads a large request body once, in pieces, straight into the blob folder."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from flask import request
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge, UnsupportedMediaType
from werkzeug.sansio.multipart import Data, Epilogue, Event, Field, File, MultipartDecoder, NeedData

from parsers.limits import MAX_FILES
from store.blobs import StagedBlob, stage
from store.errors import Invalid

CHUNK_BYTES = 2**19
MAX_FIELD_BYTES = 2**18
MAX_FIELDS = 200
MAX_PATH_BYTES = 1024
TOO_MANY_FILES = f"The upload has more than the limit of {MAX_FILES:,} files."


@dataclass(slots=True)
class Parts:
    files: dict[str, StagedBlob] = field(default_factory=dict)
    fields: dict[str, list[bytes]] = field(default_factory=dict)


def too_large(max_bytes: int) -> RequestEntityTooLarge:
    return RequestEntityTooLarge(f"The upload is larger than the limit of {max_bytes:,} bytes.")


def body_chunks(max_bytes: int) -> Iterator[bytes]:
    """The request's body. gunicorn does not report a truncated one, so the bytes are counted."""
    declared, received = request.content_length, 0
    if declared is not None and declared > max_bytes:
        raise too_large(max_bytes)
    while chunk := request.input_stream.read(CHUNK_BYTES):
        received += len(chunk)
        if received > max_bytes:
            raise too_large(max_bytes)
        yield chunk
    if declared is not None and received != declared:
        raise BadRequest(f"The upload was interrupted: {received:,} of {declared:,} bytes arrived.")


def receive_multipart(folder: Path, max_bytes: int, field_names: Collection[str]) -> Parts:
    boundary = request.mimetype_params.get("boundary", "")
    if request.mimetype != "multipart/form-data" or not boundary:
        raise UnsupportedMediaType(
            "Send multipart/form-data, as curl does with -F model=NAME -F file=@PATH, or JSON."
        )
    return read_parts(body_chunks(max_bytes), boundary.encode("latin-1", "replace"), folder, field_names)


def read_parts(chunks: Iterable[bytes], boundary: bytes, folder: Path, field_names: Collection[str]) -> Parts:
    """Parts named `file` are staged in `folder`. Any other is a field, even if it was sent from a file."""
    parts, field_count = Parts(), 0
    events = _events(chunks, boundary)
    for event in events:
        if not isinstance(event, Field | File):
            continue
        if event.name == "file":
            if not isinstance(event, File):
                raise Invalid("file", "This is text, not a file. With curl, put @ before the path.")
            path = upload_path(event.filename)
            if path in parts.files:
                raise Invalid("file", f"Two files are named {path}. Put their folders in their names.")
            if len(parts.files) == MAX_FILES:
                raise RequestEntityTooLarge(TOO_MANY_FILES)
            parts.files[path] = stage(_content(events), folder / str(len(parts.files)))
        elif event.name in field_names:
            if (field_count := field_count + 1) > MAX_FIELDS:
                raise RequestEntityTooLarge(f"The upload has more than the limit of {MAX_FIELDS} fields.")
            parts.fields.setdefault(event.name, []).append(_field_value(event.name, events))
        else:
            known = ", ".join(sorted({*field_names, "file"}))
            raise Invalid(str(event.name)[:100], f"There is no such field. The fields are: {known}.")
    return parts


def upload_path(name: str, field_name: str = "file") -> str:
    """A file's name as a path inside the upload, with forward slashes."""
    steps = name.replace("\\", "/").split("/")
    if not name or steps[-1] in ("", "."):
        raise Invalid(field_name, "A file has no name.")
    if len(name.encode(errors="replace")) > MAX_PATH_BYTES:
        raise Invalid(field_name, f"A file name is longer than the limit of {MAX_PATH_BYTES:,} bytes.")
    if any(letter < " " for letter in name):
        raise Invalid(field_name, f"The name {name!r} contains a control character.")
    if steps[0] == "" or steps[0][1:] == ":" or ".." in steps:
        raise Invalid(
            field_name, f"The name {name} leads out of the upload. Use a relative path without '..'."
        )
    return "/".join(step for step in steps if step not in ("", "."))


def _events(chunks: Iterable[bytes], boundary: bytes) -> Iterator[Event]:
    # The limit is on what the decoder holds back, such as headers that never end.
    decoder = MultipartDecoder(boundary, max_form_memory_size=4 * CHUNK_BYTES)
    try:
        for chunk in _pieces(chunks, boundary):
            decoder.receive_data(chunk)
            while not isinstance(event := decoder.next_event(), NeedData | Epilogue):
                yield event
    except UnicodeDecodeError:
        raise Invalid("file", "A file name is not valid UTF-8.") from None
    except ValueError:
        raise BadRequest("The multipart body is malformed, or ends before its last boundary.") from None


def _pieces(chunks: Iterable[bytes], boundary: bytes) -> Iterator[bytes | None]:
    """The body for Werkzeug's decoder, and then None.

    Given a piece that ends between the two dashes after the last boundary, the decoder adds a carriage return
    to the last file. So no piece ends there.
    """
    held = b""
    for chunk in _split_at_boundaries(chunks, boundary):
        held += chunk
        if not held.endswith(b"-") or not (boundary + b"-").endswith(held[-len(boundary) - 1 :]):
            yield held
            held = b""
    yield held
    yield None


def _split_at_boundaries(chunks: Iterable[bytes], boundary: bytes) -> Iterator[bytes]:
    """Once it holds a boundary, the decoder searches all that it holds with a slow expression."""
    for chunk in chunks:
        start = 0
        while (end := chunk.find(b"--" + boundary, start + 1)) > 0:
            yield chunk[start:end]
            start = end
        yield chunk[start:]


def _content(events: Iterator[Event]) -> Iterator[bytes]:
    for event in events:
        if isinstance(event, Data):
            yield event.data
            if not event.more_data:
                return


def _field_value(name: str, events: Iterator[Event]) -> bytes:
    value = b""
    for data in _content(events):
        value += data
        if len(value) > MAX_FIELD_BYTES:
            raise Invalid(name, f"This is longer than the limit of {MAX_FIELD_BYTES:,} bytes.")
    return value
