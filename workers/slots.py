"""Keeps one of a worker's slots free of large audits, so that a small one never waits for them."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sqlalchemy.orm import Session

from store.database.connection import Database
from store.database.tables import Audit, ReauditItem
from store.queues import audit_queue, jobs
from store.queues.jobs import Claim, JobTable
from store.settings import Settings


class Slots:
    """Audits and the jobs of reaudits share them. A worker with one slot has none to keep free."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._for_large = threading.Semaphore(max(settings.audit_concurrency - 1, 1))

    @contextmanager
    def claim_next(self, database: Database, table: JobTable) -> Iterator[Claim | None]:
        """The job that has been due longest, of those that may start. The block holds its slot."""
        with ExitStack() as held:
            with database.write() as session:
                job_id = self._choose(session, table, held)
                claim = jobs.claim(table, session, job_id, self._settings.lease_seconds)
            yield claim

    def _choose(self, session: Session, table: JobTable, held: ExitStack) -> int | None:
        job_id = jobs.oldest_due(table, session)
        if job_id is None or table not in (Audit, ReauditItem):
            return job_id
        is_small = audit_queue.file_bytes(table) < self._settings.large_audit_bytes
        if jobs.oldest_due(table, session, is_small & (table.id == job_id)):
            return job_id
        # A slot may have become free since this thread passed a large upload over.
        is_upload_waiting = table is ReauditItem and jobs.count_due(Audit, session, 1)
        if not is_upload_waiting and self._for_large.acquire(blocking=False):
            held.callback(self._for_large.release)
            return job_id
        return jobs.oldest_due(table, session, is_small)
