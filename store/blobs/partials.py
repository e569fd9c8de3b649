"""Blobs that are sent in parts, so that an interrupted upload can go on.

A partial blob belongs to the token that began it. It is no blob until it is whole and has the right hash.
"""

import errno
import re
import secrets
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from store.blobs import Blobs, files
from store.blobs.background import in_background
from store.blobs.base import require_hash
from store.database.columns import now
from store.database.connection import Database
from store.database.tables import PartialBlob, Token
from store.errors import Conflict, Invalid, NotFound

LIFETIME = timedelta(days=1)
"""From the last request for it."""
MAX_FOR_TOKEN = 100
UPLOADS_FOR_TOKEN = 4
"""Those of one token may add up to this many of the largest upload."""

_NAME = re.compile(r"[0-9a-f]{32}")
_IDLE = timedelta(minutes=10)
_TOUCH_PRECISION = timedelta(minutes=1)
_EXPIRED_FOR_REQUEST = 2
"""More than a request adds, so they go without `gc` too."""
_ABSENT = "This token has no partial upload of {}. It has ended or expired."

_finishing: dict[str, Future[None]] = {}
_finishing_lock = threading.Lock()


def begin(
    database: Database, blobs: Blobs, sha256: str, size: int, sender: Token, max_upload_bytes: int
) -> int:
    """How many bytes the server has from this sender. A partial blob of another size is replaced."""
    with suppress(NotFound):
        row = find(database, sha256, sender)
        if row.bytes == size:
            with _using(database, blobs, row):
                return blobs.partials.received(row.name)
        drop(database, blobs, row.name)
    remove_expired(database, blobs, _EXPIRED_FOR_REQUEST)
    row = PartialBlob(name=secrets.token_hex(16), token_id=sender.id, sha256=sha256, bytes=size)
    unused = [row.name]
    blobs.partials.create(row.name)
    try:
        with database.write() as session:
            evicted = _add(session, row, UPLOADS_FOR_TOKEN * max_upload_bytes)
        unused = unused if evicted is None else evicted
    finally:
        for name in unused:
            blobs.partials.delete(name)
    return 0


def _add(session: Session, new: PartialBlob, max_bytes: int) -> list[str] | None:
    """The names of the idle ones that made room for it. None if another request has just added the same."""
    session.execute(select(Token.id).filter_by(id=new.token_id).with_for_update(key_share=True))
    own = select(PartialBlob).filter_by(token_id=new.token_id).order_by(PartialBlob.touched_at)
    rows, evicted = list(session.scalars(own)), []
    if any(row.sha256 == new.sha256 for row in rows):
        return None
    while len(rows) >= MAX_FOR_TOKEN or sum(row.bytes for row in rows) + new.bytes > max_bytes:
        if rows[0].touched_at > now() - _IDLE:
            raise Conflict(
                f"A token may have {MAX_FOR_TOKEN} partial uploads under way, of {max_bytes:,} bytes in all. "
                "Finish or delete one, or send this blob in one request."
            )
        evicted.append(rows.pop(0).name)
    session.execute(delete(PartialBlob).where(PartialBlob.name.in_(evicted)))
    session.add(new)
    return evicted


def find(database: Database, sha256: str, sender: Token) -> PartialBlob:
    """Even a token for all models finds only its own."""
    with database.read() as session:
        row = session.scalar(select(PartialBlob).filter_by(token_id=sender.id, sha256=sha256))
    if row is None:
        raise NotFound(_ABSENT.format(sha256))
    return row


def append(database: Database, blobs: Blobs, row: PartialBlob, offset: int, chunks: Iterable[bytes]) -> int:
    """How many bytes the server then has. `chunks` must not go past the blob's end."""
    with _using(database, blobs, row):
        received = blobs.partials.received(row.name, offset)
        if offset > received:
            raise Conflict(f"The server has {received:,} bytes, so a part cannot begin at {offset:,}.")
        if received < row.bytes:
            try:
                blobs.partials.append(row.name, offset, chunks)
            finally:
                _require_row(database, row)
        return blobs.partials.received(row.name, received)


def _require_row(database: Database, row: PartialBlob) -> None:
    """What was written while it was being dropped would count against no limit."""
    with database.read() as session:
        if session.get(PartialBlob, row.name) is None:
            raise FileNotFoundError(row.name)


def start_finishing(database: Database, blobs: Blobs, row: PartialBlob, sender: Token) -> Future[None]:
    """Checks and keeps it in the background, since that can take longer than a proxy lets a request wait.

    Until `forget_finishing`, asking again gives the same work.
    """
    # That work may have moved the content away already.
    if work := _finishing.get(row.name):
        return work
    with _using(database, blobs, row):
        if (received := blobs.partials.received(row.name, row.bytes)) < row.bytes:
            raise Conflict(f"The server has only {received:,} of {row.bytes:,} bytes.")
    with _finishing_lock:
        if row.name not in _finishing:
            _finishing[row.name] = in_background("finishing", partial(_finish, database, blobs, row, sender))
        return _finishing[row.name]


def forget_finishing(name: str) -> None:
    with _finishing_lock:
        _finishing.pop(name, None)


def _finish(database: Database, blobs: Blobs, row: PartialBlob, sender: Token) -> None:
    with _using(database, blobs, row), blobs.partials.staged(row.name) as staged:
        require_hash(staged, row.sha256)
        files.keep(database, blobs, [staged], sender)
    drop(database, blobs, row.name)


@contextmanager
def _using(database: Database, blobs: Blobs, row: PartialBlob) -> Iterator[None]:
    """Keeps it from expiring. Drops it if it turns out to be lost or wrong, or has filled the disk."""
    if row.touched_at < now() - _TOUCH_PRECISION:
        with database.write() as session:
            session.execute(update(PartialBlob).filter_by(name=row.name).values(touched_at=now()))
    try:
        yield
    except FileNotFoundError:
        drop(database, blobs, row.name)
        raise NotFound(_ABSENT.format(row.sha256)) from None
    except (Invalid, OSError) as error:
        if isinstance(error, Invalid) or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO):
            drop(database, blobs, row.name)
        raise


def drop(database: Database, blobs: Blobs, name: str) -> None:
    """The row goes first. Content that a crash leaves without one is found by `collect`."""
    with database.write() as session:
        session.execute(delete(PartialBlob).filter_by(name=name))
    forget_finishing(name)
    blobs.partials.delete(name)


def remove_expired(database: Database, blobs: Blobs, at_most: int | None = None) -> None:
    for name in _expired(database, at_most):
        drop(database, blobs, name)


def _expired(database: Database, at_most: int | None) -> Sequence[str]:
    with database.read() as session:
        names = select(PartialBlob.name).where(PartialBlob.touched_at < now() - LIFETIME)
        return session.scalars(names.order_by(PartialBlob.touched_at).limit(at_most)).all()


def collect(database: Database, blobs: Blobs, *, dry_run: bool) -> int:
    """Drops those that have expired, and old content that has no row. Gives their number."""
    idle = set(filter(_NAME.fullmatch, blobs.partials.idle(now() - LIFETIME)))
    with database.read() as session:
        idle -= set(session.scalars(select(PartialBlob.name)))
    names = idle.union(_expired(database, None))
    for name in () if dry_run else names:
        drop(database, blobs, name)
    return len(names)
