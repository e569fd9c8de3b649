"""The columns that make a row a job. store/queues/jobs.py works on them."""

from datetime import datetime
from typing import Literal

from sqlalchemy.orm import Mapped, mapped_column

from store.database.tables.base import Id

Status = Literal["queued", "running", "done", "errored"]


class Job:
    id: Mapped[Id]
    status: Mapped[Status]
    attempts: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime | None]
    """When a worker may take it: the end of the lease while it runs, and null once it has ended."""
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]
    error: Mapped[str | None]
