"""Replies that may be too long to hold in memory."""

import errno
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import structlog
from flask import Response
from sqlalchemy.exc import DBAPIError

from service.connections import REPLY_BUFFER_BYTES
from service.state import caller, context
from store.errors import NotFound
from store.results.tensor_rows import Reading

log = structlog.get_logger()

_CHUNK_LETTERS = 2**17


def detached_reading() -> Reading:
    """As `state.reading`, for a reply that is still being written when its view has returned."""
    return partial(context().database.read, caller())


def streamed(pieces: Iterable[str], mimetype: str) -> Response:
    """A short reply is sent whole, so it has a length, and takes no place among the downloads.

    Call it outside any transaction. `pieces` must not hold one open between two pieces.
    """
    chunks, start = _chunks(pieces), bytearray()
    for chunk in chunks:
        start += chunk
        if len(start) > REPLY_BUFFER_BYTES:
            rest = aborting_on(chunks, NotFound, DBAPIError)
            return Response(chain([bytes(start)], rest), mimetype=mimetype)
    return Response(bytes(start), mimetype=mimetype)


def aborting_on(chunks: Iterable[bytes], *errors: type[Exception], **logged: object) -> Iterator[bytes]:
    try:
        yield from chunks
    except errors as error:
        log.error("A download was aborted", error=repr(error), **logged)
        # The status has been sent, so only a closed connection can tell the client. gunicorn logs no EPIPE.
        raise BrokenPipeError(errno.EPIPE, "The download was aborted") from None


def _chunks(pieces: Iterable[str]) -> Iterator[bytes]:
    waiting, letters = [], 0
    for piece in pieces:
        waiting.append(piece)
        if (letters := letters + len(piece)) >= _CHUNK_LETTERS:
            yield "".join(waiting).encode(errors="backslashreplace")
            waiting, letters = [], 0
    yield "".join(waiting).encode(errors="backslashreplace")
