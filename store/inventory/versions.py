"""A model's history as people read it: by upload, each with the audits that were run on its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from store.database.paging import Page, Window, fetch_page
from store.database.tables import Audit
from store.inventory.audits import upload_id


@dataclass(frozen=True, slots=True)
class Version:
    upload: Audit
    audits: Sequence[Audit]
    """Newest first, so the upload's own is last."""
    bytes_before: int | None
    """The size of the last upload before this one that was no pull request."""


def list_versions(session: Session, model_id: int, window: Window) -> Page[Version]:
    """The newest upload first."""
    query = select(Audit).filter_by(model_id=model_id, rerun_of_id=None)
    page = fetch_page(session, query, Audit.id, window)
    uploads, before = page.items, None
    if page.next:
        older = query.filter_by(pull_request=False).where(Audit.id < uploads[-1].id)
        before = session.scalar(older.with_only_columns(Audit.file_bytes).order_by(Audit.id.desc()).limit(1))
    reruns: dict[int, list[Audit]] = {upload.id: [] for upload in uploads}
    for rerun in session.scalars(select(Audit).where(Audit.rerun_of_id.in_(reruns))):
        reruns[upload_id(rerun)].append(rerun)
    versions = []
    for upload in reversed(uploads):
        runs = sorted([upload, *reruns[upload.id]], key=lambda audit: -audit.id)
        versions.append(Version(upload, runs, before))
        before = before if upload.pull_request else upload.file_bytes
    return Page(versions[::-1], page.next)


def upload_times(session: Session, audits: Sequence[Audit]) -> dict[int, datetime]:
    """By audit id, when its files were uploaded. For a rerun that is not when it was created."""
    query = select(Audit.id, Audit.created_at).where(Audit.id.in_(set(map(upload_id, audits))))
    times = {row.id: row.created_at for row in session.execute(query)}
    return {audit.id: times.get(upload_id(audit), audit.created_at) for audit in audits}
