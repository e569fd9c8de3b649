"""The sample models of `serve --demo`."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sqlalchemy import select

from store.blobs import files, stage
from store.database.tables import Model
from store.errors import Conflict
from store.inventory.aliases import promote
from store.inventory.audits import has_ended
from store.inventory.models import get_model
from store.queues.submissions import Content, Submission, submit
from workers.broker import AUDITS
from workers.context import Context

_PATIENCE_SECONDS = 30
_PROMOTED = {("signs-server", "1"), ("signs-server", "2"), ("signs-mobile", "1")}


def prepare_demo(context: Context) -> list[Path]:
    """Uploads and promotes the samples if the store is empty. Saves them, and returns the first's files."""
    # Building the samples takes libraries that a service has no other use for.
    from service.demo.samples import demo_uploads

    uploads = demo_uploads()
    with context.database.read() as session:
        is_empty = session.scalar(select(Model.id).limit(1)) is None
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for model, version, contents in uploads if is_empty else ():
        # One at a time, so that each version has the one before as its baseline.
        audit_id = _upload(context, model, version, contents)
        _wait_for(context, audit_id, deadline)
        if (model, version) in _PROMOTED:
            _promote(context, model, audit_id)
    written = [_write_sample(context.settings.data_dir / "samples", *upload) for upload in uploads]
    return written[0]


def _upload(context: Context, model: str, version: str, contents: Mapping[str, bytes]) -> int:
    with context.blobs.receiving() as folder:
        staged = {
            path: stage([data], folder / str(index)) for index, (path, data) in enumerate(contents.items())
        }
        files.keep(context.database, context.blobs, staged.values(), None)
    kept = {path: Content(blob.sha256, blob.bytes) for path, blob in staged.items()}
    with context.database.write() as session:
        audit_id = submit(session, Submission(model, kept, version)).id
    context.broker.notify(AUDITS)
    return audit_id


def _promote(context: Context, name: str, audit_id: int) -> None:
    # On a slow machine the audit may have no verdict yet.
    with suppress(Conflict), context.database.write() as session:
        promote(session, get_model(session, name, lock=True), "production", audit_id)


def _wait_for(context: Context, audit_id: int, deadline: float) -> None:
    while time.monotonic() < deadline:
        rings = context.ended.rings
        with context.database.read() as session:
            if has_ended(session, audit_id):
                return
        context.ended.wait(rings, 0.1)


def _write_sample(samples: Path, model: str, version: str, contents: Mapping[str, bytes]) -> list[Path]:
    folder = samples / (model if version == "1" else f"{model}-{version}")
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    return [folder / name for name in contents]
