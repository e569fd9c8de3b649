"""The queue of diffs by values. Each pair of audits is compared once, and the result is kept."""

import zlib
from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import partial

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from store.database.columns import now
from store.database.connection import insert
from store.database.inflating import inflated_pieces
from store.database.tables import Audit, Comparison
from store.errors import NotFound
from store.queues import jobs

MAX_WAITING = 20
"""For one model. Any reader may ask for a comparison, and a model with n audits has n * n of them."""
RETRY_AFTER = timedelta(minutes=5)
"""A failure is the answer for so long. By then a limit may have been raised, or a file sent again."""

count_due = partial(jobs.count_due, Comparison)


class QueueFull(Exception):
    pass


def find(session: Session, before_id: int, after_id: int) -> Comparison | None:
    return session.scalar(select(Comparison).filter_by(before_id=before_id, after_id=after_id))


def is_retryable(comparison: Comparison) -> bool:
    ended = comparison.finished_at
    return comparison.status == "errored" and ended is not None and ended < now() - RETRY_AFTER


def ask(session: Session, before: Audit, after: Audit) -> None:
    """Queues it, unless it is under way or has its answer. Notify the queue after the commit."""
    known = find(session, before.id, after.id)
    if known and not is_retryable(known):
        return
    # The lock keeps both audits from being deleted before the row that refers to them is written.
    both = select(Audit.id).where(Audit.id.in_((before.id, after.id))).order_by(Audit.id)
    if set(session.scalars(both.with_for_update(read=True, key_share=True))) != {before.id, after.id}:
        raise NotFound("One of the audits was deleted.")
    waiting = select(func.count()).select_from(Comparison).join(Audit, Audit.id == Comparison.after_id)
    waiting = waiting.where(jobs.is_unfinished(Comparison), Audit.model_id == after.model_id)
    if session.scalars(waiting).one() >= MAX_WAITING:
        raise QueueFull(f"{MAX_WAITING} comparisons of this model are waiting already. Ask again later.")
    queued = {"status": "queued", "attempts": 0, "due_at": jobs.at_once(), "created_at": now()}
    if known:
        again = update(Comparison).filter_by(id=known.id, status="errored")
        session.execute(again.values(**queued, error=None, started_at=None, finished_at=None))
    else:
        row = insert(session, Comparison).values(before_id=before.id, after_id=after.id, **queued)
        session.execute(row.on_conflict_do_nothing())


def has_ended(session: Session, before_id: int, after_id: int) -> bool:
    """One that is gone has ended too."""
    return (found := find(session, before_id, after_id)) is None or found.due_at is None


def end(session: Session, claim: jobs.Claim, document: bytes) -> None:
    jobs.end(session, claim)
    session.execute(update(Comparison).filter_by(id=claim.id).values(document=document))


def pack(lines: Iterable[str]) -> bytes:
    """The document that `end` stores."""
    packer = zlib.compressobj(level=3)
    return b"".join([*(packer.compress(line.encode()) for line in lines), packer.flush()])


def unpacked_lines(document: bytes) -> Iterator[str]:
    line = bytearray()
    for piece in inflated_pieces(document):
        *ends, rest = piece.split(b"\n")
        for end in ends:
            yield (line + end + b"\n").decode()
            line.clear()
        line += rest
    if line:
        yield line.decode()
